import { closeSync, fsyncSync, openSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { errorCode } from "./errors.js";

export interface AtomicWriteOptions {
  mode?: number;
  /** Where the unfinished file lives, on the same file system. Needed where Salt reads every file of the folder. */
  scratchDir?: string;
  /** Also survive a power cut, at the cost of two flushes. */
  durable?: boolean;
}

/** Replaces a file so that a reader, or a restart after SIGKILL, sees the old content or the new. */
export function writeAtomic(path: string, content: string | Uint8Array, options: AtomicWriteOptions = {}): void {
  const scratch = join(options.scratchDir ?? dirname(path), `.brine-${process.pid}.tmp`);
  const create = (): void =>
    writeFileSync(scratch, content, { mode: options.mode ?? 0o600, flag: "wx", flush: options.durable ?? false });
  try {
    try {
      create();
    } catch (error) {
      // Left by a killed process of the same id.
      if (errorCode(error) !== "EEXIST") throw error;
      rmSync(scratch);
      create();
    }
    renameSync(scratch, path);
  } catch (error) {
    rmSync(scratch, { force: true });
    throw error;
  }
  if (!options.durable) return;
  const folder = openSync(dirname(path), "r");
  try {
    fsyncSync(folder);
  } finally {
    closeSync(folder);
  }
}
