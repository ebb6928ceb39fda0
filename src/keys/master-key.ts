import type { KeyObject } from "node:crypto";
import { existsSync, lstatSync, readdirSync, readFileSync, statSync } from "node:fs";
import { userInfo } from "node:os";
import { dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import type { Logger } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { BrineError, unlessMissing } from "../util/errors.js";
import { keyTypeOf, newPrivateKey, requireAlgorithms, type SigningAlgorithm } from "../wire/algorithms.js";
import { verify } from "../wire/signatures.js";
import { publicPem, readPrivateKey, signPublicPem, writeKeyPair } from "./key-pair.js";
import { namedCopies } from "./named-copies.js";
import { cleanPem, parsePublicKey } from "./pem.js";

export interface MasterKey {
  readonly privateKey: KeyObject;
  readonly publicPem: string;
  /** `undefined` unless `master_sign_pubkey` is on. */
  publicPemSignature(algorithm: SigningAlgorithm): Promise<string> | undefined;
}

/** The master's private key, or `undefined` on a new master. Throws where a new key would be a mistake. */
export function findMasterKey(config: Config): KeyObject | undefined {
  const { pki_dir } = config.salt;
  requireAlgorithms(config.salt);
  const path = join(pki_dir, "master.pem");
  if (lstatSync(path, { throwIfNoEntry: false })) return readOwnKey(config, path, "key_pass");
  const afresh = `brine-key -c ${config.dir} --gen-keys master --gen-keys-dir ${pki_dir}`;
  // Either a copy has lost the links, or they were removed to get rid of the key. Only the operator knows which.
  const [copy] = namedCopies(config);
  if (copy) {
    throw new BrineError(
      "MASTER_KEY_MISSING",
      `${pki_dir} has no master.pem, yet the earlier key is still in ${copy}`,
      {
        remedy: `To keep that key, run: ln -s ${copy} ${path}. To replace it, run: ${afresh}`,
      },
    );
  }
  const evidence = signsOfAnEarlierKey(config).find(existsSync);
  if (!evidence) return undefined;
  const setting = config.origin("pki_dir") ?? config.origin("root_dir");
  const folder = setting ? `${pki_dir} (from ${setting})` : pki_dir;
  throw new BrineError("MASTER_KEY_MISSING", `${folder} has no master.pem, yet ${evidence} exists`, {
    remedy:
      "Minions refuse a new master key, so none was made. Correct pki_dir or restore master.pem. " +
      `To start afresh, run: ${afresh}`,
  });
}

/** The master's key or its signing key. Salt starts on one of the wrong type, and then no minion can sign in. */
export function readOwnKey({ salt }: Config, path: string, passphrase: "key_pass" | "signing_key_pass"): KeyObject {
  const key = readPrivateKey(path, salt[passphrase], passphrase);
  if (keyTypeOf(key) === salt.key_type) return key;
  throw new BrineError("ALGORITHMS_CONFLICT", `key_type is ${salt.key_type}, but ${path} is ${keyTypeOf(key)}`);
}

function signsOfAnEarlierKey({ dir, salt }: Config): string[] {
  const { pki_dir, root_dir, cachedir, master_sign_key_name } = salt;
  const otherKeys = (unlessMissing(() => readdirSync(pki_dir)) ?? []).filter(
    (name) => name === "master.pub" || (name.endsWith(".pem") && name !== `${master_sign_key_name}.pem`),
  );
  const usualFolders = [join(pki_dir, "master"), join(dirname(pki_dir), "master"), join(dir, "pki/master")];
  return [
    ...otherKeys.map((name) => join(pki_dir, name)),
    ...[...usualFolders, join(root_dir, "etc/salt/pki/master")].map((folder) => join(folder, "master.pem")),
    join(cachedir, "brine/shared-key"),
    join(cachedir, `.${salt.user ?? userInfo().username}_key`),
    ...(unlessMissing(() => readdirSync(join(cachedir, "sessions"))) ?? []).map((id) => join(cachedir, "sessions", id)),
  ];
}

export function loadMasterKey(config: Config, log: Logger): MasterKey {
  const { pki_dir, key_type, keysize, key_pass } = config.salt;
  let privateKey = findMasterKey(config);
  if (!privateKey) {
    privateKey = writeKeyPair(pki_dir, "master", newPrivateKey(key_type, keysize), key_pass);
    log.warn({ pki_dir }, "made a new master key pair");
  }
  warnIfExposed(join(pki_dir, "master.pem"), log);
  const pem = publicPem(privateKey);
  const path = join(pki_dir, "master.pub");
  const stored = unlessMissing(() => readFileSync(path, "utf8"));
  if (stored === undefined) writeAtomic(path, `${pem}\n`, { mode: 0o644 });
  else if (cleanPem(stored) !== pem) log.warn({ path }, "master.pub does not belong to master.pem, and is not used");
  return { privateKey, publicPem: pem, publicPemSignature: signatureSource(config, pem, log) };
}

function warnIfExposed(path: string, log: Logger): void {
  const [file = 0, folder = 0] = [path, dirname(path)].map((each) => statSync(each, { throwIfNoEntry: false })?.mode);
  if (file & 0o004 && folder & 0o001) log.warn({ path }, "other users can read the master's key; run chmod 400 on it");
}

function newSigningKey({ salt }: Config, path: string, log: Logger): KeyObject {
  const { pki_dir, master_sign_key_name, key_type, keysize, signing_key_pass } = salt;
  const names = ["master_sign.pem", "master_sign.pub", `${master_sign_key_name}.pub`];
  const evidence = names.map((name) => join(pki_dir, name)).find(existsSync);
  if (evidence) throw new BrineError("MASTER_KEY_MISSING", `${path} is missing, yet ${evidence} exists`);
  log.warn({ path }, "made a new signing key pair; minions need its public half");
  return writeKeyPair(pki_dir, master_sign_key_name, newPrivateKey(key_type, keysize), signing_key_pass);
}

/** A bad signature does not stop the start: minions that do not verify it, or use another algorithm, still work. */
function readStoredSignature({ salt }: Config, pem: string, log: Logger): string {
  const { pki_dir, signing_algorithm } = salt;
  const read = (path: string) => unlessMissing(() => cleanPem(readFileSync(path, "utf8")));
  const path = join(pki_dir, salt.master_pubkey_signature);
  const stored = read(path);
  if (stored === undefined) {
    throw new BrineError("PUBKEY_SIGNATURE_MISSING", `master_use_pubkey_signature is on, but ${path} is missing`);
  }
  const signer = parsePublicKey(read(join(pki_dir, `${salt.master_sign_key_name}.pub`)) ?? "");
  if (signer && !verify(signer, Buffer.from(pem), Buffer.from(stored, "base64"), signing_algorithm)) {
    const facts = { path, signing_algorithm, remedy: "Remove the file, and run: brine-key --gen-signature" };
    log.error(facts, "the stored signature of master.pub does not verify, so minions that check it cannot sign in");
  }
  return stored;
}

function signatureSource(config: Config, pem: string, log: Logger): MasterKey["publicPemSignature"] {
  const { salt } = config;
  if (!salt.master_sign_pubkey) return () => undefined;
  if (salt.master_use_pubkey_signature) {
    const stored = readStoredSignature(config, pem, log);
    return () => Promise.resolve(stored);
  }
  const path = join(salt.pki_dir, `${salt.master_sign_key_name}.pem`);
  const signingKey = lstatSync(path, { throwIfNoEntry: false })
    ? readOwnKey(config, path, "signing_key_pass")
    : newSigningKey(config, path, log);
  const signatures: Partial<Record<SigningAlgorithm, Promise<string>>> = {};
  return (algorithm) => {
    signatures[algorithm] ??= signPublicPem(signingKey, pem, algorithm);
    return signatures[algorithm];
  };
}
