// Salt's names for its algorithms, and which of them go together.
import crypto, { type KeyObject } from "node:crypto";
import { BrineError } from "../util/errors.js";

/** With Node's name for each. */
const NODE_KEY_TYPES = {
  rsa: "rsa",
  ed25519: "ed25519",
  mldsa44: "ml-dsa-44",
  mldsa65: "ml-dsa-65",
  mldsa87: "ml-dsa-87",
} as const;

/** With the type of key that each needs. */
export const SIGNING_KEY_TYPES = {
  "PKCS1v15-SHA1": "rsa",
  "PKCS1v15-SHA224": "rsa",
  "PKCS1v15-SHA256": "rsa",
  "PKCS1v15-SHA384": "rsa",
  "PKCS1v15-SHA512": "rsa",
  "PSS-SHA256": "rsa",
  "PSS-SHA384": "rsa",
  "PSS-SHA512": "rsa",
  "Ed25519-NONE": "ed25519",
  "MLDSA44-NONE": "mldsa44",
  "MLDSA65-NONE": "mldsa65",
  "MLDSA87-NONE": "mldsa87",
} as const;

const OAEP_PADDINGS = ["OAEP-SHA1", "OAEP-SHA224", "OAEP-SHA256", "OAEP-SHA384", "OAEP-SHA512"] as const;
const KEY_EXCHANGES = [
  "X25519-HKDF-SHA256",
  "X25519-MLKEM768-HKDF-SHA256",
  "MLKEM768-HKDF-SHA256",
  "MLKEM1024-HKDF-SHA384",
] as const;

export const KEY_TYPES = Object.keys(NODE_KEY_TYPES) as KeyType[];
export const SIGNING_ALGORITHMS = Object.keys(SIGNING_KEY_TYPES) as SigningAlgorithm[];
export const ENCRYPTION_ALGORITHMS = [...OAEP_PADDINGS, ...KEY_EXCHANGES];
export const CIPHERS = ["aes-192-cbc-hmac-sha256", "aes-256-gcm-sha384"] as const;

export type KeyType = keyof typeof NODE_KEY_TYPES;
export type SigningAlgorithm = keyof typeof SIGNING_KEY_TYPES;
export type Oaep = (typeof OAEP_PADDINGS)[number];
export type KeyExchange = (typeof KEY_EXCHANGES)[number];
export type EncryptionAlgorithm = Oaep | KeyExchange;
export type Cipher = (typeof CIPHERS)[number];

/** The options that a master and its minions have to agree on. */
export interface AlgorithmOptions {
  readonly key_type: KeyType;
  readonly signing_algorithm: SigningAlgorithm;
  readonly encryption_algorithm: EncryptionAlgorithm;
  readonly symmetric_algorithm: Cipher;
}

/** Also what a peer means that names no algorithm. */
export const DEFAULT_ALGORITHMS = {
  key_type: "rsa",
  signing_algorithm: "PKCS1v15-SHA1",
  encryption_algorithm: "OAEP-SHA1",
  symmetric_algorithm: "aes-192-cbc-hmac-sha256",
} as const satisfies AlgorithmOptions;

export function isKeyExchange(algorithm: EncryptionAlgorithm): algorithm is KeyExchange {
  return !algorithm.startsWith("OAEP-");
}

/** Node's name for the hash that an algorithm's name ends in, or `null` for one that takes none. */
export function hashOf(algorithm: SigningAlgorithm | EncryptionAlgorithm): string | null {
  const last = algorithm.slice(algorithm.lastIndexOf("-") + 1);
  return last === "NONE" ? null : last.toLowerCase();
}

/** `undefined` for a type that Salt does not use. */
export function keyTypeOf(key: KeyObject): KeyType | undefined {
  return KEY_TYPES.find((type) => NODE_KEY_TYPES[type] === key.asymmetricKeyType);
}

/** `bits` matters only for RSA. */
export function newPrivateKey(type: KeyType, bits: number): KeyObject {
  requireInNode("key_type", type);
  // Node 20's typings know no ML-DSA.
  const { privateKey } = crypto.generateKeyPairSync(NODE_KEY_TYPES[type] as "rsa", { modulusLength: bits });
  // A copy, since Node can deadlock if it collects the job that made a key while that key is exported as JWK.
  return crypto.createPrivateKey(privateKey.export({ type: "pkcs8", format: "pem" }));
}

/** Throws unless the options go together and this Node has them. */
export function requireAlgorithms({ key_type, signing_algorithm, encryption_algorithm }: AlgorithmOptions): void {
  requireSignsWith(key_type, "signing_algorithm", signing_algorithm);
  if (key_type !== "rsa" && !isKeyExchange(encryption_algorithm)) {
    throw conflict(key_type, "encryption_algorithm", encryption_algorithm, KEY_EXCHANGES);
  }
  requireInNode("key_type", key_type);
  requireInNode("encryption_algorithm", encryption_algorithm);
}

export function requireSignsWith(type: KeyType, option: string, algorithm: SigningAlgorithm): void {
  const fitting = SIGNING_ALGORITHMS.filter((name) => SIGNING_KEY_TYPES[name] === type);
  if (!fitting.includes(algorithm)) throw conflict(type, option, algorithm, fitting);
}

function conflict(type: KeyType, option: string, value: string, fitting: readonly string[]): BrineError {
  return new BrineError("ALGORITHMS_CONFLICT", `${option} ${value} does not go with key_type ${type}`, {
    remedy: `Change key_type, or set ${option} to ${fitting.length > 1 ? "one of " : ""}${fitting.join(", ")}.`,
  });
}

/** ML-KEM came to Node one release after ML-DSA, so its `encapsulate` vouches for both. */
function requireInNode(option: string, value: string): void {
  if (!/mldsa|mlkem/i.test(value) || "encapsulate" in crypto) return;
  throw new BrineError("ALGORITHM_UNAVAILABLE", `${option} ${value} needs Node 24.7 or later, not ${process.version}`, {
    remedy: `Run Brine on a newer Node, or choose another ${option} for the master and its minions.`,
  });
}
