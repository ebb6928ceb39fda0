import { resolve } from "node:path";
import type { Config } from "../config/config.js";
import { pyStr } from "../python-compat/builtins.js";
import { globMatches } from "../python-compat/glob.js";
import { regexMatches, regexRefusal } from "../python-compat/regex.js";
import type { Dict } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";

export interface IgnoreRules {
  globs: readonly string[];
  regexes: readonly string[];
}

/** Of the installed Salt. Without one, Brine does as the newest. */
export type Release = { major: number; minor: number } | undefined;

export type FileSettings = ReturnType<typeof fileSettings>;

/** The options that decide what is served, as plain data that can be sent to a reader process. */
export function fileSettings(config: Config, release?: Release) {
  const { salt } = config;
  return {
    roots: absoluteRoots(salt.file_roots),
    followsLinks: salt.fileserver_followsymlinks,
    ignoresLinks: salt.fileserver_ignoresymlinks,
    ignored: ignoreRules(config),
    hashType: salt.hash_type,
    chunkBytes: salt.file_buffer_size,
    /** From 3008.7 on, the prefix `a/` means what is in the folder. Before, it meant the same as `a`. */
    prefixKeepsSlash: !isBefore3008_7(release),
  };
}

export function isBefore3008_7(release: Release): boolean {
  return release !== undefined && (release.major < 3008 || (release.major === 3008 && release.minor < 7));
}

export function absoluteRoots(option: Dict): Map<string, string[]> {
  return new Map(
    [...option].map(([name, folders]) => [
      pyStr(name),
      Array.isArray(folders) ? folders.map((folder) => resolve(pyStr(folder))) : [],
    ]),
  );
}

/** Leaves out a regular expression that is invalid, as Salt does. */
export function ignoreRules(config: Config): IgnoreRules {
  const regexes = config.salt.file_ignore_regex.filter((pattern) => {
    const refusal = regexRefusal(pattern);
    if (!refusal || refusal.code === "PATTERN_INVALID") return !refusal;
    // Salt would hide files by this pattern, so serving them all is no option.
    const where = config.origin("file_ignore_regex");
    throw new BrineError("PATTERN_UNSUPPORTED", `${where}: file_ignore_regex: ${refusal.message}`, {
      remedy: "Rewrite the pattern, or use file_ignore_glob.",
      cause: refusal,
    });
  });
  return { globs: config.salt.file_ignore_glob, regexes };
}

export function isIgnored({ globs, regexes }: IgnoreRules, path: string): boolean {
  return (
    globs.some((glob) => globMatches(glob, path)) || regexes.some((regex) => regexMatches(regex, path, "anywhere"))
  );
}
