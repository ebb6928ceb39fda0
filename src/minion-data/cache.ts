import { isValidId } from "../keys/folders.js";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { errorMessage } from "../util/errors.js";
import { Bank } from "./bank.js";
import { type Document, decodeBounded } from "./document.js";
import { type BankName, CacheFiles, type Layout } from "./files.js";
import { CacheUnreadable } from "./folder.js";
import { type DeclaredResource, Resources } from "./resources.js";
import { DataWriter, type Written } from "./writer.js";

/** For a minion's grains, and for its mine, since a search holds those of all minions in memory. */
export const MAX_MINION_DATA_BYTES = 32 * 1024 * 1024;

/** Every change replaces a whole part of one minion's data, so applying it twice does no harm. Buffers are msgpack. */
export type MinionDataChange =
  | { kind: "data"; id: string; grains: Buffer; pillar?: Buffer }
  | { kind: "mine"; id: string; mine?: Buffer }
  | { kind: "resources"; id: string; record: Buffer }
  | { kind: "forget"; id: string };

export type GrainsAndPillar = Extract<MinionDataChange, { kind: "data" }>;

interface Options {
  cachedir: string;
  layout: Layout;
  log: Logger;
  /** Whether a minion of this id is accepted. */
  hasKey(id: string): boolean;
}

const BANKS = ["grains", "pillar", "mine"] as const;

/** What the master knows about each minion: grains, pillar, mine and resources. Reads may throw `CacheUnreadable`. */
export class MinionDataCache {
  readonly resources: Resources;
  readonly #files: CacheFiles;
  readonly #banks: Record<BankName, Bank>;
  readonly #warn: ThrottledLog;
  readonly #listeners: ((change: MinionDataChange) => void)[] = [];
  readonly #writer: DataWriter;
  /** For each batch that the thread has, and by id, the changes that were made here meanwhile. */
  readonly #overtaking = new Set<Map<string, MinionDataChange[]>>();
  #folderFault: string | undefined;

  constructor({ cachedir, layout, log, hasKey }: Options) {
    this.#warn = throttled(log);
    this.#files = new CacheFiles(cachedir, layout, hasKey);
    this.#writer = new DataWriter({ cachedir, layout });
    this.resources = new Resources(cachedir, this.#files, log);
    const bank = (name: BankName) => new Bank(name, this.#files, this.#warn);
    this.#banks = { grains: bank("grains"), pillar: bank("pillar"), mine: bank("mine") };
  }

  /** What is wrong with the files, if anything, in words that name no minion. */
  get fault(): string | undefined {
    return this.#folderFault ?? BANKS.map((bank) => this.#banks[bank].fault).find(Boolean);
  }

  /** For a diagnosis, which must not fail. */
  saltVersion(id: string): Value | undefined {
    return decodeBounded(this.#banks.grains.currentOrNone(id)?.field("saltversion"));
  }

  grains(id: string): Dict | undefined {
    return decodeDocument(this.#banks.grains.current(id));
  }

  pillar(id: string): Dict | undefined {
    return decodeDocument(this.#banks.pillar.current(id));
  }

  /** The msgpack map from function names to their data. */
  mine(id: string): Buffer | undefined {
    return this.#banks.mine.current(id)?.bytes();
  }

  /** A look-up over many minions that does not touch the disk. It is good until the next `await`. */
  search(bank: BankName, ids: ReadonlySet<string> | readonly string[]): (id: string) => Document | undefined {
    return this.#banks[bank].search(ids);
  }

  /**
   * Without `pillar`, the cached one stays. The caller checks `minion_data_cache`. A disk that fails is logged, and
   * the data is served from memory.
   */
  store(id: string, grains: Buffer, pillar: Buffer | undefined): void {
    if (grains.length <= MAX_MINION_DATA_BYTES) this.#change({ kind: "data", id, grains, pillar });
    else this.#warn("size", { id, limitBytes: MAX_MINION_DATA_BYTES }, "a minion's grains are too large to cache");
  }

  /** Replaces a minion's whole mine, or removes it. */
  storeMine(id: string, mine: Buffer | undefined): void {
    this.#change({ kind: "mine", id, mine });
  }

  storeResources(id: string, declared: DeclaredResource[]): void {
    // Every 3008 minion registers at each start, and few have anything to register.
    if (declared.length === 0 && !this.resources.hasAny(id)) return;
    this.#change({ kind: "resources", id, record: this.resources.record(id, declared) });
  }

  /** Removes all that is known of a minion. The caller checks `preserve_minion_cache`. */
  forget(id: string): void {
    this.#change({ kind: "forget", id });
  }

  /** Hears of the changes made on this master, and not of those given to `apply`. */
  onChange(listener: (change: MinionDataChange) => void): void {
    this.#listeners.push(listener);
  }

  /** Makes a change without telling the listeners, as for one that came from another master. */
  apply(change: MinionDataChange): void {
    const [files, banks, resources] = [this.#files, this.#banks, this.resources];
    const { id } = change;
    if (!isValidId(id)) throw new RangeError(`${JSON.stringify(id)} is not a minion id`);
    for (const byId of this.#overtaking) byId.get(id)?.push(change);
    if (change.kind === "data") {
      const { grains, pillar } = change;
      const write = (latestGrains: Buffer): void => {
        files.verify("pillar");
        files.writeData(id, latestGrains, pillar);
      };
      const saved = banks.grains.change(id, grains, () => write(grains));
      // By the time that the disk is back, newer grains may have come without a pillar.
      if (pillar) banks.pillar.change(id, pillar, () => saved || write(banks.grains.current(id)?.bytes() ?? grains));
    } else if (change.kind === "mine") {
      const { mine } = change;
      banks.mine.change(id, mine, () => (mine ? files.writeMine(id, mine) : files.remove("mine", id)));
    } else if (change.kind === "resources") {
      resources.replace(id, change.record);
    } else {
      // The grains go last, since they show whose pillar a file is.
      for (const bank of BANKS.toReversed()) {
        banks[bank].change(id, undefined, () => {
          // A removal that is tried again must not take what the minion has sent since.
          if (bank === "grains") files.removeFolder(id);
          files.remove(bank, id);
        });
      }
      if (resources.hasAny(id)) resources.replace(id, resources.record(id, []));
    }
  }

  /** As `apply` for each, but most files are written on a thread. Every member of a cluster writes the whole fleet's. */
  async applyMany(changes: readonly GrainsAndPillar[]): Promise<void> {
    const isPlain = ({ id }: GrainsAndPillar) => isValidId(id) && !id.includes(":");
    const plain = changes.filter(isPlain);
    const overtaking = new Map(plain.map(({ id }) => [id, [] as MinionDataChange[]]));
    this.#overtaking.add(overtaking);
    const results = plain.length === 0 ? [] : await this.#writeApart(plain);
    this.#overtaking.delete(overtaking);
    const failed = new Set<string>();
    for (const [index, change] of plain.entries()) {
      const [{ id, grains, pillar }, written] = [change, results[index]];
      if (!written || failed.has(id)) {
        // This meets the same fault, reports it, and serves from memory.
        failed.add(id);
        this.apply(change);
        continue;
      }
      this.#files.noteWritten(written.paths);
      this.#banks.grains.noteSaved(id, grains, written.grains);
      if (pillar) this.#banks.pillar.noteSaved(id, pillar, written.pillar);
    }
    // The thread may have written over these.
    for (const change of [...overtaking.values()].flat()) this.apply(change);
    for (const change of changes) if (!isPlain(change)) this.apply(change);
  }

  async #writeApart(changes: GrainsAndPillar[]): Promise<(Written | undefined)[]> {
    try {
      for (const bank of ["grains", "pillar"] as const) this.#files.verify(bank);
      return await this.#writer.write(changes);
    } catch (error) {
      this.#warn("thread", { error: errorMessage(error) }, "cannot write the minion data cache on a thread");
      return [];
    }
  }

  /** The changes that would give another master all that is known here of a minion. */
  *describe(id: string): Generator<MinionDataChange> {
    const grains = this.#banks.grains.current(id)?.bytes();
    if (grains) yield { kind: "data", id, grains, pillar: this.#banks.pillar.current(id)?.bytes() };
    yield { kind: "mine", id, mine: this.mine(id) };
    const record = this.resources.saved(id);
    if (record) yield { kind: "resources", id, record };
  }

  /** Reads the grains and pillars of `ids` step by step, so that the first search after a start need not. */
  *preload(ids: Iterable<string>): Generator<void> {
    const all = [...ids];
    for (const bank of [this.#banks.grains, this.#banks.pillar]) for (const id of all) yield bank.preload(id);
  }

  /** Looks for changes that other programs made to a few minions' files. Repeated calls go round them all. */
  recheckSome(): void {
    this.#folderFault = undefined;
    try {
      for (const bank of BANKS) this.#files.verify(bank);
    } catch (error) {
      if (!(error instanceof CacheUnreadable)) throw error;
      this.#folderFault = error.summary;
      this.#warn("folder", {}, error.message);
    }
    for (const bank of Object.values(this.#banks)) bank.recheckSome();
  }

  /** For folders that an operator has removed on purpose. */
  forgetFolders(wasFlushed: (name: string) => boolean): void {
    this.#files.forgetFolders(wasFlushed);
  }

  *recheckAll(): Generator<void> {
    for (const bank of Object.values(this.#banks)) yield* bank.recheckAll();
  }

  #change(change: MinionDataChange): void {
    this.apply(change);
    for (const listener of this.#listeners) listener(change);
  }
}

export function decodeDocument(document: Document | undefined): Dict | undefined {
  const value = decodeBounded(document?.bytes());
  return isDict(value) ? value : undefined;
}
