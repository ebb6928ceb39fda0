import { EventEmitter } from "node:events";
import { setImmediate as yieldToLoop } from "node:timers/promises";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { BrineError, errorCode } from "../util/errors.js";
import { AcceptedKey } from "./accepted-key.js";
import { Flusher } from "./flusher.js";
import { FolderGuard } from "./folder-guard.js";
import { unreadableFolder } from "./folder-identity.js";
import { DECIDED_STATES, isKeyFileName, KEY_STATES, KeyFolders, type KeyState } from "./folders.js";
import { cleanPem } from "./pem.js";

/** The order in which Salt decides, for an id that is in more than one folder. */
const DECIDING_STATES = ["rejected", "accepted", "pending"] as const;
const FILES_PER_TURN = 100;
const REVIEW_MS = 500;
/** A folder that moves to another disk loses its files first, and is gone itself within this of the last. */
const SETTLE_MS = 500;

export type { AcceptedKey };

export interface StoredKey {
  readonly state: (typeof DECIDING_STATES)[number];
  readonly pem: string;
}

interface KeyEvents {
  /** An accepted key no longer lets its minion in. */
  revoked: [key: AcceptedKey];
  /** Somebody deleted or rejected the accepted key of this id, and its folder is sound. */
  removed: [id: string];
  /** The files of this id may have changed. */
  touched: [id: string];
  /** A key folder has been replaced. What the new one holds or lacks is nobody's decision. */
  replaced: [];
  /** The folders have been read for the first time. */
  loaded: [];
}

/**
 * The minion keys of a running master. The folders are the truth, since `salt-key` changes them unasked. While they
 * cannot be trusted, the keys stay as they were last read.
 */
export class MinionKeys extends EventEmitter<KeyEvents> {
  readonly folders: KeyFolders;
  readonly guard: FolderGuard;
  /** False after a start on folders that cannot be trusted, when no key is known. */
  loaded = false;
  /** When a key in any state was last seen to be deleted or rejected, by `performance.now()`. */
  lastRemovalAt = Number.NEGATIVE_INFINITY;
  readonly #keys = new Map<string, AcceptedKey>();
  readonly #ids: Record<KeyState, Set<string>> = {
    accepted: new Set(),
    pending: new Set(),
    rejected: new Set(),
    denied: new Set(),
  };
  /** Keys whose files have just gone, which may be the start of their folder's going. */
  readonly #vanished = new Map<string, StoredKey | undefined>();
  /** The error code for each id whose files cannot be read. */
  readonly #unreadable = new Map<string, string | undefined>();
  readonly #flusher: Flusher;
  readonly #log: Logger;
  readonly #warn: ThrottledLog;
  #trouble: BrineError | undefined;
  #timers: NodeJS.Timeout[] = [];
  #settling: NodeJS.Timeout | undefined;
  #scan: Promise<void> | undefined;

  constructor({ pki_dir, cachedir }: { pki_dir: string; cachedir: string }, log: Logger) {
    super();
    this.folders = new KeyFolders(pki_dir);
    this.guard = new FolderGuard(cachedir, this.folders, {
      known: (state) => this.#ids[state],
      matches: (state, id) => state !== "accepted" || this.#read(state, id)?.pem === this.#keys.get(id)?.pem,
      notified: (id) => this.#tryTouch(id),
    });
    this.#log = log;
    this.#warn = throttled(log, "error");
    this.#flusher = new Flusher((err) => this.#warn("flush", { err }, "could not flush a change of the minion keys"));
  }

  start(rescanSeconds: number): void {
    const upkeep = (): void => {
      this.review();
      const [unreadable] = this.#unreadable.keys();
      if (unreadable !== undefined && this.#tryTouch(unreadable)) void this.#rescan();
      this.#record();
    };
    upkeep();
    // Notifications can be lost, and network file systems send none.
    const rescanMs = Math.max(1, rescanSeconds) * 1000;
    this.#timers = [setInterval(upkeep, REVIEW_MS), setInterval(() => void this.#rescan(), rescanMs)];
  }

  stop(): void {
    for (const timer of this.#timers.splice(0)) clearInterval(timer);
    clearTimeout(this.#settling);
    this.guard.stop();
    this.#record();
  }

  get acceptedIds(): ReadonlySet<string> {
    return this.#ids.accepted;
  }

  get pendingIds(): ReadonlySet<string> {
    return this.#ids.pending;
  }

  get rejectedIds(): ReadonlySet<string> {
    return this.#ids.rejected;
  }

  /** Why the folders cannot be trusted, if they cannot. It names no minion. */
  get trouble(): BrineError | undefined {
    return this.#trouble;
  }

  /** How many ids have a file that cannot be read, and one of the errors. */
  get unreadable(): { count: number; code: string | undefined } {
    const [code] = this.#unreadable.values();
    return { count: this.#unreadable.size, code };
  }

  /** Resolves when the accepted and rejected keys, as they are known now, would survive a power cut. */
  get flushed(): Promise<void> {
    return this.#flusher.done;
  }

  accepted(id: string): AcceptedKey | undefined {
    return this.#keys.get(id);
  }

  /** A file of this id has gone too lately to be sure that somebody deleted it. */
  isVanishing(id: string): boolean {
    return this.#vanished.has(id);
  }

  /** Reads an id's state from disk, and acts on any change. Throws if the disk cannot tell. */
  lookUp(id: string): StoredKey | undefined {
    if (!isKeyFileName(id)) return undefined;
    if (this.#trouble) throw this.#trouble;
    const stored = this.#readStored(id);
    const before = this.#known(id);
    if (stored?.state === "accepted" && stored.pem === this.#keys.get(id)?.pem) return stored;
    this.#verify();
    if (!before && !stored) return undefined;
    const vanished = this.#vanished.get(id);
    const changed = before?.state !== stored?.state || stored?.state === "accepted";
    if (!stored) this.#noteVanished(id, before);
    else if (changed) this.#vanished.delete(id);
    this.#remember(id, stored);
    if (!changed) return stored;
    if (stored?.state === "rejected") this.lastRemovalAt = performance.now();
    const hadAccess = (before ?? vanished)?.state === "accepted";
    const isSameKey = stored?.state === "accepted" && (before !== undefined || vanished?.pem === stored.pem);
    if (stored && hadAccess && !isSameKey) this.emit("removed", id);
    // A pending key that a power cut takes is sent again.
    if (hadAccess || stored?.state !== "pending") {
      const folders = DECIDING_STATES.map((state) => this.folders.folder(state));
      this.#flusher.add(stored ? [this.folders.path(stored.state, id), ...folders] : folders);
    }
    return stored;
  }

  /** The same for the key that was last denied under this id. */
  lookUpDenied(id: string): string | undefined {
    const pem = this.folders.read("denied", id);
    if (pem !== undefined) this.#ids.denied.add(id);
    else if (this.#ids.denied.has(id)) {
      this.#verify();
      this.#ids.denied.delete(id);
      this.#noteVanished(id, this.#vanished.get(id));
    }
    return pem;
  }

  /** Throws unless what was just read from the folders can be trusted. */
  #verify(): void {
    if (this.#trouble) throw this.#trouble;
    try {
      this.guard.verify();
    } catch (error) {
      this.#distrust(error);
      throw error;
    }
  }

  /** Puts a key in one state. The denied folder keeps a copy beside whatever state the id has. */
  store(id: string, state: KeyState, pem: string): void {
    this.#verify();
    this.folders.write(state, id, pem);
    if (state !== "denied") for (const other of DECIDING_STATES) if (other !== state) this.folders.remove(other, id);
    this.#touch(id);
  }

  /** Removes the files of an id in these states. */
  remove(id: string, states: readonly KeyState[]): void {
    this.#verify();
    for (const state of states) this.folders.remove(state, id);
    this.#touch(id);
    this.#settle(id);
  }

  /** Removes every key of an id, and returns once that is on disk. */
  delete(id: string): void {
    this.remove(id, KEY_STATES);
    this.folders.flush();
  }

  /** For a command that has changed the keys of these ids on purpose. Throws if the disk cannot tell. */
  confirm(ids: readonly string[]): void {
    this.review(ids);
    for (const id of ids) {
      this.#touch(id);
      this.#settle(id);
    }
    this.lastRemovalAt = Number.NEGATIVE_INFINITY;
    this.#record();
  }

  /** Every id that has a file now or had one when last seen. */
  allIds(): Set<string> {
    return new Set(KEY_STATES.flatMap((state) => [...this.#list(state), ...this.#ids[state]]));
  }

  /** Looks at the folders themselves, and catches up on accepted and rejected keys that came or went unnoticed. */
  review(changedIds: readonly string[] = []): void {
    const troubleBefore = this.#trouble;
    try {
      const { modified, replaced } = this.guard.inspect(changedIds);
      if (replaced.length > 0) this.emit("replaced");
      if (!this.loaded || replaced.some((state) => DECIDED_STATES.includes(state))) this.#load();
      else if (replaced.length > 0) this.#reloadUndecided(replaced);
      const differing = (troubleBefore ? DECIDED_STATES : modified).flatMap((state) => this.#differing(state));
      this.#trouble = undefined;
      for (const id of differing) this.#tryTouch(id);
    } catch (error) {
      this.#distrust(error);
    }
    if (!troubleBefore || this.#trouble) return;
    this.#log.warn("the key folders can be read again");
    this.#settleSoon();
    void this.#rescan();
  }

  #differing(state: KeyState): string[] {
    const [listed, known] = [new Set(this.#list(state)), this.#ids[state]];
    return [...[...listed].filter((id) => !known.has(id)), ...[...known].filter((id) => !listed.has(id))];
  }

  /** Takes the folders as they are, without reading a deletion into what they lack. */
  #load(): void {
    this.#watch();
    for (const id of this.allIds()) {
      try {
        this.#remember(id, this.#readStored(id));
      } catch (error) {
        this.#noteUnreadable(id, error);
      }
    }
    // Its minion is then named as silent, where it would otherwise be left out of every job.
    if (this.#unreadable.size > 0) {
      for (const id of this.#list("accepted")) if (this.#unreadable.has(id)) this.#ids.accepted.add(id);
    }
    this.#ids.denied = new Set(this.#list("denied"));
    this.#vanished.clear();
    if (this.loaded) return;
    this.loaded = true;
    this.emit("loaded");
  }

  #reloadUndecided(states: KeyState[]): void {
    this.#watch();
    for (const state of states) this.#ids[state].clear();
    void this.#rescan();
  }

  /** Reads every key again, a few at a time. */
  #rescan(): Promise<void> {
    this.#scan ??= this.#readAll()
      .catch((error) => this.#distrust(error))
      .finally(() => {
        this.#scan = undefined;
      });
    return this.#scan;
  }

  async #readAll(): Promise<void> {
    if (this.#trouble) return;
    this.#watch();
    let count = 0;
    for (const id of new Set([...this.allIds(), ...this.#unreadable.keys()])) {
      if (++count % FILES_PER_TURN === 0) await yieldToLoop();
      if (this.#timers.length === 0) return;
      this.#tryTouch(id);
    }
  }

  #touch(id: string): void {
    this.lookUp(id);
    this.lookUpDenied(id);
    this.#unreadable.delete(id);
    this.emit("touched", id);
  }

  /** A key that cannot be read keeps the state it had: running out of descriptors must not delete a fleet. */
  #tryTouch(id: string): boolean {
    try {
      this.#touch(id);
      return true;
    } catch (error) {
      if (!this.#trouble) this.#noteUnreadable(id, error);
      return false;
    }
  }

  #noteUnreadable(id: string, error: unknown): void {
    this.#unreadable.set(id, errorCode(error));
    this.#warn("read", { err: error }, "could not read the minion keys");
  }

  #noteVanished(id: string, before: StoredKey | undefined): void {
    this.#vanished.set(id, before);
    this.lastRemovalAt = performance.now();
    this.#settleSoon();
  }

  #settleSoon(): void {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      this.review();
      if (this.#trouble) return;
      for (const vanished of [...this.#vanished.keys()]) this.#settle(vanished);
    }, SETTLE_MS);
  }

  #settle(id: string): void {
    const before = this.#vanished.get(id);
    if (!this.#vanished.delete(id)) return;
    if (before?.state === "accepted") this.emit("removed", id);
    this.emit("touched", id);
  }

  #distrust(error: unknown): void {
    const trouble = error instanceof BrineError ? error : unreadableFolder(this.folders.pkiDir, error);
    const { code, remedy, message } = trouble;
    if (message !== this.#trouble?.message) this.#log.error({ code, remedy }, message);
    this.#trouble = trouble;
    const listed = this.guard.listIfSound("accepted");
    for (const [id, before] of this.#vanished) {
      if (listed && before?.state === "accepted") continue;
      if (before && before.state !== "pending") this.#remember(id, before);
      this.#vanished.delete(id);
    }
    // Another folder's fault must not keep a deleted minion in.
    for (const id of listed ? this.#ids.accepted : []) {
      if (listed?.has(id)) continue;
      this.#noteVanished(id, this.#known(id));
      this.#remember(id, undefined);
    }
  }

  /** Only an accepted key's text is kept. */
  #known(id: string): StoredKey | undefined {
    const state = DECIDING_STATES.find((each) => this.#ids[each].has(id));
    return state && { state, pem: this.#keys.get(id)?.pem ?? "" };
  }

  #remember(id: string, stored: StoredKey | undefined): void {
    for (const state of DECIDING_STATES) {
      if (stored?.state === state) this.#ids[state].add(id);
      else this.#ids[state].delete(id);
    }
    const before = this.#keys.get(id);
    const pem = stored?.state === "accepted" ? stored.pem : undefined;
    if (before?.pem === pem) return;
    if (pem === undefined) this.#keys.delete(id);
    else this.#keys.set(id, new AcceptedKey(id, pem));
    if (before) this.emit("revoked", before);
  }

  #readStored(id: string): StoredKey | undefined {
    let stored: StoredKey | undefined;
    for (const state of DECIDING_STATES) stored ??= this.#read(state, id);
    return stored;
  }

  #read(state: StoredKey["state"], id: string): StoredKey | undefined {
    const pem = this.folders.read(state, id);
    return pem === undefined ? undefined : { state, pem: cleanPem(pem) };
  }

  #list(state: KeyState): string[] {
    try {
      return this.folders.list(state);
    } catch (error) {
      throw unreadableFolder(this.folders.folder(state), error);
    }
  }

  #watch(): void {
    try {
      this.guard.watch();
    } catch (error) {
      this.#warn("watch", { err: error }, "could not watch the key folders, so changes are noticed later");
    }
  }

  #record(): void {
    try {
      if (!this.#trouble && this.#vanished.size === 0) this.guard.record();
    } catch (error) {
      this.#warn("record", { err: error }, "could not record which folders hold the keys");
    }
  }
}
