import * as crypto from "node:crypto";
import { constants, type KeyObject, privateDecrypt, privateEncrypt, publicDecrypt, publicEncrypt } from "node:crypto";
import { promisify } from "node:util";

export type Hash = "sha1" | "sha224";

/** Salt's names for the algorithms. A peer that names none means SHA-1. */
export const ENCRYPTION_HASHES: ReadonlyMap<string, Hash> = new Map([
  ["OAEP-SHA1", "sha1"],
  ["OAEP-SHA224", "sha224"],
]);
export const SIGNING_HASHES: ReadonlyMap<string, Hash> = new Map([
  ["PKCS1v15-SHA1", "sha1"],
  ["PKCS1v15-SHA224", "sha224"],
]);

const signInPool = promisify(crypto.sign);

export function encryptOaep(publicKey: KeyObject, message: Buffer, hash: Hash): Buffer {
  return publicEncrypt({ key: publicKey, padding: constants.RSA_PKCS1_OAEP_PADDING, oaepHash: hash }, message);
}

/** Throws if the ciphertext was not made for this key. */
export function decryptOaep(privateKey: KeyObject, ciphertext: Buffer, hash: Hash): Buffer {
  return privateDecrypt({ key: privateKey, padding: constants.RSA_PKCS1_OAEP_PADDING, oaepHash: hash }, ciphertext);
}

/** PKCS#1 v1.5, on the thread pool. */
export function sign(privateKey: KeyObject, message: Buffer, hash: Hash): Promise<Buffer> {
  return signInPool(hash, message, privateKey);
}

/** As `sign`, for a caller that spreads its work over turns of the loop. */
export async function signCheaply(privateKey: KeyObject, message: Buffer, hash: Hash): Promise<Buffer> {
  return isQuickKey(privateKey) ? crypto.sign(hash, message, privateKey) : signInPool(hash, message, privateKey);
}

/** With a key of Salt's default size, a trip through the thread pool costs nearly half as much as the operation. */
export function isQuickKey(privateKey: KeyObject): boolean {
  return (privateKey.asymmetricKeyDetails?.modulusLength ?? 0) <= 2048;
}

export function verify(publicKey: KeyObject, message: Buffer, signature: Buffer, hash: Hash): boolean {
  return crypto.verify(hash, message, publicKey, signature);
}

/** X9.31 with no digest, as Salt uses it. Node's own X9.31 padding throws, so the block is built here. */
export function signX931(privateKey: KeyObject, message: Buffer): Buffer {
  const modulus = modulusOf(privateKey);
  const block = x931Block(message, modulus.length);
  const signature = privateEncrypt({ key: privateKey, padding: constants.RSA_NO_PADDING }, block);
  const complement = subtract(modulus, signature);
  return complement.compare(signature) < 0 ? complement : signature;
}

export function verifyX931(publicKey: KeyObject, message: Buffer, signature: Buffer): boolean {
  const modulus = modulusOf(publicKey);
  if (signature.length !== modulus.length || signature.compare(modulus) >= 0) return false;
  const recovered = publicDecrypt({ key: publicKey, padding: constants.RSA_NO_PADDING }, signature);
  const block = (recovered.at(-1) as number) % 16 === 12 ? recovered : subtract(modulus, recovered);
  return block.equals(x931Block(message, modulus.length));
}

function x931Block(message: Buffer, length: number): Buffer {
  const filler = Buffer.alloc(length - message.length - 3, 0xbb);
  return Buffer.concat([Buffer.of(0x6b), filler, Buffer.of(0xba), message, Buffer.of(0xcc)]);
}

function modulusOf(key: KeyObject): Buffer {
  return Buffer.from(key.export({ format: "jwk" }).n ?? "", "base64url");
}

function subtract(a: Buffer, b: Buffer): Buffer {
  const difference = BigInt(`0x${a.toString("hex")}`) - BigInt(`0x${b.toString("hex")}`);
  return Buffer.from(difference.toString(16).padStart(a.length * 2, "0"), "hex");
}
