import { createHash, type KeyObject } from "node:crypto";
import { sameSecret } from "../wire/crypticle.js";
import { verifyToken } from "../wire/signatures.js";
import { parsePublicKey } from "./pem.js";

export const digestOfKey = (pem: string): string => createHash("sha256").update(pem).digest("base64url");

/** One accepted key. A replaced key is a new object, so nothing learnt about the old one carries over. */
export class AcceptedKey {
  #parsed: KeyObject | undefined;
  #digest: string | undefined;
  #knownToken: Uint8Array | undefined;

  constructor(
    readonly id: string,
    readonly pem: string,
  ) {}

  /** `undefined` if the file is damaged. */
  get publicKey(): KeyObject | undefined {
    this.#parsed ??= parsePublicKey(this.pem);
    return this.#parsed;
  }

  get digest(): string {
    this.#digest ??= digestOfKey(this.pem);
    return this.#digest;
  }

  /** Whether `tok` was signed with this key. It changes only with ML-DSA, and there only with the process. */
  signed(token: Buffer): boolean {
    if (this.#knownToken && sameSecret(this.#knownToken, token)) return true;
    if (!this.publicKey || !verifyToken(this.publicKey, token)) return false;
    // Not `Buffer.from`, whose result would keep a slab of 8 KiB alive for each minion.
    this.#knownToken = new Uint8Array(token);
    return true;
  }
}
