import { constants, createReadStream } from "node:fs";
import { rename, writeFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { parseJson, refuseNewerFormat, STATE_FORMAT, statePath } from "../os/state-file.js";
import { errorCode } from "../util/errors.js";

/** The file is rewritten when it has doubled, and grown by at least this. */
const MIN_GROWTH_CHARS = 8 * 1024 * 1024;
const MAX_UNWRITTEN = 100_000;
const CHUNK_CHARS = 128 * 1024;

/** A file with a line of JSON for each change, which is rewritten from memory when it has grown. */
export class Journal<Entry> {
  readonly path: string;
  readonly #snapshot: () => Iterable<Entry>;
  readonly #unwritten: Entry[] = [];
  /** How much may be appended before the next rewrite. None at first, since a crash may have cut the last line. */
  #roomChars = 0;
  #lacksEntries = false;

  constructor(cachedir: string, name: string, snapshot: () => Iterable<Entry>) {
    this.path = statePath(cachedir, name);
    this.#snapshot = snapshot;
  }

  /** Applies each entry, and resolves with the number of damaged lines. Throws if the file cannot be read. */
  async read(apply: (entry: Entry) => void): Promise<number> {
    let [lines, damaged] = [0, 0];
    try {
      for await (const line of createInterface({ input: createReadStream(this.path) })) {
        const entry = parseJson(line);
        if (lines++ === 0) refuseNewerFormat(this.path, (entry as { format?: unknown } | null | undefined)?.format);
        else if (Array.isArray(entry)) apply(entry as Entry);
        else damaged++;
      }
    } catch (error) {
      if (errorCode(error) !== "ENOENT") throw error;
    }
    return damaged;
  }

  add(entry: Entry): void {
    if (this.#unwritten.length < MAX_UNWRITTEN) this.#unwritten.push(entry);
    else this.#lacksEntries = true;
  }

  /** One call at a time. What a failed call could not write, the next takes from memory. */
  async save(): Promise<void> {
    const entries = this.#unwritten.splice(0);
    if (entries.length === 0 && !this.#lacksEntries) return;
    const mayAppend = !this.#lacksEntries && this.#roomChars > 0;
    this.#lacksEntries = false;
    const written = { chars: 0 };
    try {
      if (mayAppend) {
        // Without O_CREAT, so that a file which was deleted is written whole again.
        await writeFile(this.path, chunks(entries, written), { flag: constants.O_WRONLY | constants.O_APPEND });
        this.#roomChars -= written.chars;
      } else {
        const scratch = `${this.path}.new`;
        const header = `${JSON.stringify({ format: STATE_FORMAT })}\n`;
        await writeFile(scratch, chunks(this.#snapshot(), written, header), { mode: 0o600, flush: true });
        await rename(scratch, this.path);
        this.#roomChars = Math.max(MIN_GROWTH_CHARS, written.chars);
      }
    } catch (error) {
      this.#lacksEntries = true;
      throw error;
    }
  }
}

/** Requests are served while each chunk is written. */
function* chunks(entries: Iterable<unknown>, written: { chars: number }, start = ""): Generator<string> {
  let chunk = start;
  for (const entry of entries) {
    const line = `${JSON.stringify(entry)}\n`;
    written.chars += line.length;
    chunk += line;
    if (chunk.length < CHUNK_CHARS) continue;
    yield chunk;
    chunk = "";
  }
  yield chunk;
}
