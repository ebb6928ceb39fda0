import {
  createCipheriv,
  createDecipheriv,
  createHmac,
  createSecretKey,
  type KeyObject,
  randomBytes,
  randomFillSync,
  timingSafeEqual,
} from "node:crypto";
import { type Cipher, DEFAULT_ALGORITHMS } from "./algorithms.js";

const CBC_KEY_BYTES = 24;
const HMAC_BYTES = 32;
const BLOCK_BYTES = 16;
const GCM_IV_BYTES = 12;
const GCM_TAG_BYTES = 16;
const PREFIX = Buffer.from("pickle::");
export const NONCE_BYTES = 32;

/** Salt's key strings are the base64 of an AES-192 key and an HMAC key, or of an AES-256 key. */
export const KEY_BYTES: Record<Cipher, number> = {
  "aes-192-cbc-hmac-sha256": CBC_KEY_BYTES + HMAC_BYTES,
  "aes-256-gcm-sha384": 32,
};

export function newKeyString(cipher: Cipher = DEFAULT_ALGORITHMS.symmetric_algorithm): string {
  return randomBytes(KEY_BYTES[cipher]).toString("base64");
}

export function isKeyString(text: string, cipher: Cipher = DEFAULT_ALGORITHMS.symmetric_algorithm): boolean {
  return /^[A-Za-z0-9+/]+=$/.test(text) && Buffer.byteLength(text, "base64") === KEY_BYTES[cipher];
}

/** Compares in constant time; only the length, which is no secret, can show. */
export function sameSecret(a: Uint8Array | string, b: Uint8Array | string): boolean {
  const x = typeof a === "string" ? Buffer.from(a) : a;
  const y = typeof b === "string" ? Buffer.from(b) : b;
  return x.length === y.length && timingSafeEqual(x, y);
}

/** Salt's symmetric envelope. The length of the key says which cipher it is for. */
export class Crypticle {
  readonly #aesKey: KeyObject;
  /** GCM has none. */
  readonly #hmacKey: KeyObject | undefined;

  constructor(readonly keyString: string) {
    const key = Buffer.from(keyString, "base64");
    const isGcm = key.length === KEY_BYTES["aes-256-gcm-sha384"];
    this.#aesKey = createSecretKey(isGcm ? key : key.subarray(0, CBC_KEY_BYTES));
    this.#hmacKey = isGcm ? undefined : createSecretKey(key.subarray(CBC_KEY_BYTES));
  }

  /** Encrypts msgpack. A reply names its request by `nonce`. */
  seal(msgpack: Buffer, nonce?: Buffer): Buffer {
    return Buffer.concat(this.sealParts(msgpack, nonce));
  }

  /** As `seal`, but the result stays in pieces, so that a large file is never copied. */
  sealParts(msgpack: Buffer, nonce?: Buffer): Buffer[] {
    return this.#encryptParts(nonce ? [PREFIX, nonce, msgpack] : [PREFIX, msgpack]);
  }

  /** Whether a blob that starts with these bytes looks sealed with this key. Only `open` proves it. */
  recognises(start: Buffer): boolean {
    if (start.length < 2 * BLOCK_BYTES) return false;
    const plain = this.#hmacKey
      ? this.#decryptCbc(start, 2 * BLOCK_BYTES)
      : gcmDecipher(this.#aesKey, start).update(start.subarray(GCM_IV_BYTES, 2 * BLOCK_BYTES));
    return PREFIX.equals(plain.subarray(0, PREFIX.length));
  }

  /** The msgpack inside, or `undefined` if the blob was not sealed with this key (and `nonce`, if given). */
  open(blob: Buffer, nonce?: Buffer): Buffer | undefined {
    const plain = this.decrypt(blob);
    const header = nonce ? Buffer.concat([PREFIX, nonce]) : PREFIX;
    return plain && header.equals(plain.subarray(0, header.length)) ? plain.subarray(header.length) : undefined;
  }

  /** For bytes that are no message, such as another key. */
  encrypt(plain: Buffer): Buffer {
    return Buffer.concat(this.#encryptParts([plain]));
  }

  decrypt(blob: Buffer): Buffer | undefined {
    if (!this.#hmacKey) return decryptGcm(this.#aesKey, blob);
    const signedBytes = blob.length - HMAC_BYTES;
    if (signedBytes < 2 * BLOCK_BYTES || signedBytes % BLOCK_BYTES !== 0) return undefined;
    const expected = createHmac("sha256", this.#hmacKey).update(blob.subarray(0, signedBytes)).digest();
    if (!timingSafeEqual(expected, blob.subarray(signedBytes))) return undefined;
    const padded = this.#decryptCbc(blob, signedBytes);
    return padded.subarray(0, Math.max(0, padded.length - (padded.at(-1) as number)));
  }

  /** For CBC: the IV, the ciphertext, then HMAC-SHA256 of both. */
  #encryptParts(plain: Buffer[]): Buffer[] {
    if (!this.#hmacKey) return encryptGcm(this.#aesKey, plain);
    const iv = nextIv();
    const cipher = createCipheriv("aes-192-cbc", this.#aesKey, iv).setAutoPadding(false);
    const padding = BLOCK_BYTES - (totalLength(plain) % BLOCK_BYTES);
    plain.push(Buffer.allocUnsafe(padding).fill(padding));
    const parts = [iv, ...joinedIfSmall(plain).map((part) => cipher.update(part))];
    const hmac = createHmac("sha256", this.#hmacKey);
    for (const part of parts) hmac.update(part);
    parts.push(hmac.digest());
    return parts;
  }

  #decryptCbc(blob: Buffer, end: number): Buffer {
    return createDecipheriv("aes-192-cbc", this.#aesKey, blob.subarray(0, BLOCK_BYTES))
      .setAutoPadding(false)
      .update(blob.subarray(BLOCK_BYTES, end));
  }
}

/** The IV, the AES-256-GCM ciphertext, then the tag, which also covers `context`. */
export function encryptGcm(key: KeyObject, plain: Buffer[], context?: Buffer): Buffer[] {
  const iv = nextIv().subarray(0, GCM_IV_BYTES);
  const cipher = createCipheriv("aes-256-gcm", key, iv);
  if (context) cipher.setAAD(context);
  const parts = joinedIfSmall(plain).map((part) => cipher.update(part));
  cipher.final();
  return [iv, ...parts, cipher.getAuthTag()];
}

export function decryptGcm(key: KeyObject, blob: Buffer, context?: Buffer): Buffer | undefined {
  if (blob.length < GCM_IV_BYTES + GCM_TAG_BYTES) return undefined;
  const decipher = gcmDecipher(key, blob).setAuthTag(blob.subarray(-GCM_TAG_BYTES));
  if (context) decipher.setAAD(context);
  const plain = decipher.update(blob.subarray(GCM_IV_BYTES, -GCM_TAG_BYTES));
  try {
    decipher.final();
    return plain;
  } catch {
    return undefined;
  }
}

function gcmDecipher(key: KeyObject, blob: Buffer) {
  return createDecipheriv("aes-256-gcm", key, blob.subarray(0, GCM_IV_BYTES), { authTagLength: GCM_TAG_BYTES });
}

/** For a small message one copy costs less than several native calls. */
function joinedIfSmall(parts: Buffer[]): Buffer[] {
  return totalLength(parts) < 16_384 ? [Buffer.concat(parts)] : parts;
}

export function totalLength(parts: readonly Buffer[]): number {
  return parts.reduce((sum, part) => sum + part.length, 0);
}

let ivPool = Buffer.alloc(0);

/** One call to the random source serves many messages; no bytes are handed out twice. */
function nextIv(): Buffer {
  if (ivPool.length === 0) ivPool = randomFillSync(Buffer.allocUnsafeSlow(256 * BLOCK_BYTES));
  const iv = ivPool.subarray(0, BLOCK_BYTES);
  ivPool = ivPool.subarray(BLOCK_BYTES);
  return iv;
}
