import type { StoredKey } from "../../keys/key-index.js";

/** All that the key folders hold for one id. */
export interface KeyRecord {
  key?: StoredKey | undefined;
  denied?: string | undefined;
}

/** When two members change one id at once, removing a key beats accepting it, which beats a pending key. */
const WEIGHT = { pending: 1, accepted: 2, rejected: 3, deleted: 3 };

const weightOf = (key: StoredKey | undefined): number => WEIGHT[key?.state ?? "deleted"];

export function sameKey(a: StoredKey | undefined, b: StoredKey | undefined): boolean {
  return a?.state === b?.state && a?.pem === b?.pem;
}

export function sameRecord(a: KeyRecord, b: KeyRecord): boolean {
  return sameKey(a.key, b.key) && a.denied === b.denied;
}

export function acceptedPem({ key }: KeyRecord): string | undefined {
  return key?.state === "accepted" ? key.pem : undefined;
}

/** A three-way merge of this member's folders and the cluster, which have both changed since `base`. */
export function merge(base: KeyRecord, here: KeyRecord, shared: KeyRecord): KeyRecord {
  const keepOwn =
    sameKey(shared.key, base.key) || (!sameKey(here.key, base.key) && weightOf(here.key) > weightOf(shared.key));
  return { key: keepOwn ? here.key : shared.key, denied: shared.denied === base.denied ? here.denied : shared.denied };
}
