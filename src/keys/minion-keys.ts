import { EventEmitter } from "node:events";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { BrineError, errorCode } from "../util/errors.js";
import { TimeSlice } from "../util/time-slices.js";
import type { AcceptedKey } from "./accepted-key.js";
import { Flusher } from "./flusher.js";
import { FolderGuard } from "./folder-guard.js";
import { unreadableFolder } from "./folder-identity.js";
import { DECIDED_STATES, isKeyFileName, KEY_STATES, KeyFolders, type KeyState } from "./folders.js";
import { EXCLUSIVE_STATES, KeyIndex, readKey, type StoredKey } from "./key-index.js";
import { KeyStamps } from "./key-stamps.js";

const REVIEW_MS = 500;
/** A move to another disk deletes the files before their folder, so a deletion counts only after this long. */
const SETTLE_MS = 500;

export type { AcceptedKey };

export interface KeyChange {
  id: string;
  action: KeyState | "deleted";
  /** On whose request the master made it. Undefined for a change that it found in the folders. */
  source: string | undefined;
}

interface KeyEvents {
  changed: [change: KeyChange];
  /** An accepted key no longer lets its minion in. */
  revoked: [key: AcceptedKey];
  /** Somebody deleted or rejected the accepted key of this id, and its folder is sound. */
  removed: [id: string];
  /** The files of this id may have changed. */
  touched: [id: string];
  /** A key folder has been replaced. A key that the new one lacks was not deleted on purpose. */
  replaced: [];
  /** The folders have been read for the first time. */
  loaded: [];
}

/**
 * The minion keys of a running master. The folders are the source of truth, since `salt-key` changes them directly.
 * While they cannot be trusted, the keys stay as they were last read.
 */
export class MinionKeys extends EventEmitter<KeyEvents> {
  readonly folders: KeyFolders;
  readonly guard: FolderGuard;
  readonly flusher: Flusher;
  /** False after a start on folders that cannot be trusted, when no key is known. */
  loaded = false;
  /** When a key in any state was last seen to be deleted or rejected, by `performance.now()`. */
  lastRemovalAt = Number.NEGATIVE_INFINITY;
  /** Why the folders cannot be trusted, if they cannot. It names no minion. */
  fault: BrineError | undefined;
  readonly #index = new KeyIndex();
  readonly acceptedIds: ReadonlySet<string> = this.#index.ids.accepted;
  readonly pendingIds: ReadonlySet<string> = this.#index.ids.pending;
  readonly rejectedIds: ReadonlySet<string> = this.#index.ids.rejected;
  /** Keys whose files went less than `SETTLE_MS` ago, with what they were before. */
  readonly #vanished = new Map<string, StoredKey | undefined>();
  /** When the file of an accepted key was first found empty, by `performance.now()`. */
  readonly #emptiedAt = new Map<string, number>();
  /** The error code for each id whose files cannot be read. */
  readonly unreadable = new Map<string, string | undefined>();
  readonly #stamps: KeyStamps;
  readonly #log: Logger;
  readonly #warn: ThrottledLog;
  #timers: NodeJS.Timeout[] = [];
  #settling: NodeJS.Timeout | undefined;
  #scan: Promise<void> | undefined;
  /** Set while `store` or `remove` runs. */
  #source: string | undefined;

  constructor({ pki_dir, cachedir }: { pki_dir: string; cachedir: string }, log: Logger) {
    super();
    this.folders = new KeyFolders(pki_dir);
    this.#stamps = new KeyStamps(this.folders);
    this.guard = new FolderGuard({
      cachedir,
      log,
      folders: this.folders,
      index: this.#index,
      onNotified: (id) => this.#tryTouch(id),
    });
    this.#log = log;
    this.#warn = throttled(log, "error");
    this.flusher = new Flusher((err) => this.#warn("flush", { err }, "could not flush a change of the minion keys"));
  }

  start(rescanSeconds: number): void {
    const upkeep = (): void => {
      this.review();
      for (const id of [...this.#emptiedAt.keys()]) this.#tryTouch(id);
      const [unreadable] = this.unreadable.keys();
      if (unreadable !== undefined && this.#tryTouch(unreadable)) void this.#rescan();
      this.#record();
    };
    upkeep();
    // Notifications can be lost, and network file systems send none.
    const rescanMs = Math.max(1, rescanSeconds) * 1000;
    this.#timers = [setInterval(upkeep, REVIEW_MS), setInterval(() => void this.#scanForChanges(), rescanMs)];
  }

  stop(): void {
    for (const timer of this.#timers.splice(0)) clearInterval(timer);
    clearTimeout(this.#settling);
    this.guard.stop();
    this.#record();
  }

  accepted(id: string): AcceptedKey | undefined {
    return this.#index.accepted.get(id);
  }

  /** A file of this id went too recently to tell a deletion from a move of its folder. */
  isVanishing(id: string): boolean {
    return this.#vanished.has(id);
  }

  /** Reads an id's state from disk, and acts on any change. Throws if the disk cannot tell. */
  lookUp(id: string): StoredKey | undefined {
    if (!isKeyFileName(id)) return undefined;
    if (this.fault) throw this.fault;
    const stored = readKey(this.folders, id);
    const before = this.#index.get(id);
    if (this.#isBeingRewritten(id, stored, before)) return before;
    if (stored?.state === "accepted" && stored.pem === this.#index.accepted.get(id)?.pem) return stored;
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
    const isBack = !before && vanished?.state === stored?.state && (stored?.state !== "accepted" || isSameKey);
    if (stored && !isBack) this.#emitChange(id, stored.state);
    // A pending key needs no flush: its minion sends it again.
    if (hadAccess || stored?.state !== "pending") {
      const folders = EXCLUSIVE_STATES.map((state) => this.folders.folder(state));
      this.flusher.add(stored ? [this.folders.path(stored.state, id), ...folders] : folders);
    }
    return stored;
  }

  /** `cp` empties a file before it fills it, which must not end the jobs that wait for an unchanged key. */
  #isBeingRewritten(id: string, stored: StoredKey | undefined, before: StoredKey | undefined): boolean {
    if (stored?.state !== "accepted" || stored.pem !== "" || !before?.pem) {
      this.#emptiedAt.delete(id);
      return false;
    }
    const since = this.#emptiedAt.get(id) ?? performance.now();
    this.#emptiedAt.set(id, since);
    return performance.now() - since < SETTLE_MS;
  }

  /** Like `lookUp`, for the key that was last denied under this id. */
  lookUpDenied(id: string): string | undefined {
    const pem = this.folders.read("denied", id);
    if (pem !== undefined) this.#index.ids.denied.add(id);
    else if (this.#index.ids.denied.has(id)) {
      this.#verify();
      this.#index.ids.denied.delete(id);
      this.#noteVanished(id, this.#vanished.get(id));
    }
    return pem;
  }

  /** Throws unless what was just read from the folders can be trusted. */
  #verify(): void {
    if (this.fault) throw this.fault;
    try {
      this.guard.verify();
    } catch (error) {
      this.#distrust(error);
      throw error;
    }
  }

  /** Puts a key in one state. The denied folder keeps a copy beside whatever state the id has. */
  store(id: string, state: KeyState, pem: string, source: string): void {
    this.#verify();
    this.folders.write(state, id, pem);
    if (state !== "denied") for (const other of EXCLUSIVE_STATES) if (other !== state) this.folders.remove(other, id);
    this.#onBehalfOf(source, () => {
      this.#touch(id);
      if (state === "denied") this.#emitChange(id, state);
    });
  }

  /** Removes the files of an id in these states. */
  remove(id: string, states: readonly KeyState[], source: string): void {
    this.#verify();
    for (const state of states) this.folders.remove(state, id);
    this.#onBehalfOf(source, () => {
      this.#touch(id);
      this.#settle(id);
    });
  }

  #onBehalfOf(source: string, noteChange: () => void): void {
    this.#source = source;
    try {
      noteChange();
    } finally {
      this.#source = undefined;
    }
  }

  #emitChange(id: string, action: KeyChange["action"]): void {
    this.emit("changed", { id, action, source: this.#source });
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
    return this.#idsIn(KEY_STATES);
  }

  #idsIn(states: readonly KeyState[]): Set<string> {
    return new Set(states.flatMap((state) => [...this.guard.list(state), ...this.#index.ids[state]]));
  }

  /** Inspects the folders themselves, and catches up on accepted and rejected keys that came or went unnoticed. */
  review(changedIds: readonly string[] = []): void {
    const faultBefore = this.fault;
    try {
      const { modified, replaced } = this.guard.inspect(changedIds);
      if (replaced.length > 0) this.emit("replaced");
      if (replaced.length > 0 || !this.loaded) this.guard.watch();
      if (!this.loaded || replaced.some((state) => DECIDED_STATES.includes(state))) this.#load();
      else for (const state of replaced) this.#index.ids[state].clear();
      const differing = (faultBefore ? DECIDED_STATES : modified).flatMap((state) => this.guard.differing(state));
      this.fault = undefined;
      for (const id of differing) this.#tryTouch(id);
      if (replaced.length > 0) void this.#rescan();
    } catch (error) {
      this.#distrust(error);
    }
    if (!faultBefore || this.fault) return;
    this.#log.warn("the key folders can be read again");
    this.#settleSoon();
    void this.#rescan();
  }

  /** Adopts the folders as they are. A key that they lack does not count as deleted. */
  #load(): void {
    for (const id of this.allIds()) {
      try {
        this.#remember(id, readKey(this.folders, id));
      } catch (error) {
        this.#noteUnreadable(id, error);
      }
    }
    // A minion whose key is unreadable stays a target, so that jobs report it as silent and do not skip it.
    for (const id of this.guard.list("accepted")) if (this.unreadable.has(id)) this.#index.ids.accepted.add(id);
    this.#index.ids.denied = new Set(this.guard.list("denied"));
    this.#vanished.clear();
    if (this.loaded) return;
    this.loaded = true;
    this.emit("loaded");
  }

  /** Reads every key again. */
  #rescan(): Promise<void> {
    this.#stamps.clear();
    return this.#scanForChanges();
  }

  /** Goes through the keys a few at a time. */
  #scanForChanges(): Promise<void> {
    this.#scan ??= this.#readChanged()
      .catch((error) => this.#distrust(error))
      .finally(() => {
        this.#scan = undefined;
      });
    return this.#scan;
  }

  async #readChanged(): Promise<void> {
    if (this.fault) return;
    this.guard.watch();
    const slice = new TimeSlice();
    const others = this.#idsIn(KEY_STATES.filter((state) => state !== "accepted"));
    for (const id of new Set([...this.#idsIn(["accepted"]), ...others, ...this.unreadable.keys()])) {
      if (slice.isOver) await slice.next();
      if (this.#timers.length === 0) return;
      const key = others.has(id) || this.unreadable.has(id) ? undefined : this.accepted(id);
      if (!key || !this.#stamps.isUnchanged(key)) this.#tryTouch(id);
    }
  }

  #touch(id: string): void {
    this.lookUp(id);
    this.lookUpDenied(id);
    this.unreadable.delete(id);
    this.emit("touched", id);
  }

  /** A key that cannot be read keeps the state it had: running out of descriptors must not delete a fleet. */
  #tryTouch(id: string): boolean {
    try {
      this.#touch(id);
      return true;
    } catch (error) {
      if (!this.fault) this.#noteUnreadable(id, error);
      return false;
    }
  }

  #noteUnreadable(id: string, error: unknown): void {
    this.unreadable.set(id, errorCode(error));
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
      if (this.fault) return;
      for (const vanished of [...this.#vanished.keys()]) this.#settle(vanished);
    }, SETTLE_MS);
  }

  #settle(id: string): void {
    const before = this.#vanished.get(id);
    if (!this.#vanished.delete(id)) return;
    if (before?.state === "accepted") this.emit("removed", id);
    this.#emitChange(id, "deleted");
    this.emit("touched", id);
  }

  #distrust(error: unknown): void {
    const fault = error instanceof BrineError ? error : unreadableFolder(this.folders.pkiDir, error);
    const { code, remedy, message } = fault;
    if (message !== this.fault?.message) this.#log.error({ code, remedy }, message);
    this.fault = fault;
    const listed = this.guard.listIfSound("accepted");
    for (const [id, before] of this.#vanished) {
      if (listed && before?.state === "accepted") continue;
      if (before && before.state !== "pending") this.#remember(id, before);
      this.#vanished.delete(id);
    }
    // A deleted key loses its access even while the other folder is at fault.
    for (const id of listed ? this.acceptedIds : []) {
      if (listed?.has(id)) continue;
      this.#noteVanished(id, this.#index.get(id));
      this.#remember(id, undefined);
    }
  }

  #remember(id: string, stored: StoredKey | undefined): void {
    const revoked = this.#index.set(id, stored);
    if (revoked) this.emit("revoked", revoked);
  }

  #record(): void {
    if (!this.fault && this.#vanished.size === 0) this.guard.record();
  }
}
