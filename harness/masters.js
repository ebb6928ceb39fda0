import { existsSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { decode, encode } from "@msgpack/msgpack";
import { Program } from "./processes.js";
import { brineProgram, saltProgram } from "./salt-releases.js";

const START_TIMEOUT_MS = 120_000;

/** The environment that gives Brine's programs one Salt release, or none. */
export function saltEnvironment(release) {
  return { BRINE_SALT_PYTHON: release === undefined ? "none" : saltProgram(release, "python") };
}

/** Sends one unencrypted request on a new connection, and resolves with the reply as plain values. */
export async function clearRequest(port, load, { host = "127.0.0.1", timeoutMs = 60_000, version = 3, signal } = {}) {
  const { Request } = await import("zeromq");
  const socket = new Request({ linger: 0, receiveTimeout: timeoutMs, reconnectInterval: 10 });
  signal?.addEventListener("abort", () => socket.close());
  try {
    socket.connect(`tcp://${host}:${port}`);
    await socket.send(encode({ enc: "clear", load, version }));
    const [reply] = await socket.receive();
    return decode(reply);
  } finally {
    socket.close();
  }
}

export class BrineMaster extends Program {
  #site;

  /** `wrapper` is a command to run the master under, such as `["prlimit", "--nofile=256"]`. */
  constructor(
    site,
    {
      salt,
      env,
      script = brineProgram("brine-master")[1],
      args = [],
      node = process.execPath,
      nodeArgs = [],
      wrapper = [],
      ...options
    },
  ) {
    const [command, ...rest] = [...wrapper, node, ...nodeArgs, script, "-c", site.configDir, ...args];
    super(command, rest, { name: "brine-master", env: { ...saltEnvironment(salt), ...env }, ...options });
    this.#site = site;
  }

  ready() {
    const isReady = async () => (await this.#site.health("/readyz")).status === 200 && this.exit === undefined;
    return this.until(isReady, { what: "brine-master to be ready", timeoutMs: START_TIMEOUT_MS, intervalMs: 50 });
  }
}

function accepts(address) {
  return new Promise((resolve) => {
    const socket = connect(address, () => resolve(true));
    socket.on("error", () => resolve(false)).on("connect", () => socket.destroy());
  });
}

export class StockMaster extends Program {
  #site;

  constructor(site, release, { args = [], ...options }) {
    const name = `salt-master ${release}`;
    super(saltProgram(release, "salt-master"), ["-c", site.configDir, ...args], { name, ...options });
    this.#site = site;
  }

  ready() {
    const { ports, sockDir } = this.#site;
    const isReady = async () =>
      existsSync(join(sockDir, "publish_pull.ipc")) &&
      (await accepts({ path: join(sockDir, "master_event_pub.ipc") })) &&
      (await accepts({ host: "127.0.0.1", port: ports.publish })) &&
      (await clearRequest(ports.request, { cmd: "ping" }, { timeoutMs: 2000 })).cmd === "ping";
    return this.until(isReady, { what: `${this.name} to answer`, timeoutMs: START_TIMEOUT_MS });
  }
}
