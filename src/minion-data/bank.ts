import { errorMessage } from "../errors.js";
import { isValidId } from "../keys/folders.js";
import type { ThrottledLog } from "../log.js";
import { type Document, DocumentPool } from "./document.js";
import type { BankName, CacheFiles, Stamp } from "./files.js";

/** So many minions' files can be checked in a millisecond or two. */
const RECHECK_BATCH = 128;
const SMALL_BYTES = 8192;
const UNREADABLE: Stamp = { files: 0, version: -1, newestBytes: 0 };

interface Entry {
  document: Document | undefined;
  files: number;
  version: number;
}

/** One kind of data of all minions, in memory and in step with the files, which stock tools change at will. */
export class Bank {
  private readonly entries = new Map<string, Entry>();
  private readonly pool = new DocumentPool();
  private round = this.entries.keys();
  /** Large pillars and mines stay on disk until something searches them. */
  private resident: boolean;

  constructor(
    private readonly name: BankName,
    private readonly files: CacheFiles,
    private readonly warn: ThrottledLog,
  ) {
    this.resident = name === "grains";
  }

  /** One minion's data, checked against its files. */
  current(id: string): Document | undefined {
    if (!isValidId(id)) return undefined;
    const known = this.entries.get(id);
    const stamp = this.stamp(id);
    if (known && (known.version === stamp.version || stamp === UNREADABLE)) return known.document;
    const cleared = known !== undefined && stamp.files < known.files;
    // A tool clears only its own layout. The copy in the other must not come back in its place.
    if (cleared) this.change(id, undefined, () => this.files.remove(this.name, id));
    if (cleared) return undefined;
    const document = this.read(id, stamp);
    if (known || this.keeps(stamp.newestBytes)) this.remember(id, document, stamp);
    return document;
  }

  /** Brings the data of `ids` into memory, and gives a look-up that does not touch the disk. */
  search(ids: ReadonlySet<string> | readonly string[]): (id: string) => Document | undefined {
    this.resident = true;
    const fewEnough = ("size" in ids ? ids.size : ids.length) <= RECHECK_BATCH;
    for (const id of ids) if (fewEnough || !this.entries.has(id)) this.current(id);
    return (id) => this.entries.get(id)?.document;
  }

  /** Checks the next few minions' files, going round. */
  recheckSome(): void {
    for (let left = Math.min(RECHECK_BATCH, this.entries.size); left > 0; left--) {
      let next = this.round.next();
      if (next.done) {
        this.round = this.entries.keys();
        next = this.round.next();
      }
      if (!next.done) this.current(next.value);
    }
  }

  *recheckAll(): Generator<void> {
    for (const id of [...this.entries.keys()]) yield void this.current(id);
  }

  /** Takes new data for a minion. What `write` fails to save is still served from memory. */
  change(id: string, bytes: Buffer | undefined, write: () => void): boolean {
    let saved = true;
    try {
      write();
    } catch (error) {
      saved = false;
      this.warn("write", { id, error: errorMessage(error) }, "cannot write the minion data cache; using memory");
    }
    this.changed(id, bytes, saved);
    return saved;
  }

  changed(id: string, bytes: Buffer | undefined, saved: boolean): void {
    if (saved && !(bytes && this.keeps(bytes.length))) this.entries.delete(id);
    else this.remember(id, bytes && this.pool.document(bytes), this.stamp(id));
  }

  /** Reads a minion's data ahead of a search, if it would be kept. */
  preload(id: string): void {
    if (!this.entries.has(id) && (this.resident || this.keeps(this.stamp(id).newestBytes))) this.current(id);
  }

  private keeps(bytes: number): boolean {
    return this.resident || bytes <= SMALL_BYTES;
  }

  private remember(id: string, document: Document | undefined, { files, version }: Stamp): void {
    this.entries.set(id, { document, files, version });
  }

  private stamp(id: string): Stamp {
    return this.orWarn(id, () => this.files.stamp(this.name, id)) ?? UNREADABLE;
  }

  private read(id: string, { newest }: Stamp): Document | undefined {
    return this.orWarn(id, () => {
      const bytes = newest === undefined ? undefined : this.files.read(this.name, id, newest);
      return bytes && this.pool.document(bytes);
    });
  }

  private orWarn<Result>(id: string, read: () => Result): Result | undefined {
    try {
      return read();
    } catch (error) {
      this.warn("read", { id, bank: this.name, error: errorMessage(error) }, "cannot read a minion's cached data");
      return undefined;
    }
  }
}
