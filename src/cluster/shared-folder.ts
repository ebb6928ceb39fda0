import { createHash } from "node:crypto";
import { lstatSync, mkdirSync, readdirSync, readFileSync, rmSync, watch } from "node:fs";
import { dirname, join } from "node:path";
import { unlessMissing } from "../errors.js";
import { writeAtomic } from "../files-atomic.js";
import { isKeyFileName } from "../keys/folders.js";
import type { ThrottledLog } from "../log.js";

const MAX_FILE_BYTES = 1024 * 1024;

/** A file's new content, or none if it was removed. */
export interface FileChange {
  name: string;
  content?: Buffer | undefined;
}

/** A flat folder of small files that Salt's own code may write, such as tokens, mirrored on every member. */
export class SharedFolder {
  /** What was last sent or received for each file, so that a change does not echo. */
  readonly #digests = new Map<string, string>();

  constructor(
    private readonly path: string,
    private readonly warn: ThrottledLog,
    private readonly onChange: (change: FileChange) => void,
  ) {}

  watch(signal: AbortSignal): void {
    const failed = (err: unknown): void => this.warn("folder", { err, folder: this.path }, "could not share a folder");
    const look = (name: string | null): void => {
      try {
        if (name) this.look(name);
      } catch (error) {
        failed(error);
      }
    };
    mkdirSync(this.path, { recursive: true, mode: 0o700 });
    for (const { name, content } of this.all()) if (content) this.#digests.set(name, digestOf(content));
    watch(this.path, { signal }, (_change, name) => look(name)).on("error", failed);
  }

  /** Reports a file if it has changed. */
  look(name: string): void {
    const content = this.#read(name);
    if (this.#note({ name, content })) this.onChange({ name, content });
  }

  apply(change: FileChange): void {
    if (!isKeyFileName(change.name) || !this.#note(change)) return;
    const path = join(this.path, change.name);
    if (change.content) writeAtomic(path, change.content, { scratchDir: dirname(this.path) });
    else rmSync(path, { force: true });
  }

  *all(): Generator<FileChange> {
    for (const name of readdirSync(this.path)) yield { name, content: this.#read(name) };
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
    const path = join(this.path, name);
    const stats = lstatSync(path, { throwIfNoEntry: false });
    return stats?.isFile() && stats.size <= MAX_FILE_BYTES ? unlessMissing(() => readFileSync(path)) : undefined;
  }
}

function digestOf(content: Buffer): string {
  return createHash("sha256").update(content).digest("base64");
}
