import type { KeyObject } from "node:crypto";
import type { SigningAlgorithm } from "../wire/algorithms.js";
import { pack, repack } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import { verify } from "../wire/signatures.js";

/** Newer releases sign the load as it is sent; older ones sign before the transport adds these fields. */
const UNSIGNED_FIELDS = [["sig"], ["sig", "_stamp", "ts"]];

/** Checks the `sig` of `minion_sign_messages`, which covers the load encoded again in msgpack's newer form. */
export function signatureHolds(
  load: Fields,
  publicKey: KeyObject | undefined,
  algorithms: readonly SigningAlgorithm[],
): boolean {
  const signature = load.bytes("sig");
  if (!signature || !publicKey) return false;
  const entries = load.toMap();
  return UNSIGNED_FIELDS.some((unsigned) => {
    for (const name of unsigned) entries.delete(name);
    const signed = repack(pack(entries));
    return algorithms.some((algorithm) => verify(publicKey, signed, signature, algorithm));
  });
}
