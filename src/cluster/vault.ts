import { createHash, createHmac, hkdfSync, type KeyObject } from "node:crypto";
import { Crypticle } from "../wire/crypticle.js";

const KEY_STRING_BYTES = 56;

/** The keys that members derive from the master's private key. All that they put in NATS goes through here. */
export class Vault {
  /** Tells one master key from another, and reveals nothing of it. */
  readonly fingerprint: string;
  readonly #root: Buffer;
  readonly #crypticle: Crypticle;

  constructor(masterKey: KeyObject) {
    // The primes, unlike the file's bytes, are the same however the key was saved.
    const { p = "", q = "" } = masterKey.export({ format: "jwk" });
    this.#root = Buffer.from(hkdfSync("sha256", [p, q].sort().join(), "brine", "cluster", 32));
    this.fingerprint = this.alias("fingerprint");
    this.#crypticle = this.derive("messages");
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

  derive(...purpose: string[]): Crypticle {
    const key = hkdfSync("sha256", this.#root, digest(JSON.stringify(purpose)), "key", KEY_STRING_BYTES);
    return new Crypticle(Buffer.from(key).toString("base64"));
  }
}

function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}
