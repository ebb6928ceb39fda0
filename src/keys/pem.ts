import { createHash, createPublicKey, type KeyObject } from "node:crypto";
import { type KeyType, keyTypeOf } from "../wire/algorithms.js";

/** The start of every 2048-bit RSA key in SPKI form, up to the PKCS#1 structure inside. */
const SPKI_2048_START = Buffer.from("30820122300d06092a864886f70d01010105000382010f00", "hex");
const PUBLIC_PEM = /^-----BEGIN PUBLIC KEY-----\n([A-Za-z0-9+/=\n]+)\n-----END PUBLIC KEY-----$/;

/** The longest key, of ML-DSA-87, needs about 3,550 characters. */
const ONE_PUBLIC_PEM = /^-----BEGIN (RSA |)PUBLIC KEY-----\n[A-Za-z0-9+/=\n]{1,4000}\n-----END \1PUBLIC KEY-----$/;
/** A smaller RSA key cannot carry the AES key. */
const MIN_KEY_BITS = 1024;

/** The form in which keys are compared: LF line ends and nothing around. */
export function cleanPem(pem: string): string {
  return pem.trim().replace(/\r\n?/g, "\n");
}

/** `undefined` unless the text is a public key of a type that Salt uses and this Node has. */
export function parsePublicKey(pem: string): KeyObject | undefined {
  try {
    const der = Buffer.from(PUBLIC_PEM.exec(pem)?.[1] ?? "", "base64");
    // OpenSSL 3.0 takes ten times as long over SPKI as over PKCS#1, and sign-in storms feel it.
    const key = SPKI_2048_START.equals(der.subarray(0, SPKI_2048_START.length))
      ? createPublicKey({ key: der.subarray(SPKI_2048_START.length), format: "der", type: "pkcs1" })
      : createPublicKey(pem);
    return keyTypeOf(key) && key;
  } catch {
    return undefined;
  }
}

/** For an unauthenticated key. OpenSSL ignores text around a key, which could then reach a terminal. */
export function isUsableMinionKey(pem: string, type: KeyType): boolean {
  const key = ONE_PUBLIC_PEM.test(pem) ? parsePublicKey(pem) : undefined;
  if (!key || keyTypeOf(key) !== type) return false;
  return type !== "rsa" || (key.asymmetricKeyDetails?.modulusLength ?? 0) >= MIN_KEY_BITS;
}

/** Salt's fingerprint: a digest of the lines between the PEM's first and last. */
export function fingerprint(pem: string, hashType = "sha256"): string {
  const lines = cleanPem(pem)
    .split("\n")
    .filter((line) => line.trim() !== "")
    .slice(1, -1);
  const digest = createHash(hashType).update(lines.map((line) => `${line}\n`).join(""));
  return digest.digest("hex").replace(/..(?!$)/g, "$&:");
}
