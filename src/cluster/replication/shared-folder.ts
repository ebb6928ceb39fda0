import { createHash } from "node:crypto";
import { type FSWatcher, lstatSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, watch } from "node:fs";
import { basename, dirname, join } from "node:path";
import { isKeyFileName } from "../../keys/folders.js";
import { type Attempt, attempting, type Logger } from "../../observability/log.js";
import { writeAtomic } from "../../os/atomic-write.js";
import { unlessMissing } from "../../util/errors.js";

const MAX_FILE_BYTES = 1024 * 1024;
const REWATCH_MS = 1000;

/** A file's new content, or none if it was removed. */
export interface FileChange {
  name: string;
  content?: Buffer | undefined;
}

/** A flat folder of small files that Salt's own code may write, such as tokens, mirrored on every member. */
export class SharedFolder {
  /** What was last sent or received for each file, so that a change does not echo. */
  readonly #digests = new Map<string, string>();
  #watched: { inode: number; watcher: FSWatcher } | undefined;
  readonly #path: string;
  readonly #attempt: Attempt;
  readonly #onChange: (change: FileChange) => void;

  constructor(path: string, log: Logger, onChange: (change: FileChange) => void) {
    this.#path = path;
    this.#attempt = attempting(log.child({ folder: path }), "could not share a folder", "warn");
    this.#onChange = onChange;
  }

  watch(signal: AbortSignal): void {
    mkdirSync(this.#path, { recursive: true, mode: 0o700 });
    this.#rewatch(signal);
    const timer = setInterval(() => this.#attempt(() => this.#rewatch(signal)), REWATCH_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  /** Reports a file if it has changed. */
  check(name: string): void {
    const change = this.current(name);
    if (change && this.#note(change)) this.#onChange(change);
  }

  apply({ name, content }: FileChange): void {
    if (!isKeyFileName(name) || (content && digestOf(content) === this.#digests.get(name))) return;
    const path = join(this.#path, name);
    // Noted only once it is written, or the missing file would be reported as removed.
    this.#attempt(() => {
      if (content) writeAtomic(path, content, { scratchDir: dirname(this.#path) });
      else rmSync(path, { force: true });
      this.#note({ name, content });
    });
  }

  /** Undefined while the folder is gone, when a missing file is not a removed one. */
  current(name: string): FileChange | undefined {
    const content = this.#read(name);
    return content || (this.#watched && this.#inode() === this.#watched.inode) ? { name, content } : undefined;
  }

  *all(): Generator<FileChange> {
    for (const name of readdirSync(this.#path)) yield { name, content: this.#read(name) };
  }

  /** Watches a folder that has replaced the old one. The files that it starts with are not reported as changes. */
  #rewatch(signal: AbortSignal): void {
    const inode = this.#inode();
    if (inode === this.#watched?.inode) return;
    this.#forgetWatch();
    if (inode === undefined) return;
    this.#digests.clear();
    for (const change of this.all()) this.#note(change);
    const watcher = watch(this.#path, { signal }, (_change, name) => {
      // The folder itself was moved or removed, and a new one may get its inode.
      if (name === basename(this.#path)) this.#forgetWatch();
      else if (name) this.#attempt(() => this.check(name));
    });
    this.#watched = { inode, watcher: watcher.on("error", () => this.#forgetWatch()) };
  }

  #forgetWatch(): void {
    this.#watched?.watcher.close();
    this.#watched = undefined;
  }

  #inode(): number | undefined {
    return statSync(this.#path, { throwIfNoEntry: false })?.ino;
  }

  #note({ name, content }: FileChange): boolean {
    const digest = content && digestOf(content);
    if (digest === this.#digests.get(name)) return false;
    if (digest) this.#digests.set(name, digest);
    else this.#digests.delete(name);
    return true;
  }

  #read(name: string): Buffer | undefined {
    if (!isKeyFileName(name)) return undefined;
    const path = join(this.#path, name);
    const stats = lstatSync(path, { throwIfNoEntry: false });
    return stats?.isFile() && stats.size <= MAX_FILE_BYTES ? unlessMissing(() => readFileSync(path)) : undefined;
  }
}

function digestOf(content: Buffer): string {
  return createHash("sha256").update(content).digest("base64");
}
