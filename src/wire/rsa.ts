import { constants, type KeyObject, privateDecrypt, privateEncrypt, publicDecrypt, publicEncrypt } from "node:crypto";
import { hashOf, type Oaep } from "./algorithms.js";

function padded(key: KeyObject, algorithm: Oaep) {
  return { key, padding: constants.RSA_PKCS1_OAEP_PADDING, oaepHash: hashOf(algorithm) as string };
}

export function encryptOaep(publicKey: KeyObject, message: Buffer, algorithm: Oaep): Buffer {
  return publicEncrypt(padded(publicKey, algorithm), message);
}

/** Throws if the ciphertext was not made for this key. */
export function decryptOaep(privateKey: KeyObject, ciphertext: Buffer, algorithm: Oaep): Buffer {
  return privateDecrypt(padded(privateKey, algorithm), ciphertext);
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
