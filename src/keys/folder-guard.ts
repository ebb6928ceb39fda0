import { chmodSync, existsSync, type FSWatcher, mkdirSync, statSync, watch } from "node:fs";
import { type Attempt, attempting, type Logger } from "../observability/log.js";
import { FolderRecord, type FolderStamps, stampOf, unreadableFolder, unusableFolder } from "./folder-identity.js";
import { DECIDED_STATES, isKeyFileName, KEY_STATES, type KeyFolders, type KeyState } from "./folders.js";
import { type KeyIndex, readKey } from "./key-index.js";

/** A folder that has not changed for this long is no longer being copied. */
const COPY_OVER_MS = 1000;

interface Parts {
  cachedir: string;
  log: Logger;
  folders: KeyFolders;
  index: KeyIndex;
  /** The kernel has reported a change to a file of this id. */
  onNotified(id: string): void;
}

/** Watches a running master's key folders, and tells a changed key from a folder that was replaced or unmounted. */
export class FolderGuard {
  /** Set in a cluster, where the other members supply the keys that a restored folder lacks. */
  takesOlderCopies = false;
  readonly #parts: Parts;
  readonly #record: FolderRecord;
  readonly #tryWatch: Attempt;
  readonly #tryRecord: Attempt;
  readonly #copies = new Map<KeyState, { modifiedAt: bigint; since: number }>();
  #stamps: FolderStamps | undefined;
  #watchers: FSWatcher[] = [];

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#record = new FolderRecord(parts.cachedir, parts.folders);
    this.#tryWatch = attempting(parts.log, "could not watch the key folders, so changes are noticed later");
    this.#tryRecord = attempting(parts.log, "could not record which folders hold the keys");
  }

  /** Changes when the folder of accepted or of rejected keys is replaced. */
  get identity(): string {
    return DECIDED_STATES.map((state) => this.#stamps?.[state].identity).join();
  }

  /** Throws unless the folders of accepted and rejected keys are still those of the last inspection. */
  verify(): void {
    for (const state of DECIDED_STATES) {
      const folder = this.#parts.folders.folder(state);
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
      now[state] = stampOf(this.#parts.folders.folder(state));
      if (before && now[state].identity !== before[state].identity) {
        this.#judgeCopy(state, now[state].modifiedAt, new Set(changedIds));
      }
    }
    for (const state of KEY_STATES) now[state] ??= stampOf(madeIfMissing(this.#parts.folders.folder(state)));
    this.#stamps = now;
    this.#copies.clear();
    return {
      modified: DECIDED_STATES.filter((state) => now[state].modifiedAt !== before?.[state].modifiedAt),
      replaced: KEY_STATES.filter((state) => before && now[state].identity !== before[state].identity),
    };
  }

  list(state: KeyState): string[] {
    try {
      return this.#parts.folders.list(state);
    } catch (error) {
      throw unreadableFolder(this.#parts.folders.folder(state), error);
    }
  }

  /** The ids that are in a folder and not in the index, or the other way round. */
  differing(state: KeyState): string[] {
    const [listed, known] = [new Set(this.list(state)), this.#parts.index.ids[state]];
    return [...[...listed].filter((id) => !known.has(id)), ...[...known].filter((id) => !listed.has(id))];
  }

  /** The ids in one folder, unless that folder has failed or been replaced. */
  listIfSound(state: KeyState): ReadonlySet<string> | undefined {
    try {
      const ids = new Set(this.#parts.folders.list(state));
      return stampOf(this.#parts.folders.folder(state)).identity === this.#stamps?.[state].identity ? ids : undefined;
    } catch {
      return undefined;
    }
  }

  /** Replaces the watchers, since an unmount ends one without any event. */
  watch(): void {
    const old = this.#watchers.splice(0);
    this.#tryWatch(() => {
      for (const state of KEY_STATES) {
        const watcher = watch(this.#parts.folders.folder(state), (_change, name) => {
          if (name && isKeyFileName(name)) this.#parts.onNotified(name);
        });
        this.#watchers.push(watcher.on("error", () => watcher.close()));
      }
    });
    for (const watcher of old) watcher.close();
  }

  record(): void {
    this.#tryRecord(() => this.#stamps && this.#record.write(this.#stamps, this.#parts.index.ids));
  }

  stop(): void {
    for (const watcher of this.#watchers.splice(0)) watcher.close();
  }

  #open(): void {
    this.#record.require();
    this.#parts.folders.create();
    for (const folder of KEY_STATES.map((state) => this.#parts.folders.folder(state))) {
      try {
        // overlayfs replaces a folder of the image at its first change, which must not be the deletion of a key.
        chmodSync(folder, statSync(folder).mode);
      } catch {
        // It is read-only or another user's.
      }
    }
  }

  #judgeCopy(state: KeyState, modifiedAt: bigint, changedIds: ReadonlySet<string>): void {
    const { folders, index } = this.#parts;
    const [known, listed] = [index.ids[state], new Set(folders.list(state))];
    const expected = [...known].filter((id) => !changedIds.has(id));
    const differs = (id: string) =>
      state === "accepted" && readKey(folders, id, state)?.pem !== index.accepted.get(id)?.pem;
    const lacking = expected.filter((id) => !listed.has(id)).length || expected.filter(differs).length;
    if (lacking === 0) return;
    const copy = this.#copies.get(state);
    if (copy?.modifiedAt !== modifiedAt) this.#copies.set(state, { modifiedAt, since: performance.now() });
    else if (this.takesOlderCopies && listed.size > 0 && performance.now() - copy.since >= COPY_OVER_MS) return;
    throw unusableFolder(
      this.#parts.folders.folder(state),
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
