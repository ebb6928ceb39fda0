// What a crypto thread can do. A task keeps no state, so it gives the same on any thread.
import type { KeyObject } from "node:crypto";
import type { Oaep, SigningAlgorithm } from "./algorithms.js";
import { Crypticle } from "./crypticle.js";
import { decryptOaep, encryptOaep } from "./rsa.js";
import { signSync } from "./signatures.js";

/** A `Buffer` arrives on another thread as a plain `Uint8Array`. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

function unlessItFails<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Short byte strings cross as latin1 text, which costs the main thread far less than a buffer each. */
export const TASKS = {
  sign(key: KeyObject, message: string, algorithm: SigningAlgorithm): string {
    return signSync(key, Buffer.from(message, "latin1"), algorithm).toString("latin1");
  },

  /**
   * Opens the minion's token, and encrypts `secrets` and then the token for it. `token` is `undefined` if it was not
   * made for the master's key, and `wrapped` if the minion's key cannot carry them.
   */
  wrapKeys(
    masterKey: KeyObject,
    minionKey: KeyObject,
    padding: Oaep,
    sealedToken: string | undefined,
    secrets: string[],
  ) {
    const open = (sealed: string) => decryptOaep(masterKey, Buffer.from(sealed, "latin1"), padding).toString("latin1");
    const wrap = (plain: string) => encryptOaep(minionKey, Buffer.from(plain, "latin1"), padding).toString("latin1");
    const token = sealedToken === undefined ? undefined : unlessItFails(() => open(sealedToken));
    return { token, wrapped: unlessItFails(() => (token === undefined ? secrets : [...secrets, token]).map(wrap)) };
  },

  /** Gives `msgpack` back as the last piece, so that its memory can be used again. */
  seal(keyString: string, msgpack: Uint8Array, nonce: Uint8Array): Uint8Array[] {
    return [...new Crypticle(keyString).sealParts(asBuffer(msgpack), asBuffer(nonce)), msgpack];
  },

  open(keyString: string, blob: Uint8Array): Uint8Array | undefined {
    return new Crypticle(keyString).open(asBuffer(blob));
  },
};

export type TaskName = keyof typeof TASKS;
export type Arguments<Name extends TaskName> = Parameters<(typeof TASKS)[Name]>;
export type Result<Name extends TaskName> = ReturnType<(typeof TASKS)[Name]>;
export type TaskReply = [result: unknown, failure?: string];

export function runTask<Name extends TaskName>(name: Name, args: Arguments<Name>): Result<Name> {
  return (TASKS[name] as (...args: unknown[]) => Result<Name>)(...args);
}

/** Well above the slabs that Node cuts small buffers from, so memory of this size belongs to one value alone. */
const MOVED_BYTES = 128 * 1024;

const isLarge = (value: unknown): value is Uint8Array => value instanceof Uint8Array && value.length >= MOVED_BYTES;

/** The memory of the large byte strings among `values`, which moves to the other thread in place of being copied. */
export function movable(values: readonly unknown[]): ArrayBuffer[] {
  return values.filter(isLarge).map(({ buffer }) => buffer as ArrayBuffer);
}
