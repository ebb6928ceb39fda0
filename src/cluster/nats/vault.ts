import { createHash, createHmac, hkdfSync, type KeyObject } from "node:crypto";
import { type Cipher, DEFAULT_ALGORITHMS } from "../../wire/algorithms.js";
import { Crypticle, KEY_BYTES } from "../../wire/crypticle.js";

/** The keys that members derive from the master's private key. All that they put in NATS goes through here. */
export class Vault {
  /** Tells one master key from another, and reveals nothing of it. */
  readonly fingerprint: string;
  readonly #root: Buffer;
  readonly #crypticle: Crypticle;

  constructor(masterKey: KeyObject) {
    this.#root = Buffer.from(hkdfSync("sha256", secretOf(masterKey), "brine", "cluster", 32));
    this.fingerprint = this.alias("fingerprint");
    this.#crypticle = this.derive(DEFAULT_ALGORITHMS.symmetric_algorithm, "messages");
  }

  /** What is sealed for one `place` opens nowhere else, so it cannot be copied to another. */
  seal(plain: Buffer, place: string): Buffer {
    return this.#crypticle.seal(plain, digest(place));
  }

  open(blob: Buffer, place: string): Buffer | undefined {
    return this.#crypticle.open(blob, digest(place));
  }

  /** A name that NATS may see. */
  alias(name: string): string {
    return createHmac("sha256", this.#root).update(name).digest("hex").slice(0, 32);
  }

  derive(cipher: Cipher, ...purpose: string[]): Crypticle {
    const info = cipher === DEFAULT_ALGORITHMS.symmetric_algorithm ? "key" : cipher;
    const key = hkdfSync("sha256", this.#root, digest(JSON.stringify(purpose)), info, KEY_BYTES[cipher]);
    return new Crypticle(Buffer.from(key).toString("base64"));
  }
}

/** RSA's primes or another key's seed, which unlike the file's bytes are the same however the key was saved. */
function secretOf(key: KeyObject): string {
  const { p, q, d, priv } = key.export({ format: "jwk" });
  const secret = p && q ? [p, q].sort().join() : (d ?? priv);
  if (typeof secret !== "string") throw new Error("the master's key holds no secret to derive the cluster's keys from");
  return secret;
}

function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}
