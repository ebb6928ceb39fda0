import crypto, { constants, type KeyObject } from "node:crypto";
import { promisify } from "node:util";
import { hashOf, keyTypeOf, SIGNING_KEY_TYPES, type SigningAlgorithm } from "./algorithms.js";
import { signX931, verifyX931 } from "./rsa.js";

const TOKEN_MESSAGE = Buffer.from("salt");
const signInPool = promisify(crypto.sign);

/** Node's default salt for PSS is the longest that fits, as is Salt's. */
function padded(key: KeyObject, algorithm: SigningAlgorithm): crypto.SignKeyObjectInput {
  return algorithm.startsWith("PSS-") ? { key, padding: constants.RSA_PKCS1_PSS_PADDING } : { key };
}

/** On the thread pool. */
export function sign(privateKey: KeyObject, message: Buffer, algorithm: SigningAlgorithm): Promise<Buffer> {
  return signInPool(hashOf(algorithm), message, padded(privateKey, algorithm));
}

export function signSync(privateKey: KeyObject, message: Buffer, algorithm: SigningAlgorithm): Buffer {
  return crypto.sign(hashOf(algorithm), message, padded(privateKey, algorithm));
}

export function verify(publicKey: KeyObject, message: Buffer, signature: Buffer, algorithm: SigningAlgorithm): boolean {
  if (keyTypeOf(publicKey) !== SIGNING_KEY_TYPES[algorithm]) return false;
  return crypto.verify(hashOf(algorithm), message, padded(publicKey, algorithm), signature);
}

/** A minion's `tok`, its proof of identity in every request. Keys other than RSA have only one way to sign. */
export function signToken(privateKey: KeyObject): Buffer {
  if (privateKey.asymmetricKeyType === "rsa") return signX931(privateKey, TOKEN_MESSAGE);
  return crypto.sign(null, TOKEN_MESSAGE, privateKey);
}

export function verifyToken(publicKey: KeyObject, token: Buffer): boolean {
  if (publicKey.asymmetricKeyType === "rsa") return verifyX931(publicKey, TOKEN_MESSAGE, token);
  return crypto.verify(null, TOKEN_MESSAGE, publicKey, token);
}
