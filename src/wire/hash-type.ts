import { createHash, type Hash } from "node:crypto";

const OPENSSL_NAMES = new Map([
  ["blake2b", "blake2b512"],
  ["blake2s", "blake2s256"],
]);

/** Starts a digest of the kind that Salt's `hash_type` names, in the spelling of Python's hashlib. */
export function startHash(hashType: string): Hash {
  return createHash(OPENSSL_NAMES.get(hashType) ?? hashType.replace("_", "-"));
}
