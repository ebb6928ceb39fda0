import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import { configDir, loadConfig } from "../config/load.js";
import { writeAtomic } from "../os/atomic-write.js";
import { readOrEmpty } from "../os/proc.js";
import { userName } from "../os/processes.js";
import { unlessThrown } from "../util/errors.js";
import { loadResolvedConfig } from "../workers/sdb.js";
import { CONTROL_SOCKET, type MasterPlace } from "./client.js";

const CONFIG_NOTE = "brine.config";

/** Leaves a note beside the control socket, of the folder that this master read its config from. */
export function noteConfigDir({ dir, salt }: Config): void {
  writeAtomic(join(salt.sock_dir, CONFIG_NOTE), realPath(dir), { mode: 0o644 });
}

/**
 * Where the master of a config folder listens. The files may be broken, or name a `sock_dir` that awaits a restart, so
 * the sockets that are open count too. Throws the config's error only if no such master runs.
 */
export function locateMaster(chosenDir?: string): MasterPlace {
  const dir = configDir(chosenDir);
  const open = openSockDirs();
  const written = unlessThrown(() => loadConfig(dir));
  if (written && open.includes(written.salt.sock_dir)) return written;
  const sock_dir = open.find((folder) => unlessThrown(() => isMasterOf(dir, folder)));
  return sock_dir === undefined ? loadResolvedConfig(dir) : { dir, salt: { sock_dir } };
}

function openSockDirs(): string[] {
  const paths = readOrEmpty("/proc/net/unix").match(/(?<= )\/.*/g) ?? [];
  return [...new Set(paths.filter((path) => basename(path) === CONTROL_SOCKET).map(dirname))];
}

/** Any user can open a socket and leave a note, so both must belong to one who may run this master. */
function isMasterOf(dir: string, sockDir: string): boolean {
  const [note, socket] = [statSync(join(sockDir, CONFIG_NOTE)), statSync(join(sockDir, CONTROL_SOCKET))];
  const isTrusted = (uid: number) =>
    uid === 0 || uid === process.geteuid?.() || usersNamed(dir).includes(userName(uid));
  if (!note.isFile() || ![note.uid, socket.uid, statSync(sockDir).uid].every(isTrusted)) return false;
  return readFileSync(join(sockDir, CONFIG_NOTE), "utf8") === realPath(dir);
}

/** The values of `user`, from files that need not parse, and the account of Salt's packages. */
function usersNamed(dir: string): string[] {
  const included = unlessThrown(() => readdirSync(join(dir, "master.d"))) ?? [];
  const text = ["master", ...included.map((name) => join("master.d", name))].map((name) =>
    readOrEmpty(join(dir, name)),
  );
  return ["salt", ...(text.join("\n").match(/(?<=^user: +["']?)[\w.-]+/gm) ?? [])];
}

function realPath(path: string): string {
  return unlessThrown(() => realpathSync(path)) ?? path;
}
