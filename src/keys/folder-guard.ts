import { chmodSync, existsSync, type FSWatcher, mkdirSync, statSync, watch } from "node:fs";
import { FolderRecord, type FolderStamps, stampOf, unusableFolder } from "./folder-identity.js";
import { DECIDED_STATES, isKeyFileName, KEY_STATES, type KeyFolders, type KeyState } from "./folders.js";

/** A folder that has not changed for this long is no longer being copied. */
const COPY_OVER_MS = 1000;

export interface GuardedKeys {
  /** The ids that the master knows to have a key in this state. */
  known(state: KeyState): ReadonlySet<string>;
  /** Whether the file of a known id holds the key that the master knows. */
  matches(state: KeyState, id: string): boolean;
  notified(id: string): void;
}

/** Watches a running master's key folders, and tells a change in them from a change of them. */
export class FolderGuard {
  /** Set where the keys have another home, which makes up for what a restored folder lacks. */
  takesOlderCopies = false;
  readonly #folders: KeyFolders;
  readonly #record: FolderRecord;
  readonly #keys: GuardedKeys;
  readonly #copies = new Map<KeyState, { modifiedAt: bigint; since: number }>();
  #stamps: FolderStamps | undefined;
  #watchers: FSWatcher[] = [];

  constructor(cachedir: string, folders: KeyFolders, keys: GuardedKeys) {
    this.#folders = folders;
    this.#record = new FolderRecord(cachedir, folders);
    this.#keys = keys;
  }

  /** Changes when the folder of accepted or of rejected keys is replaced. */
  get identity(): string {
    return DECIDED_STATES.map((state) => this.#stamps?.[state].identity).join();
  }

  /** Throws unless the folders of accepted and rejected keys are still those of the last inspection. */
  verify(): void {
    for (const state of DECIDED_STATES) {
      const folder = this.#folders.folder(state);
      if (stampOf(folder).identity !== this.#stamps?.[state].identity)
        throw unusableFolder(folder, "has been replaced");
    }
  }

  /**
   * Throws unless the folders can be trusted, and otherwise says which have changed. A replaced folder of accepted or
   * rejected keys is trusted if it has all the known keys, apart from those of `changedIds`. The other two folders may
   * be replaced at will, and are made again if they are missing.
   */
  inspect(changedIds: readonly string[]): { modified: KeyState[]; replaced: KeyState[] } {
    const before = this.#stamps;
    if (!before) this.#open();
    const now = {} as FolderStamps;
    for (const state of DECIDED_STATES) {
      now[state] = stampOf(this.#folders.folder(state));
      if (before && now[state].identity !== before[state].identity) {
        this.#judgeCopy(state, now[state].modifiedAt, new Set(changedIds));
      }
    }
    for (const state of KEY_STATES) now[state] ??= stampOf(madeIfMissing(this.#folders.folder(state)));
    this.#stamps = now;
    this.#copies.clear();
    return {
      modified: DECIDED_STATES.filter((state) => now[state].modifiedAt !== before?.[state].modifiedAt),
      replaced: KEY_STATES.filter((state) => before && now[state].identity !== before[state].identity),
    };
  }

  /** The ids in one folder, unless that folder has failed or been replaced. */
  listIfSound(state: KeyState): ReadonlySet<string> | undefined {
    try {
      const ids = new Set(this.#folders.list(state));
      return stampOf(this.#folders.folder(state)).identity === this.#stamps?.[state].identity ? ids : undefined;
    } catch {
      return undefined;
    }
  }

  /** Anew each time, since an unmount ends a watch without a word. */
  watch(): void {
    const old = this.#watchers.splice(0);
    try {
      for (const state of KEY_STATES) {
        const watcher = watch(this.#folders.folder(state), (_change, name) => {
          if (name && isKeyFileName(name)) this.#keys.notified(name);
        });
        this.#watchers.push(watcher.on("error", () => watcher.close()));
      }
    } finally {
      for (const watcher of old) watcher.close();
    }
  }

  record(): void {
    if (this.#stamps) this.#record.write(this.#stamps, (state) => this.#keys.known(state).size > 0);
  }

  stop(): void {
    for (const watcher of this.#watchers.splice(0)) watcher.close();
  }

  #open(): void {
    this.#record.requireDecidedKeys();
    this.#folders.create();
    for (const folder of KEY_STATES.map((state) => this.#folders.folder(state))) {
      try {
        // overlayfs replaces a folder of the image at its first change, which must not be the deletion of a key.
        chmodSync(folder, statSync(folder).mode);
      } catch {
        // It is read-only or another user's.
      }
    }
  }

  #judgeCopy(state: KeyState, modifiedAt: bigint, changedIds: ReadonlySet<string>): void {
    const known = this.#keys.known(state);
    const listed = new Set(this.#folders.list(state));
    const expected = [...known].filter((id) => !changedIds.has(id));
    const lacking =
      expected.filter((id) => !listed.has(id)).length || expected.filter((id) => !this.#keys.matches(state, id)).length;
    if (lacking === 0) return;
    const copy = this.#copies.get(state);
    if (copy?.modifiedAt !== modifiedAt) this.#copies.set(state, { modifiedAt, since: performance.now() });
    else if (this.takesOlderCopies && listed.size > 0 && performance.now() - copy.since >= COPY_OVER_MS) return;
    throw unusableFolder(
      this.#folders.folder(state),
      `has been replaced by one that lacks ${lacking} of its ${known.size} keys`,
      "Mount it, or put it back. To go on with the folder as it is, restart the master.",
    );
  }
}

function madeIfMissing(folder: string): string {
  try {
    if (!existsSync(folder)) mkdirSync(folder, { mode: 0o755 });
  } catch {
    // The caller reports the folder as missing, unless somebody else has just made it.
  }
  return folder;
}
