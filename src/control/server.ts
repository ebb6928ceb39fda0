import { createServer, type Server, type Socket } from "node:net";
import type { Actor } from "../observability/audit.js";
import type { Logger } from "../observability/log.js";
import { listenOnPath } from "../os/unix-socket.js";
import { BrineError } from "../util/errors.js";
import { CONTROL_FORMAT, type ControlArgs, type ControlReply } from "./client.js";

const MAX_REQUEST_CHARACTERS = 8 * 1024 * 1024; // Room for a list of 100,000 minion ids.
const MAX_CONNECTIONS = 256;
const IDLE_TIMEOUT_MS = 120_000;

type Handler = (args: ControlArgs, caller: Actor) => unknown;

/** Commands for the master's own user, over a Unix socket: one JSON request, then one JSON reply. */
export class Control {
  readonly #handlers = new Map<string, Handler>([["status", () => this.#status()]]);
  readonly #sections = new Map<string, () => unknown>();
  #server: Server | undefined;

  /** The handler returns JSON, or a promise of it. A BrineError that it throws reaches the caller. */
  handle(command: string, handler: Handler): void {
    this.#handlers.set(command, handler);
  }

  /** Adds a section to `brine-master status`. */
  addStatus(section: string, read: () => unknown): void {
    this.#sections.set(section, read);
  }

  async listen(path: string, log: Logger): Promise<void> {
    const server = createServer({ allowHalfOpen: true }, (socket) => this.#serve(socket, log));
    server.maxConnections = MAX_CONNECTIONS;
    await listenOnPath(server, path);
    server.on("error", (error) => log.warn({ err: error }, "the control socket could not accept a connection"));
    this.#server = server;
  }

  close(): void {
    this.#server?.close();
  }

  #serve(socket: Socket, log: Logger): void {
    let request = "";
    socket.setEncoding("utf8").setTimeout(IDLE_TIMEOUT_MS, () => socket.destroy());
    socket.on("error", (error) => log.debug({ err: error }, "a control connection broke"));
    socket.on("data", (chunk) => {
      request += chunk;
      if (request.length > MAX_REQUEST_CHARACTERS) socket.destroy();
    });
    socket.on("end", async () => socket.end(await this.#answer(request, log)));
  }

  async #answer(request: string, log: Logger): Promise<string> {
    try {
      const { format, command, args, user = null } = JSON.parse(request);
      const handler = format === CONTROL_FORMAT ? this.#handlers.get(command) : undefined;
      if (!handler) {
        throw new BrineError("CONTROL_UNKNOWN_COMMAND", `the running master does not take the command "${command}"`);
      }
      const result = await handler(args ?? {}, { user, source: "local" });
      return JSON.stringify({ result: result ?? null } satisfies ControlReply);
    } catch (error) {
      const { code, message, remedy } = error instanceof BrineError ? error : unexpected(error, log);
      return JSON.stringify({ error: { code, message, remedy } });
    }
  }

  async #status(): Promise<Record<string, unknown>> {
    const status: Record<string, unknown> = {};
    for (const [section, read] of this.#sections) {
      try {
        status[section] = await read();
      } catch (error) {
        // Status is wanted most when something is broken, so one section does not take the rest with it.
        status[section] = { error: String(error) };
      }
    }
    return status;
  }
}

function unexpected(error: unknown, log: Logger): BrineError {
  log.error({ err: error }, "a control command failed");
  return new BrineError("CONTROL_FAILED", `the master could not carry out the command: ${error}`);
}
