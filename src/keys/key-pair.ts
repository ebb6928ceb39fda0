import { createPrivateKey, createPublicKey, type KeyObject } from "node:crypto";
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeAtomic } from "../os/atomic-write.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { keyTypeOf, type SigningAlgorithm } from "../wire/algorithms.js";
import { sign } from "../wire/signatures.js";
import { cleanPem } from "./pem.js";

export type Owner = { uid: number; gid: number };

/** Writes `<name>.pem` and `<name>.pub` in the forms that Salt writes. */
export function writeKeyPair(
  folder: string,
  name: string,
  privateKey: KeyObject,
  passphrase?: string | null,
  owner?: Owner,
): KeyObject {
  const encryption = passphrase ? { cipher: "aes-256-cbc", passphrase } : {};
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const type = keyTypeOf(privateKey) === "rsa" ? "pkcs1" : "pkcs8";
  const pem = privateKey.export({ type, format: "pem", ...encryption });
  writeAtomic(join(folder, `${name}.pem`), pem, { mode: 0o400, durable: true, owner });
  writeAtomic(join(folder, `${name}.pub`), `${publicPem(privateKey)}\n`, { mode: 0o644, owner });
  return privateKey;
}

/** `passphraseOption` is the option to name if the key does not open. */
export function readPrivateKey(path: string, passphrase: string | null, passphraseOption: string): KeyObject {
  let pem = "";
  try {
    pem = cleanPem(readFileSync(path, "utf8"));
    const key = createPrivateKey({ key: pem, passphrase: passphrase ?? "" });
    if (!keyTypeOf(key)) throw new Error("Salt uses no key of its type, or this Node lacks the type");
    return key;
  } catch (cause) {
    const why = pem.includes("ENCRYPTED") ? `${passphraseOption} does not open it` : errorMessage(cause);
    throw new BrineError("MASTER_KEY_UNREADABLE", `cannot use the private key ${path}: ${why}`, {
      remedy: `Check the file's owner and ${passphraseOption}, or restore it from a backup. Minions trust no other key.`,
      cause,
    });
  }
}

/** With no final newline: some minions take one for a changed key. */
export function publicPem(privateKey: KeyObject): string {
  return cleanPem(createPublicKey(privateKey).export({ type: "spki", format: "pem" }).toString());
}

/** The `pub_sig` of `master_sign_pubkey`, which is also the content of the signature file. */
export async function signPublicPem(signingKey: KeyObject, pem: string, algorithm: SigningAlgorithm): Promise<string> {
  return `${(await sign(signingKey, Buffer.from(cleanPem(pem)), algorithm)).toString("base64")}\n`;
}
