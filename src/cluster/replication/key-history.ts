import { digestOfKey } from "../../keys/accepted-key.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import { type Attempt, attempting, type Logger } from "../../observability/log.js";
import type { StateFile } from "../../os/state-file.js";
import type { Clock } from "../../util/clock.js";
import { Condition } from "../../util/condition.js";
import type { SavedKeyMark } from "./key-mark.js";

const SAVE_MS = 1000;
const REVOKED_REMEMBERED = 10_000;

/** A key is named by its id and its digest, with a slash between them, which neither can hold. */
const nameOf = (id: string, digest: string): string => `${id}/${digest}`;

export interface SavedKeyHistory {
  /** The identity of the folders that held `accepted`. */
  folders: string;
  accepted: [id: string, digest: string][];
  unshared: string[];
  revoked: string[];
}

interface Parts {
  keys: Pick<MinionKeys, "fault" | "loaded" | "unreadable" | "acceptedIds" | "accepted" | "isVanishing" | "on">;
  keyDisk: {
    readonly identity: string;
    readonly flushed: Promise<unknown>;
    readonly mark: Pick<StateFile<SavedKeyMark>, "read">;
    readonly history: Pick<StateFile<SavedKeyHistory>, "read" | "write">;
  };
  clock: Clock;
  log: Logger;
}

/**
 * The keys that have lost their access, which must stay so even if NATS loses its record of that, or never had one. It
 * needs no session, and lists the accepted keys too, since a deletion on a stopped member leaves no other trace.
 */
export class KeyHistory {
  /** `undefined` until the file has been read. */
  #folders: string | undefined;
  #accepted = new Map<string, string>();
  /** Removed from these folders, and perhaps still accepted in the cluster. */
  #unshared = new Set<string>();
  #revoked = new Set<string>();
  #version = 0;
  #savedVersion = 0;
  readonly #attempt: Attempt;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#attempt = attempting(parts.log, "could not note which keys are accepted and deleted");
  }

  async run(closed: AbortSignal): Promise<void> {
    this.#parts.keys.on("touched", (id) => this.#attempt(() => this.open() && this.#see(id)));
    for (const time = new Condition(closed, this.#parts.clock); !closed.aborted; await time.pause(SAVE_MS)) {
      await this.save();
    }
  }

  /** Catches up with folders that it has not seen yet. False while they cannot be trusted. Throws if the disk fails. */
  open(): boolean {
    const { keys, keyDisk } = this.#parts;
    if (keys.fault || !keys.loaded) return false;
    const { identity } = keyDisk;
    if (identity === this.#folders) return true;
    if (this.#folders === undefined) this.#read();
    // What a copy lacks, nobody has deleted.
    if (identity !== this.#folders) this.#accepted.clear();
    this.#folders = identity;
    this.#version += 1;
    for (const id of new Set([...this.#accepted.keys(), ...keys.acceptedIds])) this.#see(id);
    return true;
  }

  /** Whether this key was removed here, and the cluster may not know. The id has just been read from the folders. */
  isRemovalUnshared(id: string, pem: string | undefined): boolean {
    if (pem === undefined || pem === this.#parts.keys.accepted(id)?.pem) return false;
    const digest = digestOfKey(pem);
    return this.#accepted.get(id) === digest || this.#unshared.has(nameOf(id, digest));
  }

  wasRevoked(id: string, pem: string | undefined): boolean {
    return pem !== undefined && (this.#revoked.has(nameOf(id, digestOfKey(pem))) || this.isRemovalUnshared(id, pem));
  }

  /** Called before the cluster's word replaces an id's files, which is no decision of this member's. */
  release(id: string): void {
    this.#setAccepted(id, this.#parts.keys.accepted(id)?.digest);
    if (this.#accepted.delete(id)) this.#version += 1;
  }

  /** Notes the key that the cluster last revoked for an id, and the one that the folders accept after merging. */
  note(id: string, revoked: string | undefined, accepted: string | undefined): void {
    if (revoked !== undefined && revoked !== accepted) this.#revoke(nameOf(id, digestOfKey(revoked)));
    if (accepted !== undefined && this.#revoked.delete(nameOf(id, digestOfKey(accepted)))) this.#version += 1;
  }

  /** The cluster has all that the folders say. */
  noteShared(): void {
    for (const name of this.#unshared) this.#revoked.add(name);
    this.#version += this.#unshared.size;
    this.#unshared.clear();
  }

  /** Resolves with whether it is on disk. The keys go first: one that a power cut loses would count as deleted. */
  async save(): Promise<boolean> {
    if (!this.#attempt(() => this.open())) return false;
    const [{ keys, keyDisk }, version] = [this.#parts, this.#version];
    const saved = version > this.#savedVersion && this.#snapshot();
    await keyDisk.flushed;
    if (saved && version > this.#savedVersion && !keys.fault) {
      this.#attempt(() => {
        keyDisk.history.write(saved);
        this.#savedVersion = version;
      });
    }
    return this.#savedVersion >= version;
  }

  #snapshot(): SavedKeyHistory {
    return {
      folders: this.#parts.keyDisk.identity,
      accepted: [...this.#accepted],
      unshared: [...this.#unshared],
      revoked: [...this.#revoked].slice(-REVOKED_REMEMBERED),
    };
  }

  #read(): void {
    const { keyDisk, log } = this.#parts;
    const [mark, read] = [keyDisk.mark.read(), keyDisk.history.read()];
    if (read === "damaged") log.warn("the history of this member's keys is damaged, and starts anew");
    const found = typeof read === "string" ? undefined : read;
    const older = typeof mark === "string" ? [] : (mark.revoked ?? []);
    this.#revoked = new Set([...(found?.revoked ?? []), ...older.map(([id, digest]) => nameOf(id, digest))]);
    this.#unshared = new Set(found?.unshared);
    // The folders of a master that has never joined may be cleared out for its first start as a member.
    this.#accepted = new Map(mark === "missing" ? [] : found?.accepted);
    this.#folders = found?.folders;
  }

  #see(id: string): void {
    const { keys } = this.#parts;
    if (!keys.isVanishing(id) && !keys.unreadable.has(id)) this.#setAccepted(id, keys.accepted(id)?.digest);
  }

  #setAccepted(id: string, digest: string | undefined): void {
    const before = this.#accepted.get(id);
    if (digest === before) return;
    this.#version += 1;
    if (before !== undefined) this.#unshared.add(nameOf(id, before));
    if (digest === undefined) return void this.#accepted.delete(id);
    this.#accepted.set(id, digest);
    this.#unshared.delete(nameOf(id, digest));
  }

  /** Moves it to the end, so that a join, which goes through all removals in order, leaves the newest last. */
  #revoke(name: string): void {
    if (!this.#revoked.delete(name)) this.#version += 1;
    this.#revoked.add(name);
  }
}
