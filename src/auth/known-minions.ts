import { EventEmitter } from "node:events";
import { closeSync, openSync, readFileSync, writeFileSync } from "node:fs";
import type { AcceptedKey } from "../keys/minion-keys.js";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { parseJson, refuseNewerFormat, STATE_FORMAT, statePath } from "../os/state-file.js";
import { unlessMissing } from "../util/errors.js";

interface Known {
  digest: string;
  protocol3: boolean;
}

/**
 * Which keys have been given the AES key, and which have used protocol 3. The first shows, at a start, that a key was
 * removed while the master was down. The file is a line of JSON for each change, and is rewritten at each start.
 */
export class KnownMinions extends EventEmitter<{ pinned: [key: AcceptedKey] }> {
  readonly #path: string;
  readonly #known = new Map<string, Known>();
  readonly #warn: ThrottledLog;
  #descriptor: number | undefined;
  /** False if the file was missing or damaged, so that nobody can say who holds the AES key. */
  readonly complete: boolean;

  constructor(cachedir: string, log: Logger) {
    super();
    this.#warn = throttled(log, "error");
    this.#path = statePath(cachedir, "known-minions");
    const [header = "", ...lines] = (unlessMissing(() => readFileSync(this.#path, "utf8")) ?? "").trim().split("\n");
    const format = (parseJson(header) as { format?: unknown } | null | undefined)?.format;
    refuseNewerFormat(this.#path, format);
    this.complete = format === STATE_FORMAT;
    for (const entry of lines.map(parseJson)) {
      if (!Array.isArray(entry) || typeof entry[0] !== "string") this.complete = false;
      else if (entry[1] === null) this.#known.delete(entry[0]);
      else this.#known.set(entry[0], { digest: entry[1], protocol3: entry[2] });
    }
  }

  /** The ids whose key is no longer the accepted one. */
  outdated(accepted: (id: string) => AcceptedKey | undefined): string[] {
    return [...this.#known].filter(([id, { digest }]) => accepted(id)?.digest !== digest).map(([id]) => id);
  }

  /** Rewrites the file without these ids, and keeps it open for changes. */
  open(without: readonly string[]): void {
    for (const id of without) this.#known.delete(id);
    const lines = [...this.#known].map(([id, known]) => line(id, known));
    this.#guarded(() => {
      writeAtomic(this.#path, `${JSON.stringify({ format: STATE_FORMAT })}\n${lines.join("")}`);
      this.#descriptor = openSync(this.#path, "a");
    });
  }

  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }

  usedProtocol3(id: string): boolean {
    return this.#known.get(id)?.protocol3 === true;
  }

  /** False if it could not be written down. */
  noteSignIn(key: AcceptedKey): boolean {
    return this.#known.has(key.id) || this.#set(key.id, { digest: key.digest, protocol3: false });
  }

  /** Only for a request that proved the key: anyone can claim an id in `_auth`. */
  noteProtocol3(key: AcceptedKey): void {
    if (this.usedProtocol3(key.id)) return;
    this.#set(key.id, { digest: key.digest, protocol3: true });
    this.emit("pinned", key);
  }

  forget(id: string): void {
    if (this.#known.delete(id)) this.#append(line(id, undefined));
  }

  #set(id: string, known: Known): boolean {
    this.#known.set(id, known);
    return this.#append(line(id, known));
  }

  #append(text: string): boolean {
    const descriptor = this.#descriptor;
    return descriptor !== undefined && this.#guarded(() => writeFileSync(descriptor, text));
  }

  #guarded(write: () => void): boolean {
    try {
      write();
      return true;
    } catch (error) {
      this.#warn("write", { err: error, path: this.#path }, "could not record which minions have signed in");
      return false;
    }
  }
}

function line(id: string, known: Known | undefined): string {
  return `${JSON.stringify(known ? [id, known.digest, known.protocol3] : [id, null])}\n`;
}
