import { AcceptedKey } from "./accepted-key.js";
import type { KeyFolders, KeyState } from "./folders.js";
import { cleanPem } from "./pem.js";

/** An id is in one of these states at a time. If it has a file in several, the first counts, as in Salt. */
export const EXCLUSIVE_STATES = ["rejected", "accepted", "pending"] as const;

export interface StoredKey {
  readonly state: (typeof EXCLUSIVE_STATES)[number];
  readonly pem: string;
}

export function readKey(folders: KeyFolders, id: string, only?: StoredKey["state"]): StoredKey | undefined {
  for (const state of only ? [only] : EXCLUSIVE_STATES) {
    const pem = folders.read(state, id);
    if (pem !== undefined) return { state, pem: cleanPem(pem) };
  }
  return undefined;
}

/** The key folders in memory, as they were last read. Only the text of accepted keys is kept. */
export class KeyIndex {
  readonly ids: Record<KeyState, Set<string>> = {
    accepted: new Set(),
    pending: new Set(),
    rejected: new Set(),
    denied: new Set(),
  };
  readonly accepted = new Map<string, AcceptedKey>();

  get(id: string): StoredKey | undefined {
    const state = EXCLUSIVE_STATES.find((each) => this.ids[each].has(id));
    return state && { state, pem: this.accepted.get(id)?.pem ?? "" };
  }

  /** Returns the accepted key that this displaces, if any. */
  set(id: string, stored: StoredKey | undefined): AcceptedKey | undefined {
    for (const state of EXCLUSIVE_STATES) {
      if (stored?.state === state) this.ids[state].add(id);
      else this.ids[state].delete(id);
    }
    const before = this.accepted.get(id);
    const pem = stored?.state === "accepted" ? stored.pem : undefined;
    if (before?.pem === pem) return undefined;
    if (pem === undefined) this.accepted.delete(id);
    else this.accepted.set(id, new AcceptedKey(id, pem));
    return before;
  }
}
