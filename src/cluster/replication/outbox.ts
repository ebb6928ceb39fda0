import { randomBytes } from "node:crypto";
import { type Attempt, attempting, type ThrottledLog, throttled } from "../../observability/log.js";
import type { Counter } from "../../observability/metrics.js";
import type { Runtime } from "../../observability/runtime.js";
import { Condition } from "../../util/condition.js";
import { errorCode } from "../../util/errors.js";
import { fromBytes, toBytes } from "../nats/messages.js";
import { OutboxFiles } from "./outbox-files.js";

const PARCEL = { updates: 1000, bytes: 256 * 1024 };
/** Roughly what an update takes beside its content. */
const UPDATE_BYTES = 128;
/** A file takes a block, however small it is. */
const BLOCK_BYTES = 4096;
/** How long NATS has to take a parcel before it goes to disk: well below the 5 s after which a minion may ask again. */
const SAVE_AFTER_MS = 2000;
const RETRY_MS = 1000;
/** If neither NATS nor the disk has taken a parcel by then, its requests end without an answer. */
const GIVE_UP_MS = 10_000;
export const STALE_MS = 3_600_000;

export const dropCounter = (metrics: Runtime["metrics"]) =>
  metrics.counter("brine_cluster_drops_total", "Times that a member was left without returns or events.");

/** Updates that travel together. `writer` and `number` stay the same however often it is sent, and by whichever run. */
export interface Parcel {
  writer: string;
  number: number;
  /** When it was begun, by the writer's wall clock. */
  at: number;
  /** It has waited for so long that its news would come as a surprise. */
  isStale?: boolean;
  fromLeader: boolean;
  count: number;
  /** A msgpack list. */
  updates: Buffer;
}

/** A parcel on its way: it gathers `updates`, is sealed into `parcel`, and may then move to a `file`. */
interface Entry {
  updates?: unknown[] | undefined;
  parcel?: Parcel | undefined;
  file?: string;
  bytes: number;
  since: number;
  isShared?: boolean;
  /** What all who wait for it share. */
  safety?: Promise<boolean>;
  settle?: (isSafe: boolean) => void;
}

interface Parts extends Pick<Runtime, "config" | "log" | "metrics"> {
  leadership: { readonly held: boolean };
  /** While true, nothing is gained by waiting for NATS. */
  isOutOfSync(): boolean;
}

/** What this member has yet to share, in order. It outlasts sessions, and what NATS does not take soon goes to disk. */
export class Outbox<Update> {
  readonly writer = randomBytes(8).toString("hex");
  bytes = 0;
  /** How many parcels were begun, and how many of them have left. */
  begun = 0;
  ended = 0;
  /** Why the disk does not take parcels, while it does not. */
  diskFault: string | undefined;
  /** Called when a parcel is begun, and when a reply begins to wait for one. */
  onParcel: () => void = () => {};
  readonly #entries = new Set<Entry>();
  /** Those that neither NATS nor the disk has. */
  readonly #unsafe = new Set<Entry>();
  #latest: Entry | undefined;
  #sealed = 0;
  #hasDropped = false;
  #isClosing = false;
  readonly #changes = new Condition();
  readonly #saving: Promise<void>;
  readonly #files: OutboxFiles;
  readonly #drops: Counter;
  readonly #logError: ThrottledLog;
  readonly #tryRemove: Attempt;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    const { config, log, metrics } = parts;
    this.#parts = parts;
    this.#files = new OutboxFiles(config.salt.cachedir);
    this.#logError = throttled(log, "error");
    this.#tryRemove = attempting(log, "could not remove a file of the outbox", "warn");
    this.#drops = dropCounter(metrics);
    metrics.sampleGauge("brine_cluster_outbox_bytes", "What waits for NATS to take it.", () => this.bytes);
    for (const { name, bytes } of this.#files.list()) {
      this.#begin({ file: name, bytes: Math.max(BLOCK_BYTES, bytes), since: Number.NEGATIVE_INFINITY });
    }
    if (this.bytes > 0) log.warn({ bytes: this.bytes }, "the outbox holds what the last run could not share");
    this.#saving = this.#keepSaving();
  }

  get isEmpty(): boolean {
    return this.#entries.size === 0;
  }

  /** Whether a minion's request may add to it. */
  get hasRoom(): boolean {
    return this.bytes < this.#parts.config.brine.cluster.outbox_bytes && this.diskFault === undefined;
  }

  /** Whether more than the parcel that is being gathered waits. */
  get isBackedUp(): boolean {
    return this.#entries.size > 1;
  }

  /** Whether a reply waits for it. */
  get isAwaited(): boolean {
    return this.#latest?.safety !== undefined && this.#unsafe.has(this.#latest);
  }

  get waitedMs(): number {
    const [oldest] = this.#entries;
    return oldest ? performance.now() - oldest.since : 0;
  }

  add(update: Update, contentBytes: number): void {
    // Minions are held back at half of this. The rest is for what cannot wait, such as the master's own events.
    this.#hasDropped = this.bytes >= 2 * this.#parts.config.brine.cluster.outbox_bytes;
    if (this.#hasDropped) {
      this.#drops.inc();
      this.#logError("full", { bytes: this.bytes }, "the outbox is full; other members miss returns and events");
      return;
    }
    const entry = this.#latest?.updates
      ? this.#latest
      : this.#begin({ updates: [], bytes: 0, since: performance.now() });
    const count = entry.updates?.push(update) ?? 0;
    this.#resize(entry, entry.bytes + contentBytes + UPDATE_BYTES);
    if (count >= PARCEL.updates || entry.bytes >= PARCEL.bytes) this.#seal(entry);
    if (count > 1) return;
    this.#unsafe.add(entry);
    // After this turn of the loop, whose other updates join the parcel.
    setImmediate(() => {
      this.#changes.notify();
      this.onParcel();
    });
  }

  /** Resolves with whether NATS or the disk has all that was added so far. `undefined` if that is so already. */
  secured(): Promise<boolean> | undefined {
    if (this.#hasDropped) return Promise.resolve(false);
    const entry = this.#latest;
    if (!entry || !this.#unsafe.has(entry)) return undefined;
    entry.safety ??= new Promise((resolve) => {
      entry.settle = resolve;
      setImmediate(this.onParcel);
    });
    return entry.safety;
  }

  /** The oldest parcels, and what to call once NATS has them. Until then, they are given again. */
  peek(maxBytes: number): { parcels: Parcel[]; shared(): void } {
    const [entries, parcels] = [[] as Entry[], [] as Parcel[]];
    let bytes = 0;
    for (const entry of this.#entries) {
      if (entries.length > 0 && bytes + entry.bytes > maxBytes) break;
      const parcel = entry.file === undefined ? this.#seal(entry) : this.#read(entry.file);
      if (parcel) {
        entries.push(entry);
        parcels.push(parcel);
        bytes += entry.bytes;
      } else this.#end(entry);
    }
    const shared = (): void => {
      for (const entry of entries) this.#end(entry);
    };
    return { parcels, shared };
  }

  /** Leaves what NATS lacks on disk, for the next start. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.#changes.notify();
    await this.#saving;
  }

  #begin(entry: Entry): Entry {
    this.#entries.add(entry);
    this.#latest = entry;
    this.bytes += entry.bytes;
    this.begun += 1;
    return entry;
  }

  #resize(entry: Entry, bytes: number): void {
    this.bytes += bytes - entry.bytes;
    entry.bytes = bytes;
  }

  #seal(entry: Entry): Parcel {
    const { updates = [], since } = entry;
    entry.updates = undefined;
    entry.parcel ??= {
      writer: this.writer,
      number: ++this.#sealed,
      at: Math.round(Date.now() - (performance.now() - since)),
      fromLeader: this.#parts.leadership.held,
      count: updates.length,
      updates: toBytes(updates),
    };
    return entry.parcel;
  }

  #read(file: string): Parcel | undefined {
    const content = this.#files.read(file);
    const parcel = content && fromBytes<Parcel>(content);
    if (parcel) return { ...parcel, isStale: Date.now() - parcel.at > STALE_MS };
    this.#drops.inc();
    this.#logError("damaged", { folder: this.#files.folder, file }, "a file of the outbox is damaged, and left out");
    return undefined;
  }

  #end(entry: Entry): void {
    const { file } = entry;
    if (!this.#entries.delete(entry)) return;
    entry.isShared = true;
    this.bytes -= entry.bytes;
    this.ended += 1;
    this.#hasDropped = false;
    if (file !== undefined) this.#tryRemove(() => this.#files.remove(file));
    this.#noteSafe(entry);
  }

  #noteSafe(entry: Entry): void {
    this.#unsafe.delete(entry);
    if (this.#unsafe.size === 0) this.diskFault = undefined;
    entry.settle?.(true);
    this.#changes.notify();
  }

  async #keepSaving(): Promise<void> {
    for (;;) {
      await this.#changes.until(() => this.#unsafe.size > 0 || this.#isClosing);
      const [entry] = this.#unsafe;
      if (!entry && this.#isClosing) return;
      if (!entry) continue;
      const isDecided = () => entry.isShared === true || this.#isClosing || this.#parts.isOutOfSync();
      await this.#changes.until(isDecided, Math.max(0, entry.since + SAVE_AFTER_MS - performance.now()));
      if (entry.isShared || (await this.#save(entry))) continue;
      for (const { since, settle } of this.#unsafe) if (performance.now() - since > GIVE_UP_MS) settle?.(false);
      if (this.#isClosing) return;
      await this.#changes.until(() => this.#isClosing, RETRY_MS);
    }
  }

  async #save(entry: Entry): Promise<boolean> {
    try {
      const file = await this.#files.write(toBytes(this.#seal(entry)));
      if (entry.isShared) this.#files.remove(file);
      else this.#resize(entry, Math.max(BLOCK_BYTES, entry.bytes));
      Object.assign(entry, { file, parcel: undefined });
      this.diskFault = undefined;
      this.#noteSafe(entry);
      return true;
    } catch (error) {
      if (!entry.isShared) this.diskFault = `the outbox cannot be written (${errorCode(error) ?? "see the log"})`;
      this.#logError("disk", { err: error }, "the outbox cannot be written, so returns wait for NATS");
      return false;
    }
  }
}
