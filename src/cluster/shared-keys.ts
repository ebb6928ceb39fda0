import { mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { writeAtomic } from "../files-atomic.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import { type ThrottledLog, throttled } from "../log.js";
import { StateFile } from "../state-file.js";
import { inTimeSlices } from "../time-slices.js";
import { Changes } from "./changes.js";
import { acceptedPem, type KeyRecord, merge, readRecord, sameKey, sameRecord, writeRecord } from "./key-record.js";
import type { KeyEntry, State } from "./state.js";
import type { Connection } from "./stream.js";

const SET_ASIDE_FOLDER = "minions_set_aside";
const UPKEEP_MS = 1000;
const NOTHING: KeyRecord = {};

/** How far the folders beside this file had followed the cluster, and when. */
interface Mark {
  streamId: string;
  cursor: number;
  savedAt: number;
}

/** Keeps this member's key folders and the cluster's state equal, whichever of them changes. */
export class SharedKeys {
  /** This member found the cluster without keys, and brought its own. */
  founded = false;
  readonly changes: Changes;
  /** The shared record that each id's files were last brought up to. */
  readonly #base = new Map<string, KeyRecord>();
  /** Ids whose files may hold news for the cluster. */
  readonly #unsent = new Set<string>();
  /** Ids whose files could not be brought up to date. */
  readonly #unwritten = new Set<string>();
  readonly #file: StateFile<Mark>;
  readonly #warn: ThrottledLog;
  #savedCursor = -1;

  constructor(
    private readonly connection: Connection,
    private readonly state: State,
    private readonly keys: MinionKeys,
    private readonly pkiDir: string,
  ) {
    this.changes = new Changes(connection.ended);
    this.#file = new StateFile(pkiDir, "cluster-keys");
    this.#warn = throttled(connection.log, "error");
  }

  get trouble(): string | undefined {
    return this.#unwritten.size > 0 ? `${this.#unwritten.size} keys could not be written to pki_dir` : undefined;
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
    const { state, keys } = this;
    const { ended } = this.connection;
    const mark = this.#readMark();
    const setAside: string[] = [];
    const waiting = new Set([...keys.allIds(), ...state.keys.keys()]);
    const settle = (id: string): void => {
      if (waiting.delete(id) && this.#settleBase(id, mark)) setAside.push(id);
      this.#bringUpToDate(id);
    };
    const noteTouch = (id: string): void => {
      if (!waiting.has(id)) this.#noteTouch(id);
    };
    state.on("key", ({ id }) => settle(id));
    keys.on("touched", noteTouch);
    ended.addEventListener("abort", () => keys.off("touched", noteTouch), { once: true });
    await inTimeSlices(each(waiting, settle), ended);
    if (setAside.length > 0) {
      const facts = { count: setAside.length, ids: setAside.slice(0, 20), folder: join(this.pkiDir, SET_ASIDE_FOLDER) };
      this.connection.log.warn(facts, "set aside keys that were accepted here and are not accepted in the cluster");
    }
    void this.#sendAll();
    void this.#keepUp();
    await this.changes.until(() => this.allSent);
  }

  saveMark(): void {
    const { cursor, place } = this.state.stream;
    if (cursor === this.#savedCursor || !this.allSent || this.trouble) return;
    this.#guarded(() => this.#file.write({ streamId: place.id, cursor, savedAt: Date.now() }));
    this.#savedCursor = cursor;
  }

  /** `undefined` for a newcomer, whose keys count for nothing once the cluster has any. */
  #readMark(): Mark | undefined {
    const streamId = this.state.stream.place.id;
    const found = this.#file.read();
    if (typeof found !== "string" && found.streamId === streamId) return found;
    if ([...this.state.keys.values()].some(({ record, revoked }) => revoked || acceptedPem(record))) return undefined;
    // Saved first, so that a start that is cut short goes on bringing the keys.
    const mark = { streamId, cursor: 0, savedAt: 0 };
    this.#file.write(mark);
    this.founded = true;
    return mark;
  }

  /** Decides which side has news about an id after an absence. True if an accepted key is set aside. */
  #settleBase(id: string, mark: Mark | undefined): boolean {
    const here = readRecord(this.keys, id);
    const entry = this.state.keys.get(id);
    const shared = entry?.record ?? NOTHING;
    if (mark?.cursor === 0 && !entry?.revoked) return false;
    const pem = acceptedPem(here);
    const clusterIsNewer = !mark || (entry !== undefined && entry.seq > mark.cursor);
    // A copy from a backup, or from another member's disk, must not undo a deletion.
    const isStale = pem !== undefined && (entry ? entry.revoked?.pem === pem : !this.#addedSince(id, mark));
    this.#base.set(id, clusterIsNewer || isStale ? here : shared);
    if (pem === undefined || sameKey(here.key, shared.key) || (mark && (entry || !isStale))) return false;
    mkdirSync(join(this.pkiDir, SET_ASIDE_FOLDER), { recursive: true });
    writeAtomic(join(this.pkiDir, SET_ASIDE_FOLDER, id), pem);
    return true;
  }

  #addedSince(id: string, mark: Mark | undefined): boolean {
    return mark !== undefined && statSync(this.keys.folders.path("accepted", id)).ctimeMs >= mark.savedAt;
  }

  #bringUpToDate(id: string): void {
    const shared = this.state.keys.get(id)?.record ?? NOTHING;
    const written = this.#guarded(() => {
      const here = readRecord(this.keys, id);
      const merged = merge(this.#base.get(id) ?? NOTHING, here, shared);
      writeRecord(this.keys, id, here, merged);
      this.#base.set(id, shared);
      if (sameRecord(merged, shared)) this.#unsent.delete(id);
      else this.#unsent.add(id);
    });
    if (written) this.#unwritten.delete(id);
    else this.#unwritten.add(id);
    this.changes.notify();
  }

  #noteTouch(id: string): void {
    this.#guarded(() => {
      if (!sameRecord(readRecord(this.keys, id), this.#base.get(id) ?? NOTHING)) this.#unsent.add(id);
    });
    this.changes.notify();
  }

  async #sendAll(): Promise<void> {
    while ((await this.changes.until(() => !this.allSent)) && !this.connection.ended.aborted) {
      const [id] = this.#unsent;
      if (id !== undefined) await this.state.write((seq) => this.#news(id, seq));
    }
  }

  #news(id: string, seq: number): KeyEntry | undefined {
    this.#bringUpToDate(id);
    let record: KeyRecord = NOTHING;
    const isRead = this.#guarded(() => {
      record = readRecord(this.keys, id);
    });
    if (!isRead) this.#unwritten.add(id);
    if (this.#unwritten.has(id)) this.#unsent.delete(id);
    if (!this.#unsent.has(id)) return undefined;
    const before = this.state.keys.get(id);
    const pem = acceptedPem(before?.record ?? NOTHING);
    const revoked = pem !== undefined && pem !== acceptedPem(record) ? { pem, seq } : before?.revoked;
    return { kind: "key", id, record, revoked };
  }

  async #keepUp(): Promise<void> {
    while (!this.connection.ended.aborted) {
      for (const id of this.#unwritten) this.#bringUpToDate(id);
      this.saveMark();
      await this.changes.pause(UPKEEP_MS);
    }
  }

  #guarded(work: () => void): boolean {
    try {
      work();
      return true;
    } catch (error) {
      this.#warn("disk", { err: error }, "could not keep the key folders in step with the cluster");
      return false;
    }
  }
}

function* each(ids: Iterable<string>, visit: (id: string) => void): Generator<void> {
  for (const id of ids) yield visit(id);
}
