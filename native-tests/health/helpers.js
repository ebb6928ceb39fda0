import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { brineProgram } from "../support/index.js";

export const NOBODY = 65_534;

const succeeds = (command, args, options) => spawnSync(command, args, options).status === 0;

/** Each is a reason to skip, or false. */
export const without = (program) => !succeeds("sh", ["-c", `command -v ${program}`]) && `${program} is not installed`;
export const withoutNamespaces = !succeeds("unshare", ["-nmpf", "true"]) && "namespaces need root";

export function withoutOtherUser() {
  const [node, script] = brineProgram("brine-master");
  const runs = succeeds(node, [script, "--version"], { uid: NOBODY, gid: NOBODY });
  return !runs && "needs root, and a Node and a checkout that the user nobody can read";
}

/** A wrapper that runs the master in a network of its own, with loopback only. */
export const OWN_NETWORK = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];

/** Starts a master that must fail, and gives its exit code, its log, and the fields of its last word. */
export async function failedStart(site, options = {}) {
  const running = site.master;
  const master = await site.startBrine({ ...options, wait: false });
  site.master = running;
  const fatal = await master.waitForLog(({ level }) => level === "fatal");
  return { ...fatal, exitCode: (await master.exited).code, log: master.log };
}

export async function listenOn(site, port, onConnection) {
  const server = createServer(onConnection);
  await once(server.listen(port, "127.0.0.1"), "listening");
  site.onClose(() => server.close());
  return server;
}

export async function openConnection(site, port, options = {}) {
  const socket = connect({ host: "127.0.0.1", port, ...options });
  site.onClose(() => socket.destroy());
  await once(socket, "connect");
  return socket.on("error", () => {}).resume();
}

export async function checks(site, path = "/healthz") {
  const { checks } = JSON.parse((await site.health(`${path}?format=json`)).body);
  return Object.fromEntries(checks.map((check) => [check.name, check]));
}

/** The ids that answered `test.ping`, in order. */
export async function pinged(site, target = "*", args = []) {
  const { stdout } = await site.run("brine", [target, "test.ping", "--out=json", "--out-indent=-1", ...args]);
  const returns = stdout.split("\n").filter((line) => line.startsWith("{"));
  const entries = returns.flatMap((line) => Object.entries(JSON.parse(line)));
  return entries.flatMap(([id, value]) => (value === true ? [id] : [])).sort();
}
