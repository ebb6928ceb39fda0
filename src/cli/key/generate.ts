import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isValidId } from "../../keys/folders.js";
import { publicPem, readPrivateKey, signPublicPem, writeKeyPair } from "../../keys/key-pair.js";
import { readOwnKey } from "../../keys/master-key.js";
import { fingerprint, parsePublicKey } from "../../keys/pem.js";
import { writeAtomic } from "../../os/atomic-write.js";
import { errorCode, errorMessage } from "../../util/errors.js";
import { DEFAULT_ALGORITHMS, type KeyType, newPrivateKey } from "../../wire/algorithms.js";
import { EXIT, Exit, usageError, warn } from "../exit.js";
import type { KeyLine } from "./options.js";

const KEY_BITS = { least: 2048, most: 32_768 };
const AS_TYPED = { fromConfig: false };

function keyBits(line: KeyLine, byDefault: number): number {
  const bits = line.number("keysize", "integer", AS_TYPED) ?? byDefault;
  if (bits < KEY_BITS.least) throw usageError(`The minimum value for keysize is ${KEY_BITS.least}`);
  if (bits > KEY_BITS.most) throw usageError(`The maximum value for keysize is ${KEY_BITS.most}`);
  return bits;
}

/** Needs no config, since keys are often made on another host than the master, or by a user who may not read it. */
function configuredKeyType(line: KeyLine): KeyType {
  try {
    return line.config.salt.key_type;
  } catch (error) {
    if (errorCode(error) !== "CONFIG_MISSING") warn(`taking key_type to be rsa: ${errorMessage(error)}`);
    return DEFAULT_ALGORITHMS.key_type;
  }
}

export function generateKeys(line: KeyLine): number {
  const name = line.text("gen_keys", AS_TYPED) ?? "";
  const folder = line.text("gen_keys_dir", AS_TYPED) ?? ".";
  if (!isValidId(name)) throw usageError(`'${name}' cannot be the name of a key; --gen-keys-dir names its folder`);
  const bits = keyBits(line, KEY_BITS.least);
  const path = join(folder, `${name}.pem`);
  const exists = existsSync(path);
  if (exists) warn(`${path} exists already, and was left as it is`);
  const key = exists
    ? readPrivateKey(path, null, "an empty passphrase")
    : writeKeyPair(folder, name, newPrivateKey(configuredKeyType(line), bits));
  process.stdout.write(`return:\n    ${fingerprint(publicPem(key))}\n`);
  return 0;
}

export async function generateSignature(line: KeyLine): Promise<number> {
  const { salt } = line.config;
  const failure = (message: string) => new Exit(EXIT.failed, `ERROR: ${message}`);
  const publicPath = line.text("pub") ?? join(salt.pki_dir, "master.pub");
  const privatePath = line.text("priv") ?? join(salt.pki_dir, `${salt.master_sign_key_name}.pem`);
  const signaturePath = join(line.text("signature_path") ?? salt.pki_dir, salt.master_pubkey_signature);
  const pem = existsSync(publicPath) ? readFileSync(publicPath, "utf8") : "";
  if (!parsePublicKey(pem)) throw failure(`there is no public key in ${publicPath}`);
  if (existsSync(signaturePath)) throw failure(`${signaturePath} exists already; remove it first`);
  const mayCreate = line.flag("auto_create") && !line.isGiven("priv");
  if (!existsSync(privatePath) && !mayCreate)
    throw failure(`there is no key ${privatePath}; --auto-create makes the usual one`);

  const newKey = () => newPrivateKey(salt.key_type, keyBits(line, salt.keysize));
  const signingKey = existsSync(privatePath)
    ? readOwnKey(line.config, privatePath, "signing_key_pass")
    : writeKeyPair(salt.pki_dir, salt.master_sign_key_name, newKey(), salt.signing_key_pass);
  // Minions verify it with their signing_algorithm. Before Salt 3008.7 a master had only the other option.
  const algorithm = line.config.origin("signing_algorithm") ? salt.signing_algorithm : salt.publish_signing_algorithm;
  writeAtomic(signaturePath, await signPublicPem(signingKey, pem, algorithm), { mode: 0o644 });
  process.stdout.write("return:\n    True\n");
  return 0;
}
