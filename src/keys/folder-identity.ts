// An empty key folder is an empty fleet only if it is the very folder that held the keys.
import { accessSync, constants, existsSync, statSync } from "node:fs";
import { StateFile } from "../os/state-file.js";
import { BrineError, errorCode } from "../util/errors.js";
import { DECIDED_STATES, KEY_STATES, KeyFolders, type KeyState } from "./folders.js";

/** Where the kernel gives no birth times, Node reports the last change in their place, even for /proc. */
const KNOWS_BIRTH_TIMES = statSync("/proc", { throwIfNoEntry: false })?.birthtimeMs === 0;
const CHECK_ACCESS = "Look at its owner and mode, and at the disk.";

export interface FolderStamp {
  /** Outlasts a reboot, unlike a device number. A new folder often gets the inode of one just removed. */
  identity: string;
  modifiedAt: bigint;
}

export type FolderStamps = Record<KeyState, FolderStamp>;

export function unusableFolder(folder: string, fault: string, remedy = "Mount it, or put it back."): BrineError {
  return new BrineError("KEY_FOLDER_UNUSABLE", `the key folder ${folder} ${fault}`, { remedy });
}

export function unreadableFolder(folder: string, error: unknown): BrineError {
  const code = errorCode(error);
  if (code === "ENOENT") return unusableFolder(folder, "is missing");
  return unusableFolder(folder, `cannot be read (${code})`, CHECK_ACCESS);
}

export function stampOf(folder: string): FolderStamp {
  try {
    accessSync(`${folder}/`, constants.R_OK | constants.X_OK);
    const { ino, birthtimeNs, mtimeNs } = statSync(folder, { bigint: true });
    return { identity: `${ino}/${KNOWS_BIRTH_TIMES ? birthtimeNs : 0}`, modifiedAt: mtimeNs };
  } catch (error) {
    throw unreadableFolder(folder, error);
  }
}

type Recorded = Record<string, { identity: string; hasKeys: boolean }>;

/** The key folders as the master last saw them, for its next start and for the commands. */
export class FolderRecord {
  readonly #file: StateFile<Recorded>;
  readonly #folders: KeyFolders;
  #written = "";

  constructor(cachedir: string, folders: KeyFolders) {
    this.#file = new StateFile(cachedir, "key-folders");
    this.#folders = folders;
  }

  /** Throws if accepted or rejected keys have gone with their folder. The other keys come back by themselves. */
  requireDecidedKeys(): void {
    const recorded = this.#read();
    for (const state of DECIDED_STATES) {
      if (recorded[this.#folders.folder(state)]?.hasKeys) this.#require(state, recorded);
    }
  }

  /** Throws if a list of the keys could leave some out. */
  requireAll(): void {
    const recorded = this.#read();
    for (const state of KEY_STATES) {
      if (DECIDED_STATES.includes(state)) this.#require(state, recorded);
      else if (existsSync(this.#folders.folder(state))) stampOf(this.#folders.folder(state));
    }
  }

  write(stamps: FolderStamps, hasKeys: (state: KeyState) => boolean): void {
    const recorded: Recorded = {};
    for (const state of DECIDED_STATES) {
      recorded[this.#folders.folder(state)] = { identity: stamps[state].identity, hasKeys: hasKeys(state) };
    }
    const text = JSON.stringify(recorded);
    if (text === this.#written && existsSync(this.#file.path)) return;
    this.#file.write(recorded);
    this.#written = text;
  }

  #require(state: KeyState, recorded: Recorded): void {
    const folder = this.#folders.folder(state);
    const before = recorded[folder];
    if (!before) return;
    const remedy = `Mount it, or put it back. To go on without its keys, delete ${this.#file.path} and start the master.`;
    let identity: string;
    try {
      identity = stampOf(folder).identity;
    } catch (error) {
      throw existsSync(folder) ? error : unusableFolder(folder, "is missing or out of reach", remedy);
    }
    if (before.hasKeys && identity !== before.identity && this.#folders.list(state).length === 0) {
      throw unusableFolder(folder, "is empty, and is not the folder that held the keys", remedy);
    }
  }

  #read(): Recorded {
    try {
      const found = this.#file.read();
      return typeof found === "string" ? {} : found;
    } catch (error) {
      // Under permissive_pki_access, others than the master's user manage keys.
      if (errorCode(error) === "EACCES") return {};
      throw error;
    }
  }
}

/** The folders, for a command. Throws where a list of them would leave keys out. */
export function openKeyFolders({ pki_dir, cachedir }: { pki_dir: string; cachedir: string }): KeyFolders {
  const folders = new KeyFolders(pki_dir);
  new FolderRecord(cachedir, folders).requireAll();
  return folders;
}

/** The folders, as a master would find them at its start. Throws where it could not read or store a key. */
export function checkKeyFolders({ pki_dir, cachedir }: { pki_dir: string; cachedir: string }): KeyFolders {
  const folders = new KeyFolders(pki_dir);
  new FolderRecord(cachedir, folders).requireDecidedKeys();
  for (const folder of KEY_STATES.map((state) => folders.folder(state)).filter((path) => existsSync(path))) {
    try {
      accessSync(`${folder}/`, constants.R_OK | constants.W_OK | constants.X_OK);
    } catch (error) {
      throw unusableFolder(folder, `cannot be read and written (${errorCode(error)})`, CHECK_ACCESS);
    }
  }
  return folders;
}
