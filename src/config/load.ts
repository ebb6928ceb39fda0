import { isAbsolute, join, resolve } from "node:path";
import { pyRepr, pyStr } from "../python-compat/builtins.js";
import { type Dict, isDict, PyFloat, type Value } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import { brineOptions } from "./brine-options.js";
import type { Config } from "./config.js";
import { ConfigFiles, isThere } from "./read-files.js";
import { saltOptions } from "./salt-options.js";
import { mapping, type Section, type Setting, type Settings } from "./setting.js";
import { nearestName } from "./spelling.js";

const DEFAULT_DIR = "/etc/salt";

/** Gives the values of `sdb://` addresses, in order. */
export type LookUpSdb = (uris: string[], at: { file: string; saltPython: string | false | undefined }) => Value[];

export function configDir(chosen?: string): string {
  return resolve(chosen ?? (process.env.SALT_CONFIG_DIR || DEFAULT_DIR));
}

/** Reads and checks a master's config. Without `lookUpSdb`, `sdb://` values stay as they are written. */
export function loadConfig(chosenDir?: string, lookUpSdb?: LookUpSdb): Config {
  const { needed, finish } = readConfig(chosenDir);
  return finish(needed && lookUpSdb ? lookUpSdb(needed.uris, needed.at) : []);
}

/** `loadConfig` in two steps, between which the caller looks up the `sdb://` addresses that are `needed`. */
export function readConfig(chosenDir?: string) {
  const dir = configDir(chosenDir);
  const file = mainFile(dir);
  const files = new ConfigFiles();
  const raw = files.readAll(file, dir);
  const found = findSdb(raw);
  const brine = raw.get("brine");
  const saltPython = brineOptions.salt_python.read((isDict(brine) ? brine.get("salt_python") : null) ?? null);
  const uris = found.map(({ uri }) => uri);
  return {
    needed: uris.length > 0 ? { uris, at: { file, saltPython: saltPython ?? undefined } } : undefined,
    finish(values: Value[]): Config {
      for (const [index, value] of values.entries()) found[index]?.replace(value);
      return checked({ dir, file, raw }, files);
    },
  };
}

function checked({ dir, file, raw }: Pick<Config, "dir" | "file" | "raw">, files: ConfigFiles): Config {
  const renamed = new Map(raw).set("saltenv", raw.get("saltenv") ?? raw.get("environment") ?? null);
  const salt = readSection(saltOptions, renamed, "", files);
  const brine = readSection(brineOptions, mapping().read(raw.get("brine") ?? null) as Dict, "brine.", files);
  const warnings = [...files.warnings, ...emptyFlags(raw, files)];
  rewriteAsRead(raw, salt);
  const origin = (name: string) => {
    const place = files.places.get(name);
    return place && `${place.file}:${place.line}`;
  };
  return { dir, file, salt: withDerivedValues(salt, raw), brine, raw, warnings, origin };
}

function mainFile(dir: string): string {
  const file = join(dir, "master");
  if (dir === DEFAULT_DIR) {
    const named = process.env.SALT_MASTER_CONFIG;
    if (!named) return file;
    if (isThere(resolve(named))) return resolve(named);
  } else if (isThere(file) || isThere(join(dir, "master.d"))) return file;
  // Salt would go on with its defaults, and so with other keys than were meant.
  const problem = dir === DEFAULT_DIR ? "SALT_MASTER_CONFIG names no file" : `${dir} holds neither master nor master.d`;
  throw new BrineError("CONFIG_MISSING", problem);
}

function findSdb(raw: Dict) {
  const found: { uri: string; replace(value: Value): void }[] = [];
  const visit = (value: Value, replace: (value: Value) => void): void => {
    if (typeof value === "string" && value.startsWith("sdb://")) found.push({ uri: value, replace });
    if (isDict(value)) for (const [key, item] of value) visit(item, (resolved) => value.set(key, resolved));
    if (Array.isArray(value)) {
      for (const [index, item] of value.entries()) visit(item, (resolved) => value.splice(index, 1, resolved));
    }
  };
  for (const [name, value] of raw) visit(value, (resolved) => raw.set(name, resolved));
  return found;
}

/** Under a prefix, which is to say under `brine:`, an unknown name is an error. Sites use top-level names freely. */
function readSection<S extends Section>(section: S, written: Dict, prefix: string, files: ConfigFiles): Settings<S> {
  for (const name of prefix ? [...written.keys()].map(pyStr) : []) {
    if (Object.hasOwn(section, name)) continue;
    const meant = nearestName(name, Object.keys(section));
    const choices = `Under ${prefix.slice(0, -1)} there are: ${Object.keys(section).join(", ")}.`;
    const message = `${files.locate(prefix + name)}: ${prefix}${name} is not a setting of Brine's`;
    throw new BrineError("CONFIG_INVALID", message, { remedy: meant ? `Did you mean ${prefix}${meant}?` : choices });
  }
  const entries = Object.entries(section).map(([name, entry]) => {
    const read = <T>(setting: Setting<T>) => readSetting(setting, written.get(name), prefix + name, files);
    return [name, isSetting(entry) ? read(entry) : readSection(entry, read(mapping()), `${prefix}${name}.`, files)];
  });
  return Object.fromEntries(entries) as Settings<S>;
}

export function isSetting(entry: Setting<unknown> | Section): entry is Setting<unknown> {
  return typeof entry.read === "function";
}

function readSetting<T>(setting: Setting<T>, value: Value | undefined, name: string, files: ConfigFiles): T {
  const typed = value === undefined ? setting.fallback : setting.read(value);
  if (typed !== undefined) return typed;
  const secret = setting.secret || name.endsWith("_pass");
  const isScalar = !isDict(value) && !Array.isArray(value);
  const shown = isScalar && !secret ? `, not ${pyRepr(value ?? null)}` : "";
  const remedy =
    isScalar && setting.read(true) === true && setting.read(false) === false
      ? `Salt takes that value for ${setting.read("True") ? "on" : "off"}. Write True or False, without quotes.`
      : "Correct the option, or remove it to get its default.";
  throw new BrineError("CONFIG_INVALID", `${files.locate(name)}: ${name} must be ${setting.expected}${shown}`, {
    remedy,
  });
}

function emptyFlags(raw: Dict, files: ConfigFiles): string[] {
  return Object.entries(saltOptions)
    .filter(([name, { fallback }]) => fallback === true && raw.get(name) === null)
    .map(([name]) => `${files.locate(name)}: ${name} has no value, which turns it off, as in Salt`);
}

/** The Salt workers and the minions are given `raw`, and must read a value such as `"10"` as Brine did. */
function rewriteAsRead(raw: Dict, salt: Config["salt"]): void {
  for (const [name, read] of Object.entries(salt)) {
    const written = raw.get(name);
    if (written === undefined || written === read || isDict(read)) continue;
    if (typeof read !== "boolean" && !Array.isArray(read) && (written === null || written === "")) raw.delete(name);
    else raw.set(name, typeof read === "number" && !Number.isInteger(read) ? new PyFloat(read) : (read as Value));
  }
}

/** What Salt works out from other options once it has read them. */
function withDerivedValues(written: Config["salt"], raw: Dict): Config["salt"] {
  const salt = { ...written };
  const logDir = raw.get("log_dir");
  if (typeof logDir === "string" && logDir !== "") {
    const logFile = raw.has("log_file") ? salt.log_file : "master";
    if (!isAbsolute(logFile)) salt.log_file = join(logDir, logFile);
  }
  // Salt's guard against long socket paths. Its own programs look for the sockets there.
  if (salt.sock_dir.length > salt.cachedir.length + 10) salt.sock_dir = join(salt.cachedir, ".salt-unix");
  if (!raw.has("keep_jobs_seconds")) salt.keep_jobs_seconds = salt.keep_jobs * 3600;

  salt.root_dir = resolve(salt.root_dir);
  const values: Record<string, unknown> = salt;
  for (const [name, setting] of Object.entries(saltOptions)) {
    const path = values[name];
    if (setting.rooted && typeof path === "string") values[name] = underRoot(salt.root_dir, path);
  }
  return salt;
}

/** Even an absolute path goes under `root_dir`, unless it is there already. A URL, as `log_file` may be, does not. */
function underRoot(root: string, path: string): string {
  if (/^[a-z][a-z\d+.-]*:\/\//i.test(path)) return path;
  return resolve(path.startsWith(`${root}/`) ? path : join(root, path));
}
