import { mkdirSync } from "node:fs";
import { join } from "node:path";
import type { MinionKeys } from "../../keys/minion-keys.js";
import { writeAtomic } from "../../os/atomic-write.js";
import { StateFile } from "../../os/state-file.js";
import type { SavedKeyHistory } from "./key-history.js";
import type { SavedKeyMark } from "./key-mark.js";
import { type KeyRecord, sameKey } from "./key-record.js";

/** For the audit log. That of the member where a change began names its user. */
const SOURCE = "cluster";

/** A member's key folders, as the merging of keys uses them. Each method throws if the disk fails. */
export class KeyDisk {
  readonly pkiDir: string;
  readonly acceptedFolder: string;
  readonly setAsideFolder: string;
  readonly mark: Pick<StateFile<SavedKeyMark>, "read" | "write">;
  readonly history: Pick<StateFile<SavedKeyHistory>, "read" | "write">;
  readonly #keys: MinionKeys;

  constructor(keys: MinionKeys) {
    this.#keys = keys;
    this.pkiDir = keys.folders.pkiDir;
    this.acceptedFolder = keys.folders.folder("accepted");
    this.setAsideFolder = join(this.pkiDir, "minions_set_aside");
    this.mark = new StateFile(this.pkiDir, "cluster-keys");
    this.history = new StateFile(this.pkiDir, "cluster-key-history");
  }

  /** A copy of the folders does not share it. */
  get identity(): string {
    return this.#keys.guard.identity;
  }

  /** Resolves when every change so far would survive a power cut. */
  get flushed(): Promise<unknown> {
    return this.#keys.flusher.done;
  }

  read(id: string): KeyRecord {
    return { key: this.#keys.lookUp(id), denied: this.#keys.lookUpDenied(id) };
  }

  write(id: string, from: KeyRecord, to: KeyRecord): void {
    const keys = this.#keys;
    // The key first, or the history would see the old one again, and take its going for this member's decision.
    if (!sameKey(from.key, to.key)) this.#writeKey(id, to);
    if (to.denied === undefined && from.denied !== undefined) keys.remove(id, ["denied"], SOURCE);
    else if (to.denied !== undefined && to.denied !== from.denied) keys.store(id, "denied", to.denied, SOURCE);
  }

  setAside(id: string, pem: string): void {
    mkdirSync(this.setAsideFolder, { recursive: true });
    writeAtomic(join(this.setAsideFolder, id), pem);
  }

  #writeKey(id: string, { key }: KeyRecord): void {
    if (key) this.#keys.store(id, key.state, key.pem, SOURCE);
    else this.#keys.remove(id, ["pending", "accepted", "rejected"], SOURCE);
  }
}
