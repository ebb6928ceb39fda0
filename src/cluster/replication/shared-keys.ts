import type { MinionKeys } from "../../keys/minion-keys.js";
import { type Attempt, attempting, type ThrottledLog, throttled } from "../../observability/log.js";
import { Condition } from "../../util/condition.js";
import { TimeSlice } from "../../util/time-slices.js";
import type { NatsSession } from "../nats/stream.js";
import type { KeyDisk } from "./key-disk.js";
import type { KeyHistory } from "./key-history.js";
import { KeyMark } from "./key-mark.js";
import { acceptedPem, type KeyRecord, merge, sameKey, sameRecord } from "./key-record.js";
import type { KeyEntry, Numbered, State } from "./state.js";

const SLICE_MS = 3;
const UPKEEP_MS = 1000;
/** Far above any key. A larger file is a stray one, and might not fit in a NATS message. */
const MAX_RECORD_BYTES = 64 * 1024;
const NOTHING: KeyRecord = {};

interface Parts extends NatsSession {
  state: State;
  keys: Pick<MinionKeys, "fault" | "allIds" | "accepted" | "isVanishing" | "on" | "off">;
  keyDisk: KeyDisk;
  keyHistory: KeyHistory;
  /** Called when `removing` has changed. */
  announce(): void;
}

/** The ids whose files a join changed, although no member had changed their keys meanwhile. */
type Overruled = Record<"setAside" | "writtenBack", string[]>;

/** Keeps this member's key folders and the cluster's state equal, whichever of them changes. */
export class SharedKeys {
  readonly changes: Condition;
  /** The shared record that each id's files were last brought up to. */
  readonly #base = new Map<string, KeyRecord>();
  /** By id, the last revocation that its files were brought up to. */
  readonly #revokedAt = new Map<string, number>();
  /** Ids whose files may differ from the cluster. */
  readonly #unsent = new Set<string>();
  /** The unsent ids that have lost an accepted key. */
  readonly #removing = new Set<string>();
  /** Ids whose files could not be brought up to date. */
  readonly #unwritten = new Set<string>();
  /** Unsent ids whose files may be no new decision, such as those that this member had when it joined. */
  readonly #brought = new Set<string>();
  readonly #warn: ThrottledLog;
  #mark!: KeyMark;
  #isStarted = false;
  #sent: Numbered<KeyEntry> | undefined;
  /** The store's `reconnects` at that time. */
  #sentUnder = 0;
  readonly #attempt: Attempt;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.changes = new Condition(parts.ended, parts.clock);
    this.#warn = throttled(parts.log, "error");
    this.#attempt = attempting(parts.log, "could not keep the key folders in step with the cluster");
  }

  get fault(): string | undefined {
    const [{ keys, keyDisk }, count] = [this.#parts, this.#unwritten.size];
    return keys.fault?.message ?? (count > 0 ? `${count} keys could not be written to ${keyDisk.pkiDir}` : undefined);
  }

  /** A key has lost its access here, and the cluster does not know yet. */
  get removing(): boolean {
    return this.#removing.size > 0 && !this.#parts.keys.fault;
  }

  /** This member brought its keys to the cluster. */
  get founded(): boolean {
    return this.#mark.role === "founder";
  }

  /** Resolves with whether the cluster had what the folders say of these ids in time. */
  sent(ids: readonly string[], timeoutMs: number): Promise<boolean> {
    let checked = 0;
    return this.changes.until(() => {
      if (!this.#isStarted) return false;
      while (checked < ids.length && !this.#unsent.has(ids[checked] as string)) checked++;
      return checked === ids.length;
    }, timeoutMs);
  }

  /** Called once the state has been read. Resolves when the folders and the cluster agree. */
  async start(): Promise<void> {
    const { state, keys, keyDisk, keyHistory, clock, ended, abandon, log } = this.#parts;
    if (!keyHistory.open()) return abandon(keys.fault?.message ?? "the key folders have not been read");
    this.#mark = new KeyMark(this.#parts);
    const overruled: Overruled = { setAside: [], writtenBack: [] };
    const waiting = new Set([...keys.allIds(), ...state.keys.keys()]);
    const settle = (id: string): void => {
      if (ended.aborted) return;
      if (!waiting.delete(id) || this.#attempt(() => this.#base.set(id, this.#findBase(id, overruled))))
        this.#bringUpToDate(id);
      else abandon(keys.fault?.message ?? `a key file in ${keyDisk.pkiDir} cannot be read`);
    };
    const noteTouch = (id: string): void => {
      if (!waiting.has(id)) this.#noteTouch(id);
    };
    state.on("key", ({ id }) => settle(id));
    const startOver = (): void => abandon("a key folder was replaced");
    keys.on("touched", noteTouch).on("replaced", startOver);
    ended.addEventListener("abort", () => keys.off("touched", noteTouch).off("replaced", startOver), { once: true });
    const slice = new TimeSlice(SLICE_MS, clock);
    for (const id of waiting) {
      settle(id);
      if (slice.isOver) await slice.next(ended);
    }
    const report = (ids: string[], folder: string, message: string): void => {
      if (ids.length > 0) log.warn({ count: ids.length, ids: ids.slice(0, 20), folder }, message);
    };
    report(
      overruled.setAside,
      keyDisk.setAsideFolder,
      "set aside keys that were accepted here and are not accepted in the cluster",
    );
    report(overruled.writtenBack, keyDisk.acceptedFolder, "wrote back accepted keys that a replaced folder lacked");
    this.#isStarted = true;
    void this.#sendAll();
    void this.#maintain();
    await this.changes.until(() => this.#unsent.size === 0);
  }

  /** After the history, which flushes the keys: one that the mark covers and a power cut loses would count as deleted. */
  async saveMark(): Promise<void> {
    if (!this.#isStarted || this.#unsent.size > 0 || this.fault) return;
    const { state, keyHistory, ended } = this.#parts;
    const [{ cursor }, { position }] = [state.stream, state];
    keyHistory.noteShared();
    if ((await keyHistory.save()) && !this.fault && !ended.aborted)
      this.#attempt(() => this.#mark.save(cursor, position));
  }

  /** The base for the first merge of an id after joining. The side that differs from it counts as having changed. */
  #findBase(id: string, overruled: Overruled): KeyRecord {
    const [mark, history] = [this.#mark, this.#parts.keyHistory];
    const here = this.#parts.keyDisk.read(id);
    const entry = this.#parts.state.keys.get(id);
    const shared = entry?.record ?? NOTHING;
    const pem = acceptedPem(here);
    const accepted = acceptedPem(shared);
    if (entry?.revoked) this.#revokedAt.set(id, entry.revoked.seq);
    // A key that is not in the cluster may have been there before NATS lost data, and been removed since.
    if ((mark.role === "founder" && !entry?.revoked) || (pem !== undefined && pem !== accepted)) this.#brought.add(id);
    // NATS has lost data, and these folders have seen a removal that is all that it has left, and gone on from there.
    const removed = accepted ? undefined : (shared.key?.pem ?? entry?.revoked?.pem);
    if (mark.role === "founder" && pem !== undefined && pem !== removed && history.wasRevoked(id, removed))
      return shared;
    // NATS has lost the removal of a key that it still has.
    const isRevived = history.wasRevoked(id, accepted) && pem !== accepted && entry?.revoked?.pem !== accepted;
    if (mark.role === "founder" && isRevived) return shared;
    // A removal here holds, unless the cluster has since removed that key too and then accepted it anew.
    const isAcceptedAnew = entry?.revoked && entry.revoked.pem === accepted && entry.revoked.seq > mark.readUpTo;
    if (history.isRemovalUnshared(id, accepted) && !isAcceptedAnew) return { key: shared.key, denied: here.denied };
    if (mark.role === "founder" && !entry?.revoked) return NOTHING;
    const knowsNothing = mark.role === "newcomer" || mark.isCopy;
    const changedSince = (seq = 0): boolean => knowsNothing || seq > mark.cursor;
    // A copy from a backup, or from another member's disk, must not undo a deletion.
    const isCopy = entry ? pem !== undefined && entry.revoked?.pem === pem : history.wasRevoked(id, pem);
    const key = changedSince(entry?.keyAt) || isCopy ? here.key : shared.key;
    const wasHere = entry && acceptedPem(shared) !== undefined && entry.keyAt <= mark.cursor;
    if (mark.isCopy && wasHere && pem === undefined) overruled.writtenBack.push(id);
    // Unless the cluster has revoked this very key, it may have been accepted here while the member was away.
    const isUnexplained = knowsNothing || (changedSince(entry?.keyAt) ? entry?.revoked?.pem !== pem : isCopy);
    if (pem !== undefined && !sameKey(here.key, shared.key) && isUnexplained) {
      this.#parts.keyDisk.setAside(id, pem);
      overruled.setAside.push(id);
    }
    return { key, denied: changedSince(entry?.seq) ? here.denied : shared.denied };
  }

  #bringUpToDate(id: string): void {
    const entry = this.#parts.state.keys.get(id);
    const shared = entry?.record ?? NOTHING;
    const history = this.#parts.keyHistory;
    this.#unwritten.add(id);
    this.#attempt(() => {
      const here = this.#parts.keyDisk.read(id);
      const base = this.#base.get(id) ?? NOTHING;
      // The folders are newer than this member's own entry.
      const isOwn = this.#sent?.id === id && this.#sent.seq === entry?.seq && sameRecord(this.#sent.record, shared);
      const merged = isOwn ? here : ((entry && this.#overrule(entry, base, here)) ?? merge(base, here, shared));
      for (const pem of isOwn ? [] : [acceptedPem(here), acceptedPem(shared)]) {
        if (pem === undefined || pem === acceptedPem(base) || pem === acceptedPem(merged)) continue;
        this.#parts.keyDisk.setAside(id, pem);
        this.#parts.log.warn({ id }, "set aside a key that was accepted while another member changed that id");
      }
      if (!sameKey(here.key, merged.key)) history.release(id);
      this.#parts.keyDisk.write(id, here, merged);
      this.#base.set(id, shared);
      if (entry?.revoked) this.#revokedAt.set(id, entry.revoked.seq);
      history.note(id, entry?.revoked?.pem, acceptedPem(merged));
      if (sameRecord(merged, shared)) {
        this.#unsent.delete(id);
        this.#brought.delete(id);
      } else this.#unsent.add(id);
      this.#unwritten.delete(id);
    });
    this.#noteChange(id);
  }

  /** The outcome, in the cases where more is known of the entry and the folders than a three-way merge sees. */
  #overrule(entry: Numbered<KeyEntry>, base: KeyRecord, here: KeyRecord): KeyRecord | undefined {
    const { id, record, brought, revoked } = entry;
    const [history, pem, theirs] = [this.#parts.keyHistory, acceptedPem(here), record.key?.pem];
    // A joining member has brought a revoked key back, or the cluster has yet to hear of its removal here.
    const isStale = brought
      ? history.wasRevoked(id, theirs) && pem !== theirs
      : history.isRemovalUnshared(id, acceptedPem(record)) && revoked?.pem !== theirs;
    if (revoked && revoked.pem === pem) {
      // The stream keeps only an id's last entry, so this member may never read the one that accepted its key.
      if (revoked.seq <= (this.#revokedAt.get(id) ?? 0)) return undefined;
      return isStale && acceptedPem(record) !== undefined ? { denied: record.denied } : record;
    }
    if (isStale) return here;
    if (acceptedPem(record) === undefined || pem !== undefined || here.key?.pem === theirs) return undefined;
    // To have deleted or rejected one key of an id says nothing against another, which the files never had.
    const isOther = base.key?.pem !== theirs || (here.key?.state === "rejected" && this.#brought.has(id));
    return isOther && !history.wasRevoked(id, theirs) ? record : undefined;
  }

  #noteTouch(id: string): void {
    this.#attempt(() => {
      if (!sameRecord(this.#parts.keyDisk.read(id), this.#base.get(id) ?? NOTHING)) this.#unsent.add(id);
    });
    this.#noteChange(id);
  }

  #noteChange(id: string): void {
    const before = this.removing;
    const pem = this.#unsent.has(id) ? acceptedPem(this.#parts.state.keys.get(id)?.record ?? NOTHING) : undefined;
    if (pem !== undefined && pem !== this.#parts.keys.accepted(id)?.pem) this.#removing.add(id);
    else this.#removing.delete(id);
    if (this.removing !== before) this.#parts.announce();
    this.changes.notify();
  }

  async #sendAll(): Promise<void> {
    const next = (): string | undefined => {
      for (const id of this.#unsent) if (!this.#parts.keys.isVanishing(id)) return id;
      return undefined;
    };
    while ((await this.changes.until(() => next() !== undefined)) && !this.#parts.ended.aborted) {
      const id = next();
      if (id !== undefined) await this.#parts.state.write((seq) => this.#nextEntry(id, seq));
    }
  }

  #nextEntry(id: string, seq: number): KeyEntry | undefined {
    this.#bringUpToDate(id);
    const read = this.#attempt(() => this.#parts.keyDisk.read(id));
    if (!read) this.#unwritten.add(id);
    const record = read ?? NOTHING;
    const isStray = (record.key?.pem.length ?? 0) + (record.denied?.length ?? 0) > MAX_RECORD_BYTES;
    if (isStray) this.#warn("size", { id }, "a file in the key folders is too large to be a key, and is not shared");
    if (isStray || this.#unwritten.has(id)) this.#unsent.delete(id);
    this.#noteChange(id);
    if (!this.#unsent.has(id) || this.#parts.keys.isVanishing(id)) return undefined;
    const before = this.#parts.state.keys.get(id);
    const pem = acceptedPem(before?.record ?? NOTHING);
    const revoked = pem !== undefined && pem !== acceptedPem(record) ? { pem, seq } : before?.revoked;
    const keyAt = before && sameKey(before.record.key, record.key) ? before.keyAt : seq;
    // NATS may have stored the last try and then lost it, and a peer may have deleted the key in between.
    const [{ reconnects }, own] = [this.#parts.store, acceptedPem(record)];
    const isRetry = this.#sent?.id === id && this.#sentUnder !== reconnects && own === acceptedPem(this.#sent.record);
    if (isRetry && own !== undefined && own !== revoked?.pem) this.#brought.add(id);
    this.#sentUnder = reconnects;
    this.#sent = { kind: "key", id, record, keyAt, revoked, brought: this.#brought.has(id), seq };
    return this.#sent;
  }

  async #maintain(): Promise<void> {
    while (!this.#parts.ended.aborted) {
      for (const id of [...this.#unwritten]) this.#bringUpToDate(id);
      this.changes.notify();
      await this.saveMark();
      await this.changes.pause(UPKEEP_MS);
    }
  }
}
