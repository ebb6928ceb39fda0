import { createHash, type KeyObject } from "node:crypto";
import { EventEmitter } from "node:events";
import { type FSWatcher, statSync, watch } from "node:fs";
import { setImmediate as yieldToLoop } from "node:timers/promises";
import { type Logger, type ThrottledLog, throttled } from "../log.js";
import { sameSecret } from "../wire/crypticle.js";
import { verifyToken } from "../wire/signatures.js";
import { isKeyFileName, KEY_STATES, KeyFolders, type KeyState } from "./folders.js";
import { cleanPem, parsePublicKey } from "./pem.js";

/** The order in which Salt decides, for an id that is in more than one folder. */
const DECIDING_STATES = ["rejected", "accepted", "pending"] as const;
const FILES_PER_TURN = 100;

/** One accepted key. A replaced key is a new object, so nothing learnt about the old one carries over. */
export class AcceptedKey {
  private parsed: KeyObject | undefined;
  private knownToken: Uint8Array | undefined;

  constructor(
    readonly id: string,
    readonly pem: string,
  ) {}

  /** `undefined` if the file is damaged. */
  get publicKey(): KeyObject | undefined {
    this.parsed ??= parsePublicKey(this.pem);
    return this.parsed;
  }

  get digest(): string {
    return createHash("sha256").update(this.pem).digest("base64url");
  }

  /** Whether `tok` was signed with this key. It changes only with ML-DSA, and there only with the process. */
  signed(token: Buffer): boolean {
    if (this.knownToken && sameSecret(this.knownToken, token)) return true;
    if (!this.publicKey || !verifyToken(this.publicKey, token)) return false;
    // Not `Buffer.from`, whose result would keep a slab of 8 KiB alive for each minion.
    this.knownToken = new Uint8Array(token);
    return true;
  }
}

export interface StoredKey {
  readonly state: (typeof DECIDING_STATES)[number];
  readonly pem: string;
}

interface KeyEvents {
  /** An accepted key was deleted, rejected or replaced. */
  revoked: [key: AcceptedKey];
  /** The files of this id may have changed. */
  touched: [id: string];
}

/** The minion keys of a running master. The folders are the truth, since `salt-key` changes them unasked. */
export class MinionKeys extends EventEmitter<KeyEvents> {
  readonly folders: KeyFolders;
  private readonly keys = new Map<string, AcceptedKey>();
  private readonly ids = new Set<string>();
  private readonly others = { pending: new Set<string>(), rejected: new Set<string>() };
  private readonly watchers = new Map<KeyState, { inode: number; watcher: FSWatcher }>();
  private readonly warn: ThrottledLog;
  private timer: NodeJS.Timeout | undefined;
  private scan: Promise<void> | undefined;

  constructor(pkiDir: string, log: Logger) {
    super();
    this.folders = new KeyFolders(pkiDir);
    this.warn = throttled(log, "error");
  }

  start(rescanSeconds: number): void {
    this.folders.create();
    this.watchFolders();
    for (const state of ["pending", "rejected"] as const) this.others[state] = new Set(this.folders.list(state));
    for (const id of this.folders.list("accepted")) {
      if (!this.others.rejected.has(id)) this.guarded(() => this.remember(id, this.read("accepted", id)));
    }
    // Notifications can be lost, and network file systems send none.
    this.timer = setInterval(() => void this.rescan(), Math.max(1, rescanSeconds) * 1000);
  }

  stop(): void {
    clearInterval(this.timer);
    this.timer = undefined;
    for (const { watcher } of this.watchers.values()) watcher.close();
  }

  get acceptedIds(): ReadonlySet<string> {
    return this.ids;
  }

  get pendingIds(): ReadonlySet<string> {
    return this.others.pending;
  }

  get rejectedIds(): ReadonlySet<string> {
    return this.others.rejected;
  }

  accepted(id: string): AcceptedKey | undefined {
    return this.keys.get(id);
  }

  /** Reads an id's state from disk, and acts on any change. Throws if the disk cannot tell. */
  lookUp(id: string): StoredKey | undefined {
    if (!isKeyFileName(id)) return undefined;
    let stored: StoredKey | undefined;
    for (const state of DECIDING_STATES) stored ??= this.read(state, id);
    this.remember(id, stored);
    return stored;
  }

  /** Puts a key in one state. The denied folder keeps a copy beside whatever state the id has. */
  store(id: string, state: KeyState, pem: string): void {
    this.folders.write(state, id, pem);
    if (state !== "denied") for (const other of DECIDING_STATES) if (other !== state) this.folders.remove(other, id);
    this.touch(id);
  }

  delete(id: string): void {
    for (const state of KEY_STATES) this.folders.remove(state, id);
    this.touch(id);
  }

  /** Every id that has a file now or had one when last seen. */
  allIds(): Set<string> {
    const onDisk = KEY_STATES.flatMap((state) => this.folders.list(state));
    return new Set([...onDisk, ...this.ids, ...this.others.pending, ...this.others.rejected]);
  }

  /** Reads every key again, a few at a time. */
  rescan(): Promise<void> {
    this.scan ??= this.readAll().finally(() => {
      this.scan = undefined;
    });
    return this.scan;
  }

  private async readAll(): Promise<void> {
    this.watchFolders();
    let count = 0;
    for (const id of this.guarded(() => this.allIds()) ?? []) {
      if (++count % FILES_PER_TURN === 0) await yieldToLoop();
      if (!this.timer) return;
      this.guarded(() => this.touch(id));
    }
  }

  touch(id: string): void {
    this.lookUp(id);
    this.emit("touched", id);
  }

  private read(state: StoredKey["state"], id: string): StoredKey | undefined {
    const pem = this.folders.read(state, id);
    return pem === undefined ? undefined : { state, pem: cleanPem(pem) };
  }

  private remember(id: string, stored: StoredKey | undefined): void {
    for (const state of ["pending", "rejected"] as const) {
      if (stored?.state === state) this.others[state].add(id);
      else this.others[state].delete(id);
    }
    const before = this.keys.get(id);
    const pem = stored?.state === "accepted" ? stored.pem : undefined;
    if (before?.pem === pem) return;
    if (pem === undefined) {
      this.keys.delete(id);
      this.ids.delete(id);
    } else {
      this.keys.set(id, new AcceptedKey(id, pem));
      this.ids.add(id);
    }
    if (before) this.emit("revoked", before);
  }

  private watchFolders(): void {
    for (const state of KEY_STATES) this.guarded(() => this.watchFolder(state));
  }

  private watchFolder(state: KeyState): void {
    const folder = this.folders.folder(state);
    const inode = statSync(folder, { throwIfNoEntry: false })?.ino;
    const known = this.watchers.get(state);
    if (known?.inode === inode) return;
    known?.watcher.close();
    this.watchers.delete(state);
    if (inode === undefined) return;
    const watcher = watch(folder, (_change, name) => {
      if (name && isKeyFileName(name)) this.guarded(() => this.touch(name));
    });
    watcher.on("error", () => this.watchers.delete(state));
    this.watchers.set(state, { inode, watcher });
  }

  /** A key that cannot be read keeps the state it had: running out of descriptors must not delete a fleet. */
  private guarded<T>(read: () => T): T | undefined {
    try {
      return read();
    } catch (error) {
      this.warn("read", { err: error }, "could not read the minion keys");
      return undefined;
    }
  }
}
