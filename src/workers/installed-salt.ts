// What the Salt on this host knows, which may be more than Brine does.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Config } from "../config/config.js";
import { followInstalled, type InstalledOptions } from "../config/installed-options.js";
import { StateFile } from "../os/state-file.js";
import { PyFloat, type Value } from "../python-compat/value.js";
import { BrineError, errorMessage, unlessMissing } from "../util/errors.js";
import { VERSION } from "../util/version.js";
import { outputOf, type SaltInstall } from "./find-salt.js";
import { isSupported } from "./needs.js";

/** The newest release of each series that the tests run against, oldest first. */
export const NEWEST_TESTED: readonly string[] = ["3006.30", "3007.17", "3008.7"];

const ASKING_PROGRAM = fileURLToPath(new URL("../../python/salt_options.py", import.meta.url));

interface Answer {
  names: string[];
  defaults: Record<string, unknown>;
}

interface Asking {
  remember: boolean;
  warn(message: string): void;
}

/** A sentence, if the release came out after those that Brine was tested with. */
export function untestedRelease(salt: SaltInstall | undefined): string | undefined {
  if (!salt) return undefined;
  const tested = NEWEST_TESTED.find((release) => release.startsWith(`${salt.major}.`)) ?? NEWEST_TESTED.at(-1);
  const [major = 0, minor = 0] = tested?.split(".").map(Number) ?? [];
  if (salt.major < major || (salt.major === major && salt.minor <= minor)) return undefined;
  return `Salt ${salt.version} is newer than ${tested}, the newest that Brine ${VERSION} was tested with`;
}

/**
 * The config with the installed Salt's defaults. Throws if it sets an option of that Salt which Brine has not classed.
 * With `remember`, Python is asked only once for each installation.
 */
export function followSalt(config: Config, salt: SaltInstall | undefined, options: Asking): Config {
  return saltFollower(config.salt.cachedir, salt, options)(config);
}

/** `followSalt` for any number of configs, with one question to Python. */
export function saltFollower(
  cachedir: string,
  salt: SaltInstall | undefined,
  { remember, warn }: Asking,
): (config: Config) => Config {
  if (!isSupported(salt)) return (config) => config;
  const untested = untestedRelease(salt);
  if (untested) warn(untested);
  let answer: Answer;
  try {
    answer = remember ? rememberedAnswer(salt, cachedir, warn) : ask(salt.python);
  } catch (cause) {
    const problem = `Salt ${salt.version} at ${salt.python} did not list its options: ${errorMessage(cause)}`;
    if (untested) {
      const remedy = 'Repair that Salt, or set brine.salt_python to "none" to run without it.';
      throw new BrineError("SALT_PYTHON_UNUSABLE", problem, { remedy, cause });
    }
    // Brine's own tables hold for this release, and a broken Python must not keep the minions from their master.
    warn(problem);
    return (config) => config;
  }
  return (config) => withSignatureFile(followInstalled(config, optionsIn(answer, salt.version)), answer);
}

export function askOptions({ python, version }: Pick<SaltInstall, "python" | "version">): InstalledOptions {
  return optionsIn(ask(python), version);
}

function ask(python: string): Answer {
  return JSON.parse(outputOf(python, [ASKING_PROGRAM]).at(-1) ?? "");
}

function rememberedAnswer(salt: SaltInstall, cachedir: string, warn: (message: string) => void): Answer {
  // A distribution may patch a release and keep its number.
  const stamps = [join(salt.library, "config/__init__.py"), join(salt.library, "master.py"), ASKING_PROGRAM]
    .map((path) => unlessMissing(() => statSync(path)))
    .map((file) => [file?.size, file?.ctimeMs]);
  const installation = JSON.stringify([salt.python, salt.library, salt.version, stamps]);
  const file = new StateFile<Answer & { installation: string }>(cachedir, "salt-options");
  const orWarn = <T>(use: () => T): T | undefined => {
    try {
      return use();
    } catch (error) {
      warn(`cannot use ${file.path}, so each start asks Salt for its options: ${errorMessage(error)}`);
      return undefined;
    }
  };
  const stored = orWarn(() => file.read());
  if (typeof stored === "object" && stored.installation === installation) return stored;
  const answer = ask(salt.python);
  orWarn(() => file.write({ ...answer, installation }));
  return answer;
}

function optionsIn({ names, defaults }: Answer, version: string): InstalledOptions {
  return { version, names: new Set(names), defaults: dictOf(defaults) };
}

function dictOf(json: object): Map<Value, Value> {
  return new Map(Object.entries(json).map(([name, item]) => [name, fromJson(item)]));
}

function fromJson(json: unknown): Value {
  if (Array.isArray(json)) return json.map(fromJson);
  if (typeof json === "number" && !Number.isSafeInteger(json)) return new PyFloat(json);
  return typeof json === "object" && json !== null ? dictOf(json) : (json as Value);
}

/** Where the option has no default, as in 3008, Salt names the file after the master's id, by default `<host>_master`. */
function withSignatureFile(config: Config, { defaults }: Answer): Config {
  const { id, pki_dir, master_use_pubkey_signature } = config.salt;
  const byId = defaults.master_pubkey_signature === null && !config.raw.get("master_pubkey_signature");
  if (!master_use_pubkey_signature || !byId) return config;
  const [only, ...others] = (unlessMissing(() => readdirSync(pki_dir)) ?? []).filter((name) =>
    id ? name === `${id}_pubkey_signature` : name.endsWith("_master_pubkey_signature"),
  );
  return only && others.length === 0 ? { ...config, salt: { ...config.salt, master_pubkey_signature: only } } : config;
}
