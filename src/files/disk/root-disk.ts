import * as fs from "node:fs";
import { dirname } from "node:path";
import { errorCode } from "../../util/errors.js";
import { ForeignMount, RootError } from "./failures.js";
import { RootHistory } from "./history.js";
import { MountTable } from "./mounts.js";

/** Errors that mean "nothing here". Any other, such as a denial or running out of descriptors, must not pass for that. */
const ABSENT = new Set(["ENOENT", "ENOTDIR", "ELOOP", "ENAMETOOLONG"]);
/** Only root may enter this folder, which lies at the top of a file system and is no part of a site's tree. */
const LOST_AND_FOUND = /\/lost\+found(\/|$)/;
/** The kernel's limit. */
const MAX_LINKS = 40;
const IF_THERE = { throwIfNoEntry: false } as const;
/** A file that was swapped for a pipe since it was found must not block the master. */
const READ_FLAGS = fs.constants.O_RDONLY | fs.constants.O_NONBLOCK;

/** The devices of the mounts that may be touched beside the master's own. */
export type Allowed = readonly string[] | "all";

/**
 * The one way to the files of the roots. A call on a mount that hangs can be neither timed out nor cancelled, so each
 * path is first followed step by step against the mount table, and `ForeignMount` is thrown before a step onto a mount
 * that is not allowed. What cannot be read throws `RootError`, and only what is absent gives `undefined`.
 * Paths are absolute.
 */
export class RootDisk {
  readonly history: RootHistory;
  readonly mounts: MountTable;
  /** A reader process is there to wait for mounts, and waits on its main thread so that a hang shows. */
  readonly isReader: boolean;
  readonly #allowed: Allowed;
  /** Folders that have been followed since the table was read, without their links. */
  readonly #followed = new Map<string, string>();

  constructor(cachedir: string, history = new RootHistory(), allowed: Allowed = []) {
    this.history = history;
    this.mounts = new MountTable(cachedir);
    this.isReader = allowed === "all" || allowed.length > 0;
    this.#allowed = allowed;
  }

  /** Follows links. */
  stat(path: string): fs.Stats | undefined {
    this.#refresh();
    return this.#stat(path);
  }

  /** Like `stat`, for a file that a whole fleet may be fetching. An older table will do, but never to call it absent. */
  statBusy(path: string): fs.Stats | undefined {
    this.#refresh(true);
    return this.#stat(path) ?? this.stat(path);
  }

  #stat(path: string): fs.Stats | undefined {
    try {
      const slash = path.lastIndexOf("/");
      const plain = `${this.#folder(path.slice(0, slash), path)}${path.slice(slash)}`;
      // Most paths end in neither a link nor a mount point, and then one call gives both the proof and the answer.
      if (!this.mounts.at(plain) && !this.history.facts.mounts.has(plain)) {
        const stats = fs.lstatSync(path, IF_THERE);
        if (!stats?.isSymbolicLink()) return stats;
      }
      this.#follow(path, path);
      return fs.statSync(path, IF_THERE);
    } catch (error) {
      return absentOrThrow(path, error);
    }
  }

  /** Fails also for a folder that may be listed but not entered. */
  list(folder: string): fs.Dirent[] | undefined {
    return this.#at(folder, () => fs.readdirSync(`${folder}/.`, { withFileTypes: true }));
  }

  /** Up to `max` names, in the file system's own order. */
  names(folder: string, max = Infinity): string[] {
    const names: string[] = [];
    this.#at(folder, () => {
      const open = fs.opendirSync(`${folder}/.`);
      try {
        for (let entry = open.readSync(); entry && names.push(entry.name) < max; ) entry = open.readSync();
      } finally {
        open.closeSync();
      }
    });
    return names;
  }

  readLink(path: string): string | undefined {
    return this.#at(dirname(path), () => fs.readlinkSync(path));
  }

  /** The path without links, as far as it exists. */
  realPath(path: string): string {
    this.#refresh();
    return this.#follow(path, path) || "/";
  }

  /** For a file that `stat` has just found, as are the calls below. So here absence is a fault too. */
  open(path: string): number {
    return orFault(path, () => fs.openSync(path, READ_FLAGS));
  }

  read(path: string, into: Buffer, offset: number): number {
    const descriptor = this.open(path);
    try {
      return orFault(path, () => readFully(descriptor, into, offset));
    } finally {
      fs.closeSync(descriptor);
    }
  }

  /** Like `read`, but on the thread pool where that is safe. */
  async readLarge(path: string, into: Buffer, offset: number): Promise<number> {
    if (this.isReader) return this.read(path, into, offset);
    let file: fs.promises.FileHandle | undefined;
    try {
      file = await fs.promises.open(path, READ_FLAGS);
      return (await file.read(into, 0, into.length, offset)).bytesRead;
    } catch (error) {
      throw fault(path, error);
    } finally {
      await file?.close();
    }
  }

  readWhole(path: string): Buffer {
    return orFault(path, () => fs.readFileSync(path));
  }

  #at<T>(folder: string, read: () => T): T | undefined {
    this.#refresh();
    try {
      this.#folder(folder, folder);
      return read();
    } catch (error) {
      return absentOrThrow(folder, error);
    }
  }

  #refresh(allowsForBursts = false): void {
    if (this.mounts.refresh(allowsForBursts)) this.#followed.clear();
  }

  #folder(folder: string, asked: string): string {
    let plain = this.#followed.get(folder);
    if (plain === undefined) {
      plain = this.#follow(folder, asked);
      this.#followed.set(folder, plain);
    }
    return plain;
  }

  /** Resolves a path as the kernel would. `/` is given as "". */
  #follow(path: string, asked: string): string {
    const ahead = path.split("/").reverse();
    let plain = "";
    let links = 0;
    for (let name = ahead.pop(); name !== undefined; name = ahead.pop()) {
      if (name === "..") plain = plain.slice(0, Math.max(0, plain.lastIndexOf("/")));
      if (name === "" || name === "." || name === "..") continue;
      const next = `${plain}/${name}`;
      const target = this.#step(next, asked);
      if (target === undefined || ++links > MAX_LINKS) {
        plain = next;
        continue;
      }
      if (target.startsWith("/")) plain = "";
      ahead.push(...target.split("/").reverse());
    }
    return plain;
  }

  /** Returns the target if `path` is a link. Its folder holds none, and is allowed. */
  #step(path: string, asked: string): string | undefined {
    const mount = this.mounts.at(path);
    if (mount) {
      this.history.learn("mounts", path, mount.source);
      if (mount.isOwn || this.#allowed === "all" || this.#allowed.includes(mount.device)) return undefined;
      throw new ForeignMount(asked, mount);
    }
    try {
      const stats = fs.lstatSync(path, IF_THERE);
      if (stats?.isSymbolicLink()) return fs.readlinkSync(path);
      if (stats?.isDirectory() && this.#wasUnmounted(path)) {
        throw new RootError(asked, `needs ${path}, which is no longer mounted`);
      }
      return undefined;
    } catch (error) {
      return absentOrThrow(asked, error);
    }
  }

  #wasUnmounted(folder: string): boolean {
    const source = this.history.facts.mounts.get(folder);
    if (source === undefined) return false;
    const below = this.mounts.holding(folder);
    // An automounter mounts it again at need. And a sandbox, such as systemd's, binds folders onto themselves.
    return below?.type !== "autofs" && (below?.source !== source || fs.readdirSync(folder).length === 0);
  }
}

/** A network file system may give less than was asked for, short of the end. */
export function readFully(descriptor: number, into: Buffer, offset: number): number {
  let length = 0;
  for (let more = 1; more > 0 && length < into.length; length += more) {
    more = fs.readSync(descriptor, into, length, into.length - length, offset + length);
  }
  return length;
}

export function orFault<T>(path: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw fault(path, error);
  }
}

function fault(path: string, error: unknown): unknown {
  const code = errorCode(error);
  return code === undefined ? error : new RootError(path, `cannot be read (${code})`);
}

function absentOrThrow(path: string, error: unknown): undefined {
  const code = errorCode(error) ?? "";
  if (ABSENT.has(code) || (code === "EACCES" && LOST_AND_FOUND.test(path))) return undefined;
  throw fault(path, error);
}
