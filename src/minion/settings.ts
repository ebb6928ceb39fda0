import { createPrivateKey, createPublicKey, type KeyObject } from "node:crypto";
import { readFileSync } from "node:fs";
import { hostname, release, type } from "node:os";
import { join, resolve } from "node:path";
import { saltOptions } from "../config/salt-options.js";
import { mapping, optional, positiveSeconds, type Setting } from "../config/setting.js";
import { writeKeyPair } from "../keys/key-pair.js";
import { writeAtomic } from "../os/atomic-write.js";
import { pyRepr, pyStr } from "../python-compat/builtins.js";
import { type Dict, dict, isDict, type Value } from "../python-compat/value.js";
import { BrineError, errorMessage, unlessMissing } from "../util/errors.js";
import { type KeyType, keyTypeOf, newPrivateKey, requireAlgorithms } from "../wire/algorithms.js";
import { parseYaml } from "../yaml/parse.js";
import { MinionIdentity } from "./sign-in.js";

const KEY_BITS = 2048;

function word(expected: string): Setting<string | null> {
  return { fallback: null, expected, read: (value) => (typeof value === "string" && value) || undefined };
}

const idSetting: Setting<string | null> = {
  ...word("text"),
  read: (value) => word("").read(typeof value === "number" ? String(value) : value),
};

function invalid(file: string, problem: string, cause?: unknown): BrineError {
  return new BrineError("MINION_CONFIG_INVALID", `${file}: ${problem}`, { cause });
}

function readOptions(file: string): Dict {
  let options: Value;
  try {
    options = parseYaml(readFileSync(file, "utf8")) ?? new Map();
  } catch (cause) {
    throw invalid(file, errorMessage(cause), cause);
  }
  if (!isDict(options)) throw invalid(file, "expected lines of the form `option: value`");
  return options;
}

/** Reads `<dir>/minion`. The options have Salt's names; `ignored` lists those that this minion does not know. */
export function readSettings(dir: string) {
  const file = join(dir, "minion");
  const options = readOptions(file);
  function take<T>(name: string, setting: Setting<T>): T {
    const value = options.get(name) ?? null;
    options.delete(name);
    const read = value === null ? setting.fallback : setting.read(value);
    if (read !== undefined) return read;
    throw invalid(file, `${name} must be ${setting.expected}, not ${pyRepr(value)}`);
  }
  const algorithms = {
    key_type: take("key_type", saltOptions.key_type),
    signing_algorithm: take("signing_algorithm", saltOptions.signing_algorithm),
    encryption_algorithm: take("encryption_algorithm", saltOptions.encryption_algorithm),
    symmetric_algorithm: take("symmetric_algorithm", saltOptions.symmetric_algorithm),
  };
  requireAlgorithms(algorithms);
  const ownGrains = dict({ host: hostname(), kernel: type(), kernelrelease: release(), nodejs: process.versions.node });
  return {
    id: take("id", idSetting) ?? hostname(),
    host: take("master", word("one host name or address")) ?? "127.0.0.1",
    port: take("master_port", saltOptions.ret_port),
    publishPort: take("publish_port", optional(saltOptions.publish_port)) ?? undefined,
    sourceAddress: take("source_address", word("an address")) ?? undefined,
    filtering: take("zmq_filtering", saltOptions.zmq_filtering),
    acceptanceWaitMs: take("acceptance_wait_time", positiveSeconds(10)) * 1000,
    grains: new Map([...ownGrains, ...take("grains", mapping())]),
    algorithms,
    pkiDir: resolve(dir, take("pki_dir", word("a folder")) ?? "pki"),
    ignored: [...options.keys()].map(pyStr),
  };
}

/** Reads the minion's key files, which have Salt's names, and makes its own pair at the first start. */
export function openKeyFiles(pkiDir: string, type: KeyType) {
  const [ownFile, masterFile] = [join(pkiDir, "minion.pem"), join(pkiDir, "minion_master.pub")];
  const masterKey = readKey(masterFile, createPublicKey);
  const key = readKey(ownFile, createPrivateKey) ?? writeKeyPair(pkiDir, "minion", newPrivateKey(type, KEY_BITS));
  if (keyTypeOf(key) !== type) throw invalid(ownFile, `is no key of key_type ${type}`);
  const trustMaster = (trusted: KeyObject) =>
    writeAtomic(masterFile, trusted.export({ type: "spki", format: "pem" }).toString().trimEnd(), { mode: 0o644 });
  return { keys: new MinionIdentity(key), masterKey, trustMaster };
}

function readKey(file: string, parse: (pem: Buffer) => KeyObject): KeyObject | undefined {
  try {
    return unlessMissing(() => parse(readFileSync(file)));
  } catch (cause) {
    throw invalid(file, `cannot be read as a key (${errorMessage(cause)})`, cause);
  }
}
