import {
  closeSync,
  constants,
  fchownSync,
  fstatSync,
  ftruncateSync,
  mkdirSync,
  openSync,
  readFileSync,
  unlinkSync,
  writeSync,
} from "node:fs";
import { dirname } from "node:path";
import type { Config } from "../../config/config.js";
import { type Account, unusablePath } from "./account.js";

/** Opened while the master is still root, but written only once it has its ports: the file may be another master's. */
export function openPidfile(config: Config, account: Account | undefined): { write(): void; remove(): void } {
  const path = config.salt.pidfile;
  const content = `${process.pid}\n`;
  let descriptor: number;
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
    descriptor = openSync(path, constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o644);
  } catch (cause) {
    throw unusablePath(config, "pidfile", cause);
  }
  const stats = fstatSync(descriptor);
  if (!stats.isFile()) {
    closeSync(descriptor); // Such as /dev/null, which must be neither emptied nor removed.
    return { write() {}, remove() {} };
  }
  // An upgrade of Salt's .deb gives the keys and the cache to this file's owner. A link may be to a file of root's.
  if (account && stats.nlink === 1) fchownSync(descriptor, account.uid, account.gid);
  return {
    write() {
      ftruncateSync(descriptor);
      writeSync(descriptor, content, 0);
    },
    remove() {
      if (![content, ""].includes(readFileSync(descriptor, "utf8"))) return;
      try {
        unlinkSync(path);
      } catch {
        ftruncateSync(descriptor); // After the drop from root, the folder may no longer be ours to change.
      }
    },
  };
}
