import { chownSync, lstatSync, rmSync, statSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { writeAtomic } from "../files-atomic.js";

const MODE = 0o400;

export function masterId(config: Config): string {
  return config.salt.id ?? `${hostname()}_master`;
}

/** Asks the master, Brine or Salt, to rotate its AES key: now if it runs, otherwise when it starts. */
export function writeDropFile(config: Config): void {
  const path = join(config.salt.cachedir, ".dfn");
  writeAtomic(path, masterId(config), { mode: MODE });
  const { uid, gid } = statSync(config.salt.cachedir);
  if (process.getuid?.() === 0) chownSync(path, uid, gid);
}

/** Whether a rotation was asked for. The content, which differs between Salt releases, does not count. */
export function takeDropFile(config: Config): boolean {
  const path = join(config.salt.cachedir, ".dfn");
  const stats = lstatSync(path, { throwIfNoEntry: false });
  // Salt 3006 sets the mode last, so any other mode means that the file is still being made.
  if (!stats?.isFile() || (stats.mode & 0o777) !== MODE) return false;
  rmSync(path, { force: true });
  return true;
}
