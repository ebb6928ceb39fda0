import { mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { MinionKeys } from "../../keys/minion-keys.js";
import { type ThrottledLog, throttled } from "../../observability/log.js";
import { writeAtomic } from "../../os/atomic-write.js";
import { Condition } from "../../util/condition.js";
import { inTimeSlices } from "../../util/time-slices.js";
import type { NatsSession } from "../nats/stream.js";
import { KeyMark } from "./key-mark.js";
import { acceptedPem, type KeyRecord, merge, readRecord, sameKey, sameRecord, writeRecord } from "./key-record.js";
import type { KeyEntry, Numbered, State } from "./state.js";

const SET_ASIDE_FOLDER = "minions_set_aside";
const UPKEEP_MS = 1000;
/** Far above any key. A larger file is a stray one, and might not fit in a NATS message. */
const MAX_RECORD_BYTES = 64 * 1024;
const NOTHING: KeyRecord = {};

/** The ids whose files a join changed, although no member had changed their keys meanwhile. */
type Overruled = Record<"setAside" | "writtenBack", string[]>;

/** Keeps this member's key folders and the cluster's state equal, whichever of them changes. */
export class SharedKeys {
  readonly changes: Condition;
  /** The shared record that each id's files were last brought up to. */
  readonly #base = new Map<string, KeyRecord>();
  /** Ids whose files may hold news for the cluster. */
  readonly #unsent = new Set<string>();
  /** Those of them that have lost an accepted key. */
  readonly #removing = new Set<string>();
  /** Ids whose files could not be brought up to date. */
  readonly #unwritten = new Set<string>();
  /** Ids that this member had when it founded the cluster, and has not sent yet. */
  readonly #brought = new Set<string>();
  readonly #warn: ThrottledLog;
  #mark!: KeyMark;
  #sent: Numbered<KeyEntry> | undefined;
  readonly #connection: NatsSession;
  readonly #state: State;
  readonly #keys: MinionKeys;
  readonly #pkiDir: string;
  readonly #onRemoving: () => void;

  constructor(connection: NatsSession, state: State, keys: MinionKeys, pkiDir: string, onRemoving: () => void) {
    this.#connection = connection;
    this.#state = state;
    this.#keys = keys;
    this.#pkiDir = pkiDir;
    this.#onRemoving = onRemoving;
    this.changes = new Condition(connection.ended);
    this.#warn = throttled(connection.log, "error");
  }

  get trouble(): string | undefined {
    if (this.#keys.trouble) return this.#keys.trouble.message;
    return this.#unwritten.size > 0
      ? `${this.#unwritten.size} keys could not be written to ${this.#pkiDir}`
      : undefined;
  }

  /** A key has lost its access here, and the cluster does not know yet. */
  get removing(): boolean {
    return this.#removing.size > 0 && !this.#keys.trouble;
  }

  /** This member brought its keys to the cluster. */
  get founded(): boolean {
    return this.#mark.standing === "founder";
  }

  get allSent(): boolean {
    return this.#unsent.size === 0;
  }

  /** Resolves with whether the cluster had what the folders say of these ids in time. */
  sent(ids: readonly string[], timeoutMs: number): Promise<boolean> {
    let checked = 0;
    return this.changes.until(() => {
      while (checked < ids.length && !this.#unsent.has(ids[checked] as string)) checked++;
      return checked === ids.length;
    }, timeoutMs);
  }

  /** Called once the state has been read. Resolves when the folders and the cluster agree. */
  async start(): Promise<void> {
    const [state, keys] = [this.#state, this.#keys];
    const { ended } = this.#connection;
    this.#mark = new KeyMark(this.#pkiDir, keys.guard.identity, state);
    const overruled: Overruled = { setAside: [], writtenBack: [] };
    const waiting = new Set([...keys.allIds(), ...state.keys.keys()]);
    const settle = (id: string): void => {
      if (ended.aborted) return;
      const settled = !waiting.delete(id) || this.#guarded(() => this.#settleBase(id, overruled));
      if (settled) this.#bringUpToDate(id);
      else this.#connection.abandon(keys.trouble?.message ?? `a key file in ${this.#pkiDir} cannot be read`);
    };
    const noteTouch = (id: string): void => {
      if (!waiting.has(id)) this.#noteTouch(id);
    };
    state.on("key", ({ id }) => settle(id));
    const startOver = (): void => this.#connection.abandon("a key folder was replaced");
    keys.on("touched", noteTouch).on("replaced", startOver);
    ended.addEventListener("abort", () => keys.off("touched", noteTouch).off("replaced", startOver), { once: true });
    await inTimeSlices(each(waiting, settle), ended);
    const report = (ids: string[], folder: string, message: string): void => {
      if (ids.length > 0) this.#connection.log.warn({ count: ids.length, ids: ids.slice(0, 20), folder }, message);
    };
    const setAsideIn = join(this.#pkiDir, SET_ASIDE_FOLDER);
    report(
      overruled.setAside,
      setAsideIn,
      "set aside keys that were accepted here and are not accepted in the cluster",
    );
    report(
      overruled.writtenBack,
      keys.folders.folder("accepted"),
      "wrote back accepted keys that a replaced folder lacked",
    );
    void this.#sendAll();
    void this.#keepUp();
    await this.changes.until(() => this.allSent);
  }

  /** The keys reach the disk first: one that a power cut took from behind the mark would count as deleted. */
  async saveMark(): Promise<void> {
    if (!this.allSent || this.trouble) return;
    const { cursor } = this.#state.stream;
    await this.#keys.flushed;
    if (!this.trouble && !this.#connection.ended.aborted) this.#guarded(() => this.#mark.save(cursor));
  }

  /** Decides which side has news about an id after an absence. */
  #settleBase(id: string, overruled: Overruled): void {
    const mark = this.#mark;
    const here = readRecord(this.#keys, id);
    const entry = this.#state.keys.get(id);
    const shared = entry?.record ?? NOTHING;
    const pem = acceptedPem(here);
    if (mark.standing === "founder" && !entry?.revoked) {
      this.#brought.add(id);
      if (pem === undefined && mark.wasRevoked(id, acceptedPem(shared))) this.#base.set(id, shared);
      return;
    }
    const knowsNothing = mark.standing === "newcomer" || mark.isCopy;
    const changedSince = (seq = 0): boolean => knowsNothing || seq > mark.cursor;
    // A copy from a backup, or from another member's disk, must not undo a deletion.
    const isCopy = pem !== undefined && (entry ? entry.revoked?.pem === pem : !this.#addedSinceMark(id));
    const key = changedSince(entry?.keyAt) || isCopy ? here.key : shared.key;
    this.#base.set(id, { key, denied: changedSince(entry?.seq) ? here.denied : shared.denied });
    const wasHere = entry && acceptedPem(shared) !== undefined && entry.keyAt <= mark.cursor;
    if (mark.isCopy && wasHere && pem === undefined) overruled.writtenBack.push(id);
    const isUnexplained = knowsNothing || (isCopy && !changedSince(entry?.keyAt));
    if (pem === undefined || sameKey(here.key, shared.key) || !isUnexplained) return;
    mkdirSync(join(this.#pkiDir, SET_ASIDE_FOLDER), { recursive: true });
    writeAtomic(join(this.#pkiDir, SET_ASIDE_FOLDER, id), pem);
    overruled.setAside.push(id);
  }

  #addedSinceMark(id: string): boolean {
    return statSync(this.#keys.folders.path("accepted", id)).ctimeMs >= this.#mark.savedAt;
  }

  #bringUpToDate(id: string): void {
    const entry = this.#state.keys.get(id);
    const shared = entry?.record ?? NOTHING;
    const written = this.#guarded(() => {
      const here = readRecord(this.#keys, id);
      const isOwn =
        entry && this.#sent?.id === id && this.#sent.seq === entry.seq && sameRecord(this.#sent.record, shared);
      const isGhost = entry?.brought && !acceptedPem(here) && this.#mark.wasRevoked(id, acceptedPem(shared));
      // In both cases whatever the folders hold is newer than the entry.
      const merged = merge(isOwn || isGhost ? shared : (this.#base.get(id) ?? NOTHING), here, shared);
      writeRecord(this.#keys, id, here, merged);
      this.#base.set(id, shared);
      this.#mark.note(id, acceptedPem(merged));
      if (!sameRecord(merged, shared)) return void this.#unsent.add(id);
      this.#unsent.delete(id);
      this.#brought.delete(id);
    });
    if (written) this.#unwritten.delete(id);
    else this.#unwritten.add(id);
    this.#noteChange(id);
  }

  #noteTouch(id: string): void {
    this.#guarded(() => {
      if (!sameRecord(readRecord(this.#keys, id), this.#base.get(id) ?? NOTHING)) this.#unsent.add(id);
    });
    this.#noteChange(id);
  }

  #noteChange(id: string): void {
    const before = this.removing;
    const pem = this.#unsent.has(id) ? acceptedPem(this.#state.keys.get(id)?.record ?? NOTHING) : undefined;
    if (pem !== undefined && pem !== this.#keys.accepted(id)?.pem) this.#removing.add(id);
    else this.#removing.delete(id);
    if (this.removing !== before) this.#onRemoving();
    this.changes.notify();
  }

  async #sendAll(): Promise<void> {
    const next = (): string | undefined => {
      for (const id of this.#unsent) if (!this.#keys.isVanishing(id)) return id;
      return undefined;
    };
    while ((await this.changes.until(() => next() !== undefined)) && !this.#connection.ended.aborted) {
      const id = next();
      if (id !== undefined) await this.#state.write((seq) => this.#news(id, seq));
    }
  }

  #news(id: string, seq: number): KeyEntry | undefined {
    this.#bringUpToDate(id);
    let record: KeyRecord = NOTHING;
    const isRead = this.#guarded(() => {
      record = readRecord(this.#keys, id);
    });
    if (!isRead) this.#unwritten.add(id);
    const isStray = (record.key?.pem.length ?? 0) + (record.denied?.length ?? 0) > MAX_RECORD_BYTES;
    if (isStray) this.#warn("size", { id }, "a file in the key folders is too large to be a key, and is not shared");
    if (isStray || this.#unwritten.has(id)) this.#unsent.delete(id);
    this.#noteChange(id);
    if (!this.#unsent.has(id) || this.#keys.isVanishing(id)) return undefined;
    const before = this.#state.keys.get(id);
    const pem = acceptedPem(before?.record ?? NOTHING);
    const revoked = pem !== undefined && pem !== acceptedPem(record) ? { pem, seq } : before?.revoked;
    const keyAt = before && sameKey(before.record.key, record.key) ? before.keyAt : seq;
    this.#sent = { kind: "key", id, record, keyAt, revoked, brought: this.#brought.has(id), seq };
    return this.#sent;
  }

  async #keepUp(): Promise<void> {
    while (!this.#connection.ended.aborted) {
      for (const id of this.#unwritten) this.#bringUpToDate(id);
      this.changes.notify();
      await this.saveMark();
      await this.changes.pause(UPKEEP_MS);
    }
  }

  #guarded(work: () => void): boolean {
    try {
      work();
      return true;
    } catch (error) {
      if (!this.#keys.trouble)
        this.#warn("disk", { err: error }, "could not keep the key folders in step with the cluster");
      return false;
    }
  }
}

function* each(ids: Iterable<string>, visit: (id: string) => void): Generator<void> {
  for (const id of ids) yield visit(id);
}
