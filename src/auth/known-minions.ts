import { EventEmitter } from "node:events";
import { closeSync, openSync, readFileSync, writeSync } from "node:fs";
import type { AcceptedKey, MinionKeys } from "../keys/minion-keys.js";
import { type Attempt, attempting, type Logger } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { parseJson, refuseNewerFormat, STATE_FORMAT, statePath } from "../os/state-file.js";
import { unlessMissing } from "../util/errors.js";

interface Known {
  digest: string;
  protocol3: boolean;
}

/**
 * Which keys have been given the AES key, and which have used protocol 3. At a start, this shows whether a key was
 * removed while the master was down. The file has a line of JSON for each change, and is rewritten at each start.
 */
export class KnownMinions extends EventEmitter<{ pinned: [key: AcceptedKey] }> {
  readonly #path: string;
  readonly #known = new Map<string, Known>();
  readonly #attempt: Attempt;
  #descriptor: number | undefined;
  /** False if the file was missing or damaged, so that nobody can say who holds the AES key. */
  readonly complete: boolean;

  constructor(cachedir: string, log: Logger) {
    super();
    this.#attempt = attempting(log, "could not record which minions have signed in");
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

  /** The ids whose key is no longer the accepted one. None while the key folders have not been read. */
  outdated(keys: Pick<MinionKeys, "accepted" | "loaded">): string[] {
    if (!keys.loaded) return [];
    return [...this.#known].filter(([id, { digest }]) => keys.accepted(id)?.digest !== digest).map(([id]) => id);
  }

  /** Rewrites the file without these ids, and keeps it open for changes. */
  open(without: readonly string[]): void {
    for (const id of without) this.#known.delete(id);
    const lines = [...this.#known].map(([id, known]) => line(id, known));
    this.#attempt(() => {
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
    this.pin(key);
    this.emit("pinned", key);
  }

  /** Records a use of protocol 3, here or on another member. */
  pin({ id, digest }: AcceptedKey): void {
    if (!this.usedProtocol3(id)) this.#set(id, { digest, protocol3: true });
  }

  forget(id: string): void {
    if (this.#known.has(id)) this.#set(id, undefined);
  }

  #set(id: string, known: Known | undefined): boolean {
    if (known) this.#known.set(id, known);
    else this.#known.delete(id);
    const [descriptor, text] = [this.#descriptor, Buffer.from(line(id, known))];
    return descriptor !== undefined && this.#attempt(() => writeSync(descriptor, text)) === text.length;
  }
}

function line(id: string, known: Known | undefined): string {
  return `${JSON.stringify(known ? [id, known.digest, known.protocol3] : [id, null])}\n`;
}
