import { connect } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { callerName } from "../os/account-name.js";
import type { ErrorCode } from "../util/error-codes.js";
import { BrineError } from "../util/errors.js";

export const CONTROL_FORMAT = 1;
const DEFAULT_TIMEOUT_MS = 15_000;

// No longer than Salt's own socket names, so it fits wherever they do.
export const CONTROL_SOCKET = "brine_control.ipc";

/** The part of a config that says where its master is. */
export interface MasterPlace {
  readonly dir: string;
  readonly salt: { readonly sock_dir: string };
}

export type ControlArgs = Record<string, unknown>;
export type ControlReply = { result: unknown } | { error: { code: ErrorCode; message: string; remedy: string } };

export function controlSocketPath(config: MasterPlace): string {
  return join(config.salt.sock_dir, CONTROL_SOCKET);
}

/** Runs one command in the running master. Rejects with MASTER_NOT_RUNNING when there is none. */
export async function askMaster<Result = unknown>(
  config: MasterPlace,
  command: string,
  args: ControlArgs = {},
  timeoutMs = DEFAULT_TIMEOUT_MS,
): Promise<Result> {
  const path = controlSocketPath(config);
  const socket = connect({ path, signal: AbortSignal.timeout(Math.ceil(timeoutMs)) });
  socket.end(JSON.stringify({ format: CONTROL_FORMAT, command, args, user: callerName() }));
  let reply: ControlReply;
  try {
    reply = (await json(socket)) as ControlReply;
  } catch (cause) {
    throw explainSilence(cause as NodeJS.ErrnoException, path, config);
  }
  if ("result" in reply) return reply.result as Result;
  throw new BrineError(reply.error.code, reply.error.message, { remedy: reply.error.remedy });
}

function explainSilence(cause: NodeJS.ErrnoException, path: string, config: MasterPlace): BrineError {
  if (cause.code === "ENOENT" || cause.code === "ECONNREFUSED") {
    return new BrineError("MASTER_NOT_RUNNING", `no Brine master is running with sock_dir ${config.salt.sock_dir}`, {
      remedy: `Start it with "brine-master -c ${config.dir}", or give the running master's config folder with -c.`,
      cause,
    });
  }
  if (cause.code === "EACCES") {
    return new BrineError("CONTROL_DENIED", `this user may not open ${path}`, { cause });
  }
  const what = cause.name === "AbortError" ? "did not answer in time" : "closed the connection without an answer";
  return new BrineError("MASTER_NOT_ANSWERING", `the master ${what} on ${path}`, { cause });
}
