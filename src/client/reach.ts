// Finds out, before anything is sent, whether a master is there to take it.
import { once } from "node:events";
import { connect, type NetConnectOpts } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../config/config.js";
import { localRequestPath } from "../transport/request/local-socket.js";
import { BrineError, errorCode, errorMessage } from "../util/errors.js";
import { hostAndPort, localAddressFor } from "../util/hosts.js";

const START_WAIT_MS = 10_000;
const FIRST_PAUSE_MS = 25;
const LAST_PAUSE_MS = 500;
const CONNECT_TIMEOUT_MS = 5000;
const NOBODY_LISTENS = ["ENOENT", "ECONNREFUSED", "ECONNRESET"];

/** Receives one-line notices for whoever waits, such as that the master is still starting. */
export type Notify = (message: string) => void;

/** The ZeroMQ endpoint at which the master takes requests. Other users, and a stock master, have only the TCP port. */
export async function findEndpoint(config: Config): Promise<string> {
  const path = localRequestPath(config);
  try {
    await tryConnect({ path });
    return `ipc://${path}`;
  } catch {
    const [host, port] = [localAddressFor(config.salt.interface), config.salt.ret_port];
    await tryConnect({ host, port });
    return `tcp://${hostAndPort(host, port)}`;
  }
}

/** Uses a plain socket, because ZeroMQ would keep trying a closed port in silence. */
async function tryConnect(address: NetConnectOpts): Promise<void> {
  const socket = connect(address);
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
  } finally {
    socket.destroy();
  }
}

/** The phase of a Brine master that is there but not serving, if there is one. */
async function masterPhase(config: Config): Promise<string | undefined> {
  const { askMaster } = await import("../control/client.js");
  const status = await askMaster<{ phase?: string }>(config, "status", {}, CONNECT_TIMEOUT_MS).catch(() => undefined);
  return status && (status.phase ?? "starting");
}

function explain(config: Config, cause: unknown, isRunning: boolean): BrineError {
  if (errorCode(cause) === "EACCES") {
    return new BrineError(
      "EVENT_BUS_DENIED",
      `this user has no permission to open the sockets in ${config.salt.sock_dir}`,
      { cause },
    );
  }
  if (!isRunning && NOBODY_LISTENS.includes(errorCode(cause) ?? "")) {
    return new BrineError("MASTER_NOT_RUNNING", `no master is running for ${config.file}`, {
      remedy: `Start it with "brine-master -c ${config.dir}", or give the running master's config folder with -c.`,
      cause,
    });
  }
  return new BrineError("MASTER_UNREACHABLE", `cannot connect to the master: ${errorMessage(cause)}`, {
    remedy: `Check interface and ret_port in ${config.file}, and run "brine-master status".`,
    cause,
  });
}

/** Runs `attempt`, which opens the master's sockets. While the master is starting, tries again for a short time. */
export async function reachMaster<T>(config: Config, attempt: () => Promise<T>, notify: Notify): Promise<T> {
  const giveUpAt = performance.now() + START_WAIT_MS;
  let lastPhase: string | undefined;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, LAST_PAUSE_MS)) {
    try {
      return await attempt();
    } catch (cause) {
      const phase = NOBODY_LISTENS.includes(errorCode(cause) ?? "") ? await masterPhase(config) : undefined;
      const hasJustStarted = phase === "ready" && lastPhase !== "ready";
      if (phase !== "starting" && !hasJustStarted) throw explain(config, cause, phase === "ready");
      const seconds = START_WAIT_MS / 1000;
      if (phase === "starting" && performance.now() > giveUpAt) {
        throw new BrineError("MASTER_STILL_STARTING", `the master is still starting after ${seconds} s`, { cause });
      }
      if (phase === "starting" && !lastPhase) notify(`the master is still starting; waiting up to ${seconds} s for it`);
      lastPhase = phase;
    }
    await sleep(pauseMs);
  }
}
