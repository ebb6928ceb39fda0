import { type SpawnOptions, spawnSync } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { buffer, text } from "node:stream/consumers";
import type { Config } from "../config/config.js";
import { type LookUpSdb, loadConfig, readConfig } from "../config/load.js";
import { spawnChild } from "../os/child-process.js";
import type { Value } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import { pack, unpack } from "../wire/codec.js";
import { findSalt, type SaltInstall } from "./find-salt.js";
import { HOW_TO_GET_SALT, isSupported, whyNoSalt } from "./needs.js";
import { PYTHON_PROGRAM } from "./program.js";

const TIMEOUT_MS = 60_000;
const MAX_OUTPUT_BYTES = 16 * 1024 * 1024;
const REMEDY = "Check the sdb profile that the address names; `salt-run sdb.get ADDRESS` tries it alone.";

/** The config with its `sdb://` values looked up. Python starts only if there are any. */
export function loadResolvedConfig(dir?: string): Config {
  return loadConfig(dir, lookUpSdb);
}

/** For a running master, which must go on serving while Python looks the values up. */
export class ConfigReader {
  readonly #dir: string;
  readonly #salt: SaltInstall | undefined;
  #last: { uris: string; values: Promise<Value[]> } | undefined;

  constructor(dir: string, salt: SaltInstall | undefined) {
    this.#dir = dir;
    this.#salt = salt;
  }

  /** Unless `fresh`, addresses that are the same as last time keep their values. */
  async read({ fresh }: { fresh: boolean }): Promise<Config> {
    const { needed, finish } = readConfig(this.#dir);
    if (!needed) return finish([]);
    const uris = JSON.stringify(needed.uris);
    if (fresh || this.#last?.uris !== uris) {
      const last = { uris, values: lookUpInBackground(this.#salt, needed.uris, needed.at.file) };
      this.#last = last;
      last.values.catch(() => {
        if (this.#last === last) this.#last = undefined;
      });
    }
    return finish(await this.#last.values);
  }
}

const SPAWN_OPTIONS = {
  cwd: "/",
  stdio: ["pipe", "ignore", "pipe", "pipe"],
  timeout: TIMEOUT_MS,
  killSignal: "SIGKILL",
} satisfies SpawnOptions;

const lookUpSdb: LookUpSdb = (uris, { file, saltPython }) => {
  const python = pythonFor(findSalt({ brine: { salt_python: saltPython ?? null } }), uris);
  const input = pack({ config_file: file, uris });
  const run = spawnSync(python, [PYTHON_PROGRAM, "sdb"], { ...SPAWN_OPTIONS, input, maxBuffer: MAX_OUTPUT_BYTES });
  return valuesIn(run.status === 0 ? run.output[3] : undefined, uris, run.error?.message ?? run.stderr.toString());
};

async function lookUpInBackground(salt: SaltInstall | undefined, uris: string[], file: string): Promise<Value[]> {
  const child = spawnChild(pythonFor(salt, uris), [PYTHON_PROGRAM, "sdb"], SPAWN_OPTIONS);
  const ended = once(child, "exit");
  const [stdin, , stderr, output] = child.stdio as unknown as [Socket, null, Socket, Socket];
  // A Python that ends early says why on stderr.
  stdin.on("error", () => {}).end(pack({ config_file: file, uris }));
  const [[status, signal], errors, answer] = await Promise.all([ended, text(stderr), buffer(output)]);
  return valuesIn(status === 0 ? answer : undefined, uris, signal ? `it was ended by ${signal}` : errors);
}

function pythonFor(salt: SaltInstall | undefined, uris: string[]): string {
  if (isSupported(salt)) return salt.python;
  throw new BrineError("SALT_NEEDED", `the config value ${uris[0]} needs Salt's Python, and ${whyNoSalt(salt)}`, {
    remedy: HOW_TO_GET_SALT,
  });
}

function valuesIn(answer: Buffer | null | undefined, uris: string[], errors: string): Value[] {
  if (!answer?.length) {
    const why = errors.trim().split("\n").at(-1);
    throw new BrineError("SDB_FAILED", `Salt could not look up the config's sdb:// values: ${why}`, { remedy: REMEDY });
  }
  const values = unpack(answer) as Value[];
  // Salt answers with the address itself, which would then serve as a password that anyone can guess.
  const unresolved = uris.find((uri, index) => values[index] === uri);
  if (unresolved !== undefined) {
    throw new BrineError("SDB_FAILED", `${unresolved} names no sdb profile with a driver`, { remedy: REMEDY });
  }
  return values;
}
