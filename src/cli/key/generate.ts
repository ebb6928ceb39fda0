import type { KeyObject } from "node:crypto";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Config } from "../../config/config.js";
import { isValidId } from "../../keys/folders.js";
import { publicPem, readPrivateKey, signPublicPem, writeKeyPair } from "../../keys/key-pair.js";
import { readOwnKey } from "../../keys/master-key.js";
import { fingerprint, parsePublicKey } from "../../keys/pem.js";
import { keyOwner, replaceMasterKey } from "../../keys/replace-master-key.js";
import { writeAtomic } from "../../os/atomic-write.js";
import { errorCode, errorMessage, unlessMissing } from "../../util/errors.js";
import { DEFAULT_ALGORITHMS, newPrivateKey } from "../../wire/algorithms.js";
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

/** Keys are often made on another host than the master, or by a user who may not read its config. */
function configIfAny(line: KeyLine): Config | undefined {
  try {
    return line.config;
  } catch (error) {
    if (errorCode(error) !== "CONFIG_MISSING") warn(`taking key_type to be rsa: ${errorMessage(error)}`);
    return undefined;
  }
}

function isPkiDir(folder: string, { salt }: Config): boolean {
  const real = (path: string) => unlessMissing(() => realpathSync(path)) ?? resolve(path);
  return real(folder) === real(salt.pki_dir);
}

function showFingerprint(key: KeyObject): number {
  process.stdout.write(`return:\n    ${fingerprint(publicPem(key))}\n`);
  return 0;
}

export async function generateKeys(line: KeyLine): Promise<number> {
  const name = line.text("gen_keys", AS_TYPED) ?? "";
  const folder = line.text("gen_keys_dir", AS_TYPED) ?? ".";
  if (!isValidId(name)) throw usageError(`'${name}' cannot be the name of a key; --gen-keys-dir names its folder`);
  const path = join(folder, `${name}.pem`);
  const config = configIfAny(line);
  const master = config && isPkiDir(folder, config) ? config : undefined;
  const passphrases = { master: master?.salt.key_pass, signing: master?.salt.signing_key_pass };
  const role = name === "master" ? "master" : name === master?.salt.master_sign_key_name ? "signing" : undefined;
  const bits = keyBits(line, config?.salt.keysize ?? KEY_BITS.least);
  const passphrase = (role && passphrases[role]) ?? null;
  if (existsSync(path)) {
    warn(`${path} exists already, and was left as it is`);
    return showFingerprint(readPrivateKey(path, passphrase, passphrase ? "its passphrase" : "an empty passphrase"));
  }
  const key = newPrivateKey(config?.salt.key_type ?? DEFAULT_ALGORITHMS.key_type, bits);
  if (master && role === "master") return install(master, key);
  return showFingerprint(writeKeyPair(folder, name, key, passphrase, master && (await keyOwner(master))));
}

export function installMasterKey(line: KeyLine): Promise<number> {
  const path = line.text("install_master_key", AS_TYPED) ?? "";
  return install(line.config, readOwnKey(line.config, path, "key_pass"));
}

async function install(config: Config, key: KeyObject): Promise<number> {
  const folder = await replaceMasterKey(config, key);
  if (folder) warn(`the earlier key is now in ${folder}; a running master uses it until it is restarted`);
  return showFingerprint(key);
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
    : writeKeyPair(
        salt.pki_dir,
        salt.master_sign_key_name,
        newKey(),
        salt.signing_key_pass,
        await keyOwner(line.config),
      );
  // Minions verify it with their signing_algorithm. Before Salt 3008.7 a master had only the other option.
  const algorithm = line.config.origin("signing_algorithm") ? salt.signing_algorithm : salt.publish_signing_algorithm;
  writeAtomic(signaturePath, await signPublicPem(signingKey, pem, algorithm), { mode: 0o644 });
  process.stdout.write("return:\n    True\n");
  return 0;
}
