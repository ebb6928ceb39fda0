import { lchownSync, lstatSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { flush, writeAtomic } from "../os/atomic-write.js";
import { errorCode, unlessMissing } from "../util/errors.js";

export const KEY_FOLDERS = {
  accepted: "minions",
  pending: "minions_pre",
  rejected: "minions_rejected",
  denied: "minions_denied",
} as const;
export type KeyState = keyof typeof KEY_FOLDERS;
export const KEY_STATES = Object.keys(KEY_FOLDERS) as KeyState[];
/** These folders hold the site's decisions. The keys in the other two come back when their minions ask again. */
export const DECIDED_STATES: readonly KeyState[] = ["accepted", "rejected"];

/** Whether an id is safe as the name of one file in a folder. */
export function isValidId(id: string): boolean {
  return id !== "" && id !== "." && id !== ".." && !/[/\\\0]/.test(id) && Buffer.byteLength(id) <= 255;
}

/**
 * Hidden files and editors' leftovers in a key folder are no minions, so no minion may be named like one.
 * Nor may an id hold a control character: ids become part of event tags, which end at a blank line.
 */
export function isKeyFileName(name: string): boolean {
  return isValidId(name) && !/^\.|~$|^#.*#$|\p{Cc}/su.test(name);
}

/** Minion keys on disk, in Salt's layout: one file for each id, in the folder of its state. */
export class KeyFolders {
  constructor(readonly pkiDir: string) {}

  create(): void {
    for (const state of KEY_STATES) mkdirSync(this.folder(state), { recursive: true, mode: 0o755 });
  }

  folder(state: KeyState): string {
    return join(this.pkiDir, KEY_FOLDERS[state]);
  }

  path(state: KeyState, id: string): string {
    if (!isKeyFileName(id)) throw new RangeError(`${JSON.stringify(id)} is not a valid minion id`);
    return join(this.folder(state), id);
  }

  /** In no particular order. As in Salt 3008, a folder may be a symbolic link, but a key may not. */
  list(state: KeyState): string[] {
    const entries = unlessMissing(() => readdirSync(this.folder(state), { withFileTypes: true })) ?? [];
    return entries.filter((entry) => entry.isFile() && isKeyFileName(entry.name)).map((entry) => entry.name);
  }

  read(state: KeyState, id: string): string | undefined {
    const path = this.path(state, id);
    if (!lstatSync(path, { throwIfNoEntry: false })?.isFile()) return undefined;
    return unlessMissing(() => readFileSync(path, "utf8"));
  }

  write(state: KeyState, id: string, pem: string): void {
    writeAtomic(this.path(state, id), pem, { mode: 0o644, scratchDir: this.pkiDir });
  }

  move(from: KeyState, to: KeyState, id: string): void {
    const [source, target] = [this.path(from, id), this.path(to, id)];
    if (mkdirSync(this.folder(to), { recursive: true, mode: 0o755 }) && process.geteuid?.() === 0) {
      const { uid, gid } = statSync(this.folder(from));
      lchownSync(this.folder(to), uid, gid);
    }
    try {
      renameSync(source, target);
    } catch (error) {
      if (errorCode(error) !== "EXDEV") throw error;
      // Another mount. The copy is on disk before the original goes.
      const owner = statSync(source);
      writeAtomic(target, readFileSync(source), { mode: owner.mode & 0o777, owner, durable: true });
      rmSync(source);
    }
  }

  /** Makes every move and removal so far survive a power cut, and the keys of `ids` in this state. */
  flush(state?: KeyState, ids: readonly string[] = []): void {
    const files = state ? ids.map((id) => this.path(state, id)) : [];
    const paths = [...files, ...KEY_STATES.map((each) => this.folder(each))];
    for (const path of paths) unlessMissing(() => flush(path));
  }

  remove(state: KeyState, id: string): void {
    rmSync(this.path(state, id), { force: true });
  }
}
