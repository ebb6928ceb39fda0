import crypto from "node:crypto";
import { newKeyPair } from "./key-pairs.js";

export const GCM = "aes-256-gcm-sha384";
export const CBC = "aes-192-cbc-hmac-sha256";
export const hasPostQuantum = "encapsulate" in crypto;

/** The options of a master and its minions. The signing algorithm implies the type of key. */
export function algorithms(encryption_algorithm, signing_algorithm, symmetric_algorithm = CBC) {
  const key_type = /^(\w+)-NONE$/.exec(signing_algorithm)?.[1].toLowerCase() ?? "rsa";
  return { key_type, encryption_algorithm, signing_algorithm, symmetric_algorithm };
}

export const isPostQuantum = (options) => /MLKEM|MLDSA/.test(Object.values(options).join());

/** As `newKeyPair`, for any `key_type`. */
export async function keyPairOf({ key_type }) {
  if (key_type === "rsa") return newKeyPair();
  return crypto.generateKeyPairSync(key_type.replace("mldsa", "ml-dsa-"), {
    publicKeyEncoding: { type: "spki", format: "pem" },
    privateKeyEncoding: { type: "pkcs8", format: "pem" },
  });
}
