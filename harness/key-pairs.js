import { generateKeyPair } from "node:crypto";
import { promisify } from "node:util";

/** A new RSA pair as `{privateKey, publicKey}`, in the PEM forms that Salt writes. */
export function newKeyPair(modulusLength = 2048) {
  return promisify(generateKeyPair)("rsa", {
    modulusLength,
    publicKeyEncoding: { type: "spki", format: "pem" },
    privateKeyEncoding: { type: "pkcs1", format: "pem" },
  });
}

let shared;

/** One pair for the whole process, since making a pair costs more than a hundred sign-ins. */
export function sharedKeyPair() {
  shared ??= newKeyPair();
  return shared;
}
