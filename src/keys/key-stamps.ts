import { lstatSync } from "node:fs";
import { Stamp } from "../os/stamp.js";
import { unlessThrown } from "../util/errors.js";
import type { AcceptedKey } from "./accepted-key.js";
import type { KeyFolders } from "./folders.js";

/** Spares a rescan the reading of accepted keys that are as the last one found them, which for a large fleet takes seconds. */
export class KeyStamps {
  readonly #folders: KeyFolders;
  #stamps = new WeakMap<AcceptedKey, Stamp>();

  constructor(folders: KeyFolders) {
    this.#folders = folders;
  }

  /** Whether the key's file is as it was at the last call. If not, the caller reads it next. */
  isUnchanged(key: AcceptedKey): boolean {
    const stats = unlessThrown(() => lstatSync(this.#folders.path("accepted", key.id)));
    if (this.#stamps.get(key)?.matches(stats)) return true;
    if (stats) this.#stamps.set(key, new Stamp(stats));
    return false;
  }

  clear(): void {
    this.#stamps = new WeakMap();
  }
}
