import type { KeyObject } from "node:crypto";
import { pack, unpack } from "../wire/codec.js";
import { type Fields, MAX_DECODED_VALUES } from "../wire/fields.js";
import { SIGNING_HASHES, verify } from "../wire/rsa.js";
import type { Dict } from "../wire/value.js";

/** Newer releases sign the load as it is sent; older ones sign before the transport adds these fields. */
const UNSIGNED_FIELDS = [["sig"], ["sig", "_stamp", "ts"]];

/** Checks the `sig` of `minion_sign_messages`, which covers the load encoded again in msgpack's newer form. */
export function signatureHolds(load: Fields, publicKey: KeyObject | undefined): boolean {
  const signature = load.bytes("sig");
  if (!signature || !publicKey) return false;
  const entries = unpack(pack(load.toMap()), MAX_DECODED_VALUES * 10) as Dict;
  return UNSIGNED_FIELDS.some((unsigned) => {
    for (const name of unsigned) entries.delete(name);
    const signed = pack(entries, "bus");
    return [...SIGNING_HASHES.values()].some((hash) => verify(publicKey, signed, signature, hash));
  });
}
