import { spawnSync } from "node:child_process";
import type { Config } from "../config/config.js";
import { type LookUpSdb, loadConfig } from "../config/load.js";
import type { Value } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import { pack, unpack } from "../wire/codec.js";
import { findSalt } from "./find-salt.js";
import { HOW_TO_GET_SALT, isSupported, whyNoSalt } from "./needs.js";
import { PYTHON_PROGRAM } from "./program.js";

const TIMEOUT_MS = 60_000;
const MAX_OUTPUT_BYTES = 16 * 1024 * 1024;
const REMEDY = "Check the sdb profile that the address names; `salt-run sdb.get ADDRESS` tries it alone.";

/** The config with its `sdb://` values looked up. Python starts only if there are any. */
export function loadResolvedConfig(dir?: string): Config {
  return loadConfig(dir, lookUpSdb);
}

const lookUpSdb: LookUpSdb = (uris, { file, saltPython }) => {
  const salt = findSalt({ brine: { salt_python: saltPython ?? null } });
  if (!isSupported(salt)) {
    throw new BrineError("SALT_NEEDED", `the config value ${uris[0]} needs Salt's Python, and ${whyNoSalt(salt)}`, {
      remedy: HOW_TO_GET_SALT,
    });
  }
  const run = spawnSync(salt.python, [PYTHON_PROGRAM, "sdb"], {
    cwd: "/",
    input: pack({ config_file: file, uris }),
    stdio: ["pipe", "ignore", "pipe", "pipe"],
    timeout: TIMEOUT_MS,
    killSignal: "SIGKILL",
    maxBuffer: MAX_OUTPUT_BYTES,
  });
  const answer = run.output?.[3];
  if (run.status !== 0 || !answer?.length) {
    const why = run.error?.message ?? run.stderr.toString().trim().split("\n").at(-1);
    throw new BrineError("SDB_FAILED", `Salt could not look up the config's sdb:// values: ${why}`, { remedy: REMEDY });
  }
  const values = unpack(answer) as Value[];
  // Salt answers with the address itself, which would then serve as a password that anyone can guess.
  const unresolved = uris.find((uri, index) => values[index] === uri);
  if (unresolved !== undefined) {
    throw new BrineError("SDB_FAILED", `${unresolved} names no sdb profile with a driver`, { remedy: REMEDY });
  }
  return values;
};
