import { createHash } from "node:crypto";
import { existsSync, linkSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { errorCode } from "../util/errors.js";
import { RETURN_FILE, sharedFolderName } from "./cache-layout.js";

/** Longer returns seldom repeat, and would only cost a digest. */
const MAX_SHARED_BYTES = 4096;
const REMEMBERED_ANSWERS = 64;

export interface ReturnRecord {
  /** The map `{return, retcode, success}`. A large one is in pieces. */
  returnMsgpack: Buffer | Buffer[];
  outMsgpack?: Buffer | undefined;
  /** A file that holds `returnMsgpack` already. */
  draft?: string | undefined;
}

/**
 * Most of a fleet answers a job alike. Such an answer is stored once, in a hidden folder named after its digest, with
 * one symbolic link to that folder. Each minion's entry is a hard link to that link: one system call, no inode and no
 * block. Salt's readers follow it like a folder, and neither Salt nor Brine ever changes a return in place.
 */
export class EqualReturns {
  readonly #jobFolder: string;
  readonly #write: (folder: string, record: ReturnRecord) => void;
  /** Digests, the most recent last. */
  readonly #seen = new Set<string>();

  constructor(jobFolder: string, write: (folder: string, record: ReturnRecord) => void) {
    this.#jobFolder = jobFolder;
    this.#write = write;
  }

  /** Stores the record as `entry`, if the job has had the same answer before. Otherwise it needs a folder of its own. */
  link(entry: string, record: ReturnRecord): boolean {
    const digest = digestOf(record);
    if (digest === undefined || !this.#isRepeat(digest)) return false;
    const name = sharedFolderName(digest);
    const link = `${this.#jobFolder}/${name}.link`;
    try {
      linkSync(link, entry);
      return true;
    } catch (error) {
      // A file takes only so many links, 65,000 on ext4. The entries so far keep the old one alive.
      if (errorCode(error) !== "ENOENT" && errorCode(error) !== "EMLINK") return false;
    }
    // A duplicate is charged to nobody, so it must add nothing to the disk.
    if (existsSync(entry)) return false;
    try {
      this.#makeLink(name, link, record);
      linkSync(link, entry);
      return true;
    } catch {
      // A file system without links, or a fault that the write of a plain folder will meet too, and report.
      return false;
    }
  }

  #isRepeat(digest: string): boolean {
    const isRepeat = this.#seen.delete(digest);
    this.#seen.add(digest);
    if (this.#seen.size > REMEMBERED_ANSWERS) this.#seen.delete(this.#seen.values().next().value as string);
    return isRepeat;
  }

  /** The link comes last, so that it never leads to a folder that a crash left half made. */
  #makeLink(name: string, link: string, record: ReturnRecord): void {
    const folder = `${this.#jobFolder}/${name}`;
    if (!existsSync(`${folder}/${RETURN_FILE}`)) {
      if (!existsSync(folder)) mkdirSync(folder);
      this.#write(folder, record);
    }
    rmSync(link, { force: true });
    symlinkSync(name, link);
  }
}

function digestOf({ returnMsgpack, outMsgpack }: ReturnRecord): string | undefined {
  if (Array.isArray(returnMsgpack) || returnMsgpack.length + (outMsgpack?.length ?? 0) > MAX_SHARED_BYTES)
    return undefined;
  // A msgpack value shows where it ends, so the two need no separator.
  const hash = createHash("sha256").update(returnMsgpack);
  return (outMsgpack ? hash.update(outMsgpack) : hash).digest("base64url");
}
