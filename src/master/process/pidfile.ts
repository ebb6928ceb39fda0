import {
  closeSync,
  constants,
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
import { unusablePath } from "./account.js";

/** Opened while the master is still root, but written only once it has its ports: the file may be another master's. */
export function openPidfile(config: Config): { write(): void; remove(): void } {
  const path = config.salt.pidfile;
  const content = `${process.pid}\n`;
  let descriptor: number;
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
    descriptor = openSync(path, constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o644);
  } catch (cause) {
    throw unusablePath(config, "pidfile", cause);
  }
  if (!fstatSync(descriptor).isFile()) {
    closeSync(descriptor); // Such as /dev/null, which must be neither emptied nor removed.
    return { write() {}, remove() {} };
  }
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
