import { createHash } from "node:crypto";
import { isValidId } from "../keys/folders.js";
import type { ThrottledLog } from "../observability/log.js";
import { errorMessage } from "../util/errors.js";
import { MsgpackError } from "../wire/scan.js";
import { type Document, DocumentPool } from "./document.js";
import type { BankName, BankStamp, CacheFiles } from "./files.js";
import { CacheUnreadable } from "./folder.js";

/** So many minions' files can be checked in a millisecond or two. */
const RECHECK_BATCH = 128;
const SMALL_BYTES = 8192;
const UNKNOWN = { files: 0, version: -1 };

interface Entry {
  document: Document | undefined;
  files: number;
  version: number;
  damaged?: true;
  /** Of the bytes that were last saved, so that the same ones are not indexed again. */
  digest?: string;
}

/** One kind of data of all minions, in memory and synced with the files, which stock tools change at will. */
export class Bank {
  readonly #entries = new Map<string, Entry>();
  /** By id, why its files could not be read or written when that was last tried. */
  readonly #faults = new Map<string, string>();
  /** By id, the write that has yet to succeed. Until then memory is ahead of the files. */
  readonly #unsaved = new Map<string, () => void>();
  readonly #pool = new DocumentPool();
  #round = this.#entries.keys();
  /** Large pillars and mines stay on disk until something searches them. */
  #resident: boolean;
  readonly #name: BankName;
  readonly #files: CacheFiles;
  readonly #warn: ThrottledLog;

  constructor(name: BankName, files: CacheFiles, warn: ThrottledLog) {
    this.#name = name;
    this.#files = files;
    this.#warn = warn;
    this.#resident = name === "grains";
  }

  /** One of the present faults, in words that name no minion. */
  get fault(): string | undefined {
    return this.#faults.values().next().value;
  }

  /** One minion's data, checked against its files. Throws `CacheUnreadable` if neither they nor memory can tell. */
  current(id: string): Document | undefined {
    if (!isValidId(id)) return undefined;
    const known = this.#entries.get(id);
    if (this.#unsaved.has(id)) return known?.document;
    let stamp: BankStamp;
    try {
      stamp = this.#files.stamp(this.#name, id);
      if (known?.version !== stamp.version) this.#files.verify(this.#name);
    } catch (error) {
      const fault = this.#noteUnreadable(id, error);
      if (known) return known.document;
      throw fault;
    }
    if (known?.version === stamp.version) {
      if (!known.damaged) this.#faults.delete(id);
      return known.document;
    }
    if (!known || stamp.files >= known.files) return this.#read(id, stamp, known);
    // A tool clears only its own layout. The copy in the other must not come back in its place.
    this.change(id, undefined, () => this.#files.remove(this.#name, id));
    return undefined;
  }

  /** As `current`, but a fault is only recorded. */
  currentOrNone(id: string): Document | undefined {
    try {
      return this.current(id);
    } catch (error) {
      if (error instanceof CacheUnreadable) return undefined;
      throw error;
    }
  }

  /** Brings the data of `ids` into memory, and gives a look-up that does not touch the disk. Throws as `current` does. */
  search(ids: ReadonlySet<string> | readonly string[]): (id: string) => Document | undefined {
    this.#resident = true;
    const fewEnough = ("size" in ids ? ids.size : ids.length) <= RECHECK_BATCH;
    for (const id of ids) if (fewEnough || !this.#entries.has(id)) this.current(id);
    return (id) => this.#entries.get(id)?.document;
  }

  /** Checks the next few minions' files, going round, and tries again what has failed. */
  recheckSome(): void {
    for (let left = Math.min(RECHECK_BATCH, this.#entries.size); left > 0; left--) {
      let next = this.#round.next();
      if (next.done) {
        this.#round = this.#entries.keys();
        next = this.#round.next();
      }
      if (!next.done) this.currentOrNone(next.value);
    }
    let left = Math.min(RECHECK_BATCH, this.#faults.size);
    for (const [id, fault] of this.#faults) {
      if (left-- === 0) break;
      // Moves it to the end, so that each fault is retried in turn.
      this.#faults.delete(id);
      this.#faults.set(id, fault);
      const write = this.#unsaved.get(id);
      if (!write) this.currentOrNone(id);
      else if (!this.change(id, this.#entries.get(id)?.document?.bytes(), write)) break;
    }
  }

  *recheckAll(): Generator<void> {
    for (const id of [...this.#entries.keys()]) yield void this.currentOrNone(id);
  }

  /** Takes new data for a minion. What `write` fails to save is served from memory, and `write` is tried again. */
  change(id: string, bytes: Buffer | undefined, write: () => void): boolean {
    try {
      this.#files.verify(this.#name);
      write();
    } catch (error) {
      this.#warn("write", { id, error: errorMessage(error) }, "cannot write the minion data cache; using memory");
      this.#faults.set(id, CacheUnreadable.from(error, this.#files.folderOf(this.#name, error)).summary);
      this.#unsaved.set(id, write);
      this.#remember(id, bytes && this.#pool.document(bytes), UNKNOWN);
      return false;
    }
    this.noteSaved(id, bytes);
    return true;
  }

  /** Takes data that is in the files. `stamp` is theirs, if the writer took it. */
  noteSaved(id: string, bytes: Buffer | undefined, stamp?: BankStamp): void {
    this.#unsaved.delete(id);
    this.#faults.delete(id);
    if (!bytes || !this.#keeps(bytes.length)) return void this.#entries.delete(id);
    const [known, digest] = [this.#entries.get(id), createHash("sha256").update(bytes).digest("binary")];
    const document = known?.digest === digest ? known.document : this.#pool.document(bytes);
    const { files, version } = stamp ?? this.#stamp(id) ?? UNKNOWN;
    this.#entries.set(id, { document, files, version, digest });
  }

  /** Reads a minion's data ahead of a search, if it would be kept. */
  preload(id: string): void {
    if (this.#entries.has(id)) return;
    if (this.#resident || this.#keeps(this.#stamp(id)?.newestBytes ?? 0)) this.currentOrNone(id);
  }

  #keeps(bytes: number): boolean {
    return this.#resident || bytes <= SMALL_BYTES;
  }

  #remember(id: string, document: Document | undefined, { files, version }: Omit<Entry, "document">): void {
    this.#entries.set(id, { document, files, version });
  }

  #stamp(id: string): BankStamp | undefined {
    try {
      return this.#files.stamp(this.#name, id);
    } catch (error) {
      this.#noteUnreadable(id, error);
      return undefined;
    }
  }

  #read(id: string, stamp: BankStamp, known: Entry | undefined): Document | undefined {
    try {
      const bytes = stamp.newest === undefined ? undefined : this.#files.read(this.#name, id, stamp.newest);
      const document = bytes && this.#pool.document(bytes);
      this.#faults.delete(id);
      if (known || this.#keeps(stamp.newestBytes)) this.#remember(id, document, stamp);
      return document;
    } catch (error) {
      // What is in memory is out of date.
      this.#entries.delete(id);
      const fault = this.#noteUnreadable(id, error);
      if (!(error instanceof MsgpackError)) throw fault;
      // Waiting cannot mend it, so it must not stop the searches of all others, or the minion's next update.
      this.#entries.set(id, { ...stamp, document: known?.document, damaged: true });
      return known?.document;
    }
  }

  #noteUnreadable(id: string, error: unknown): CacheUnreadable {
    const fault = CacheUnreadable.from(error, this.#files.folderOf(this.#name, error));
    this.#faults.set(id, fault.summary);
    this.#warn("read", { id, bank: this.#name, error: fault.message }, "cannot read a minion's cached data");
    return fault;
  }
}
