// The master's costly crypto, away from the main thread.
import type { KeyObject } from "node:crypto";
import { availableParallelism } from "node:os";
import pLimit from "p-limit";
import type { Oaep, SigningAlgorithm } from "./algorithms.js";
import { PooledRaw, type Raw } from "./codec.js";
import type { Crypticle } from "./crypticle.js";
import { asBuffer } from "./crypto-tasks.js";
import { CryptoThreads } from "./crypto-threads.js";

/** Below this, the trip to a thread costs the main thread nearly as much as the cipher. */
export const THREAD_CIPHER_BYTES = 256 * 1024;
/** The main thread can feed about this many with sign-ins. */
export const KEY_THREADS = Math.min(availableParallelism(), 8);
/** A large message keeps its thread busy for long, so one core is left to the main thread. */
const CIPHER_THREADS = Math.max(1, Math.min(availableParallelism() - 1, 4));

// Two sets, so that no sign-in waits behind a return of 100 MB.
const keyThreads = new CryptoThreads({ maxThreads: KEY_THREADS, tasksPerThread: 4, allowanceMs: 20 });
const cipherThreads = new CryptoThreads({ maxThreads: CIPHER_THREADS, tasksPerThread: 1, allowanceMs: 0 });
/** A whole fleet may ask for one cached reply, and each needs a copy only once its turn has come. */
const sealing = pLimit(2 * CIPHER_THREADS);

const fromText = (text: string): Buffer => Buffer.from(text, "latin1");

export async function signOffThread(key: KeyObject, message: Buffer, algorithm: SigningAlgorithm): Promise<Buffer> {
  return fromText(await keyThreads.run("sign", key, message.toString("latin1"), algorithm));
}

/** See the task of the same name. */
export async function wrapKeys(
  keys: { master: KeyObject; minion: KeyObject },
  padding: Oaep,
  sealedToken: Buffer | undefined,
  secrets: string[],
): Promise<{ token: Buffer | undefined; wrapped: Buffer[] | undefined }> {
  const sealed = sealedToken?.toString("latin1");
  const { token, wrapped } = await keyThreads.run("wrapKeys", keys.master, keys.minion, padding, sealed, secrets);
  return { token: token === undefined ? undefined : fromText(token), wrapped: wrapped?.map(fromText) };
}

/** As `Crypticle.sealParts`. A pooled buffer is lent to the thread and then released; any other may be in a cache. */
export async function sealOffThread({ keyString }: Crypticle, reply: Raw, nonce: Buffer): Promise<Buffer[]> {
  const parts = await sealing(() => {
    const msgpack = reply instanceof PooledRaw ? reply.bytes : new Uint8Array(reply.bytes);
    // A view would be sent with all the memory behind it.
    return cipherThreads.run("seal", keyString, msgpack, new Uint8Array(nonce));
  });
  const returned = parts.pop();
  if (reply instanceof PooledRaw) reply.release(returned?.buffer);
  return parts.map(asBuffer);
}

/** As `Crypticle.open`, but it takes away the memory behind `blob`. */
export async function openOffThread({ keyString }: Crypticle, blob: Buffer): Promise<Buffer | undefined> {
  const plain = await cipherThreads.run("open", keyString, blob);
  return plain && asBuffer(plain);
}
