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

const AES_KEY_BYTES = 24;
const HMAC_BYTES = 32;
const BLOCK_BYTES = 16;
const PREFIX = Buffer.from("pickle::");
export const NONCE_BYTES = 32;

/** Salt's key strings are the base64 of an AES-192 key and an HMAC key. */
export function newKeyString(): string {
  return randomBytes(AES_KEY_BYTES + HMAC_BYTES).toString("base64");
}

export function isKeyString(text: string): boolean {
  return /^[A-Za-z0-9+/]{75}=$/.test(text);
}

/** Compares in constant time; only the length, which is no secret, can show. */
export function sameSecret(a: Uint8Array | string, b: Uint8Array | string): boolean {
  const x = typeof a === "string" ? Buffer.from(a) : a;
  const y = typeof b === "string" ? Buffer.from(b) : b;
  return x.length === y.length && timingSafeEqual(x, y);
}

/** Salt's symmetric envelope: IV, AES-192-CBC, then HMAC-SHA256 of both. */
export class Crypticle {
  private readonly aesKey: KeyObject;
  private readonly hmacKey: KeyObject;

  constructor(readonly keyString: string) {
    const key = Buffer.from(keyString, "base64");
    this.aesKey = createSecretKey(key.subarray(0, AES_KEY_BYTES));
    this.hmacKey = createSecretKey(key.subarray(AES_KEY_BYTES));
  }

  /** Encrypts msgpack. A reply names its request by `nonce`. */
  seal(msgpack: Buffer, nonce?: Buffer): Buffer {
    return Buffer.concat(this.sealParts([msgpack], nonce));
  }

  /** As `seal`, in pieces both ways, so that a large file is never copied. */
  sealParts(msgpack: readonly Buffer[], nonce?: Buffer): Buffer[] {
    const iv = nextIv();
    const cipher = createCipheriv("aes-192-cbc", this.aesKey, iv).setAutoPadding(false);
    const plain = nonce ? [PREFIX, nonce, ...msgpack] : [PREFIX, ...msgpack];
    const length = totalLength(plain);
    const padding = BLOCK_BYTES - (length % BLOCK_BYTES);
    plain.push(Buffer.allocUnsafe(padding).fill(padding));
    // For a small message one copy costs less than several native calls.
    const parts = [iv, ...(length < 16_384 ? [Buffer.concat(plain)] : plain).map((part) => cipher.update(part))];
    const hmac = createHmac("sha256", this.hmacKey);
    for (const part of parts) hmac.update(part);
    parts.push(hmac.digest());
    return parts;
  }

  /** Whether a blob that starts with these bytes looks sealed with this key. Only `open` proves it. */
  recognises(start: Buffer): boolean {
    if (start.length < 2 * BLOCK_BYTES) return false;
    return PREFIX.equals(this.decrypt(start, 2 * BLOCK_BYTES).subarray(0, PREFIX.length));
  }

  /** The msgpack inside, or `undefined` if the blob was not sealed with this key (and `nonce`, if given). */
  open(blob: Buffer, nonce?: Buffer): Buffer | undefined {
    const signedBytes = blob.length - HMAC_BYTES;
    if (signedBytes < 2 * BLOCK_BYTES || signedBytes % BLOCK_BYTES !== 0) return undefined;
    const expected = createHmac("sha256", this.hmacKey).update(blob.subarray(0, signedBytes)).digest();
    if (!timingSafeEqual(expected, blob.subarray(signedBytes))) return undefined;
    const padded = this.decrypt(blob, signedBytes);
    const header = nonce ? Buffer.concat([PREFIX, nonce]) : PREFIX;
    if (!header.equals(padded.subarray(0, header.length))) return undefined;
    return padded.subarray(header.length, Math.max(0, padded.length - (padded.at(-1) as number)));
  }

  private decrypt(blob: Buffer, end: number): Buffer {
    return createDecipheriv("aes-192-cbc", this.aesKey, blob.subarray(0, BLOCK_BYTES))
      .setAutoPadding(false)
      .update(blob.subarray(BLOCK_BYTES, end));
  }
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
