// An empty key folder means "no keys" only if it is the same folder that held them, and not a bare mount point.
import { accessSync, constants, existsSync, statSync } from "node:fs";
import { StateFile } from "../os/state-file.js";
import { BrineError, errorCode } from "../util/errors.js";
import { DECIDED_STATES, KEY_STATES, KeyFolders, type KeyState } from "./folders.js";

/** Where the kernel gives no birth times, Node reports the last change in their place, even for /proc. */
const KNOWS_BIRTH_TIMES = statSync("/proc", { throwIfNoEntry: false })?.birthtimeMs === 0;
const CHECK_ACCESS = "Look at its owner and mode, and at the disk.";

/** `identity` is the inode and the birth time: a device number changes at a reboot, and inodes are soon reused. */
type FolderStamp = { identity: string; modifiedAt: bigint };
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

  /** Throws if accepted or rejected keys have gone with their folder, or with `evenIfEmpty` if either folder has. */
  require({ evenIfEmpty = false } = {}): void {
    const recorded = this.#read();
    for (const state of DECIDED_STATES) {
      const before = recorded[this.#folders.folder(state)];
      if (before && (before.hasKeys || evenIfEmpty)) this.#requireFolder(state, before);
    }
  }

  write(stamps: FolderStamps, ids: Record<KeyState, ReadonlySet<string>>): void {
    const recorded: Recorded = {};
    for (const state of DECIDED_STATES) {
      recorded[this.#folders.folder(state)] = { identity: stamps[state].identity, hasKeys: ids[state].size > 0 };
    }
    const text = JSON.stringify(recorded);
    if (text === this.#written && existsSync(this.#file.path)) return;
    this.#file.write(recorded);
    this.#written = text;
  }

  #requireFolder(state: KeyState, before: Recorded[string]): void {
    const folder = this.#folders.folder(state);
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

const existing = (folders: KeyFolders) => KEY_STATES.map((state) => folders.folder(state)).filter(existsSync);

/** The folders, for a command. Throws where a list of them would leave keys out. */
export function openKeyFolders({ pki_dir, cachedir }: { pki_dir: string; cachedir: string }): KeyFolders {
  const folders = new KeyFolders(pki_dir);
  new FolderRecord(cachedir, folders).require({ evenIfEmpty: true });
  for (const folder of existing(folders)) stampOf(folder);
  return folders;
}

/** The folders, as a master would find them at its start. Throws where it could not read or store a key. */
export function checkKeyFolders({ pki_dir, cachedir }: { pki_dir: string; cachedir: string }): KeyFolders {
  const folders = new KeyFolders(pki_dir);
  new FolderRecord(cachedir, folders).require();
  for (const folder of existing(folders)) {
    try {
      accessSync(`${folder}/`, constants.R_OK | constants.W_OK | constants.X_OK);
    } catch (error) {
      throw unusableFolder(folder, `cannot be read and written (${errorCode(error)})`, CHECK_ACCESS);
    }
  }
  return folders;
}
