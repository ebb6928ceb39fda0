import { existsSync, lstatSync, rmSync, statSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { writeAtomic } from "../os/atomic-write.js";

const MODE = 0o400;

function masterId(config: Config): string {
  return config.salt.id ?? `${hostname()}_master`;
}

/** Asks the master, Brine or Salt, to rotate its AES key: now if it runs, otherwise when it starts. */
export function writeDropFile(config: Config): void {
  const { cachedir } = config.salt;
  writeAtomic(join(cachedir, ".dfn"), masterId(config), { mode: MODE, owner: statSync(cachedir), durable: true });
}

/** The drop file that could not be removed, and has been acted on. */
let stuck: string | undefined;

/** Whether a rotation was asked for. The content, which differs between Salt releases, does not count. */
export function takeDropFile(config: Config): boolean {
  const path = join(config.salt.cachedir, ".dfn");
  if (!existsSync(path)) return false;
  let version: string | undefined;
  try {
    const stats = lstatSync(path);
    // Salt 3006 sets the mode last, so any other mode means that the file is still being made.
    if (!stats.isFile() || (stats.mode & 0o777) !== MODE) return false;
    version = `${path} ${stats.ino} ${stats.ctimeMs}`;
    rmSync(path, { force: true });
    return true;
  } catch {
    // A cache that takes no writes must neither stop a job nor rotate the key again and again.
    if (version === undefined || version === stuck) return false;
    stuck = version;
    return true;
  }
}
