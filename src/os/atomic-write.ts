import { closeSync, fchownSync, fsyncSync, openSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { threadId } from "node:worker_threads";
import { errorCode } from "../util/errors.js";

/** The scratch folder is on another mount than the file, or takes no writes. */
const UNFIT_FOR_SCRATCH = new Set(["EXDEV", "EROFS", "EACCES"]);

interface AtomicWriteOptions {
  mode?: number;
  /** Where the unfinished file lives if it can. For folders of which Salt reads every file. */
  scratchDir?: string;
  /** Also survive a power cut, at the cost of two flushes. */
  durable?: boolean;
  /** Counts only when root writes. */
  owner?: { uid: number; gid: number };
}

/** Replaces a file so that a reader, or a restart after SIGKILL, sees the old content or the new. */
export function writeAtomic(path: string, content: string | Uint8Array, options: AtomicWriteOptions = {}): void {
  try {
    replace(path, content, options.scratchDir ?? dirname(path), options);
  } catch (error) {
    if (options.scratchDir === undefined || !UNFIT_FOR_SCRATCH.has(errorCode(error) ?? "")) throw error;
    replace(path, content, dirname(path), options);
  }
  if (options.durable) flush(dirname(path));
}

/** Puts a file's content, or a folder's list of names, on the disk. */
export function flush(path: string): void {
  const descriptor = openSync(path, "r");
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

function replace(path: string, content: string | Uint8Array, scratchDir: string, options: AtomicWriteOptions): void {
  const { mode = 0o600, owner, durable } = options;
  const scratch = join(scratchDir, `.brine-${process.pid}${threadId ? `-${threadId}` : ""}.tmp`);
  const descriptor = create(scratch, mode);
  try {
    try {
      writeFileSync(descriptor, content);
      // By descriptor, since the folder's owner could put a link in the file's place.
      if (owner && process.geteuid?.() === 0) fchownSync(descriptor, owner.uid, owner.gid);
      if (durable) fsyncSync(descriptor);
    } finally {
      closeSync(descriptor);
    }
    renameSync(scratch, path);
  } catch (error) {
    rmSync(scratch, { force: true });
    throw error;
  }
}

function create(path: string, mode: number): number {
  try {
    return openSync(path, "wx", mode);
  } catch (error) {
    // Left by a killed process of the same id.
    if (errorCode(error) !== "EEXIST") throw error;
    rmSync(path);
    return openSync(path, "wx", mode);
  }
}
