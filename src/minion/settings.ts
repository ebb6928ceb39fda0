import { createPrivateKey, createPublicKey, type KeyObject } from "node:crypto";
import { readFileSync } from "node:fs";
import { hostname, release, type } from "node:os";
import { join, resolve } from "node:path";
import { writeKeyPair } from "../keys/key-pair.js";
import { writeAtomic } from "../os/atomic-write.js";
import { pyRepr, pyStr } from "../python-compat/builtins.js";
import { type Dict, dict, isDict, PyFloat, type Value } from "../python-compat/value.js";
import { BrineError, errorMessage, unlessMissing } from "../util/errors.js";
import {
  type AlgorithmOptions,
  CIPHERS,
  DEFAULT_ALGORITHMS,
  ENCRYPTION_ALGORITHMS,
  KEY_TYPES,
  type KeyType,
  keyTypeOf,
  newPrivateKey,
  requireAlgorithms,
  SIGNING_ALGORITHMS,
} from "../wire/algorithms.js";
import { parseYaml } from "../yaml/parse.js";
import { MinionIdentity } from "./sign-in.js";

const KEY_BITS = 2048;

const isText = (value: Value): value is string => typeof value === "string" && value !== "";
const isId = (value: Value): value is string | number => isText(value) || typeof value === "number";
const isFlag = (value: Value): value is boolean => typeof value === "boolean";
const isPort = (value: Value): value is number => typeof value === "number" && value > 0 && value < 65_536;
const isSeconds = (value: Value): value is number | PyFloat =>
  (typeof value === "number" && value > 0) || (value instanceof PyFloat && value.value > 0);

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
  function take<T extends Value>(name: string, fits: (value: Value) => value is T, expected: string): T | undefined {
    const value = options.get(name) ?? null;
    options.delete(name);
    if (value === null) return undefined;
    if (fits(value)) return value;
    throw invalid(file, `${name} must be ${expected}, not ${pyRepr(value)}`);
  }
  function choose<T extends string>(name: keyof AlgorithmOptions, choices: readonly T[]): T {
    const fits = (value: Value): value is T => choices.some((choice) => choice === value);
    return take(name, fits, `one of ${choices.join(", ")}`) ?? (DEFAULT_ALGORITHMS[name] as T);
  }
  const algorithms = {
    key_type: choose("key_type", KEY_TYPES),
    signing_algorithm: choose("signing_algorithm", SIGNING_ALGORITHMS),
    encryption_algorithm: choose("encryption_algorithm", ENCRYPTION_ALGORITHMS),
    symmetric_algorithm: choose("symmetric_algorithm", CIPHERS),
  };
  requireAlgorithms(algorithms);
  const wait = take("acceptance_wait_time", isSeconds, "a number of seconds");
  const ownGrains = dict({ host: hostname(), kernel: type(), kernelrelease: release(), nodejs: process.versions.node });
  return {
    id: pyStr(take("id", isId, "text") ?? hostname()),
    host: take("master", isText, "one host name or address") ?? "127.0.0.1",
    port: take("master_port", isPort, "a port number") ?? 4506,
    publishPort: take("publish_port", isPort, "a port number"),
    sourceAddress: take("source_address", isText, "an address"),
    filtering: take("zmq_filtering", isFlag, "True or False"),
    acceptanceWaitMs: wait === undefined ? undefined : (wait instanceof PyFloat ? wait.value : wait) * 1000,
    grains: new Map([...ownGrains, ...(take("grains", isDict, "a map") ?? [])]),
    algorithms,
    pkiDir: resolve(dir, take("pki_dir", isText, "a folder") ?? "pki"),
    ignored: [...options.keys()].map(pyStr),
  };
}

/** The minion's key files, under Salt's names. */
export class KeyFiles {
  readonly #pkiDir: string;

  constructor(pkiDir: string) {
    this.#pkiDir = pkiDir;
  }

  /** Makes a pair at the first start. */
  ownKeys(type: KeyType): MinionIdentity {
    const key =
      this.#read("minion.pem", createPrivateKey) ?? writeKeyPair(this.#pkiDir, "minion", newPrivateKey(type, KEY_BITS));
    if (keyTypeOf(key) !== type) throw invalid(join(this.#pkiDir, "minion.pem"), `is no key of key_type ${type}`);
    return new MinionIdentity(key);
  }

  masterKey(): KeyObject | undefined {
    return this.#read("minion_master.pub", createPublicKey);
  }

  trustMaster(key: KeyObject): void {
    const pem = key.export({ type: "spki", format: "pem" }).toString().trimEnd();
    writeAtomic(join(this.#pkiDir, "minion_master.pub"), pem, { mode: 0o644 });
  }

  #read(name: string, parse: (pem: Buffer) => KeyObject): KeyObject | undefined {
    const file = join(this.#pkiDir, name);
    try {
      return unlessMissing(() => parse(readFileSync(file)));
    } catch (cause) {
      throw invalid(file, `cannot be read as a key (${errorMessage(cause)})`, cause);
    }
  }
}
