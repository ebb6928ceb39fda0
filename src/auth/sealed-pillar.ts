import type { KeyObject } from "node:crypto";
import { isKeyExchange } from "../wire/algorithms.js";
import { pack, Raw } from "../wire/codec.js";
import { Crypticle, newKeyString } from "../wire/crypticle.js";
import type { Fields } from "../wire/fields.js";
import { signOffThread } from "../wire/off-thread.js";
import { encryptOaep } from "../wire/rsa.js";
import type { Algorithms } from "./algorithms.js";

interface PillarRequest {
  readonly envelope: Fields;
  readonly publicKey: KeyObject;
  /** What the request was sealed with. */
  readonly crypticle: Crypticle;
  readonly nonce: Buffer;
}

/**
 * Encrypts the pillar with a new key that only this minion can read, and signs it with that key and the nonce.
 * `undefined` if the request names algorithms that the master does not admit.
 */
export async function sealPillar(
  pillar: Buffer,
  { envelope, publicKey, crypticle, nonce }: PillarRequest,
  { algorithms, masterKey }: { algorithms: Algorithms; masterKey: { privateKey: KeyObject } },
): Promise<Buffer | undefined> {
  const agreed = algorithms.agreeWith(envelope);
  if ("ret" in agreed) return undefined;
  const { encryption, signing } = agreed;
  // Under protocol 2 the request's key is the one that every minion holds.
  if (isKeyExchange(encryption) && (envelope.integer("version") ?? 0) < 3) return undefined;
  const keyString = newKeyString(algorithms.cipher);
  const secret = Buffer.from(keyString);
  const key = isKeyExchange(encryption) ? crypticle.encrypt(secret) : encryptOaep(publicKey, secret, encryption);
  const data = pack({ key, pillar: new Raw(pillar), nonce });
  const sig = await signOffThread(masterKey.privateKey, data, signing);
  return pack({ key, pillar: new Crypticle(keyString).seal(pack({ data, sig })) });
}
