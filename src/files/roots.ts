import { realpathSync, type Stats } from "node:fs";
import { join, normalize, resolve } from "node:path";
import type { Config } from "../config/config.js";
import { BrineError } from "../errors.js";
import type { Logger } from "../log.js";
import { globMatches } from "../targeting/glob.js";
import { regexMatches, regexRefusal } from "../targeting/regex.js";
import { pyStr } from "../wire/python.js";
import { statIfPresent, unlessAbsent } from "./stamp.js";

const ANY_ENVIRONMENT = "__env__";

export interface FoundFile {
  path: string;
  /** Below its root. */
  relativePath: string;
  stats: Stats;
}

/** `file_roots` and the options that say which of their files are served. Every path from a minion passes here. */
export class Roots {
  readonly followsLinks: boolean;
  readonly ignoresLinks: boolean;
  readonly #folders = new Map<string, string[]>();
  readonly #ignoreGlobs: readonly string[];
  readonly #ignoreRegexes: readonly string[];

  constructor(config: Config, log: Logger) {
    const { salt } = config;
    this.followsLinks = salt.fileserver_followsymlinks;
    this.ignoresLinks = salt.fileserver_ignoresymlinks;
    this.#ignoreGlobs = salt.file_ignore_glob;
    this.#ignoreRegexes = salt.file_ignore_regex.filter((pattern) => isUsable(pattern, config, log));
    for (const [name, folders] of salt.file_roots) {
      const paths = Array.isArray(folders) ? folders.map((folder) => resolve(pyStr(folder))) : [];
      this.#folders.set(pyStr(name), paths);
    }
  }

  environments(): string[] {
    return [...this.#folders.keys()].sort();
  }

  /** The environment's folders, first to last; none if it is unknown. */
  foldersOf(saltenv: string): string[] {
    const named = this.#folders.get(saltenv);
    if (named) return named;
    const templates = this.#folders.get(ANY_ENVIRONMENT) ?? [];
    // Slashes are allowed, as in the names of git branches.
    const isSafe = !saltenv.includes("\0") && saltenv.split("/").every((part) => !/^\.{0,2}$/.test(part));
    return templates
      .filter((folder) => isSafe || !folder.includes(ANY_ENVIRONMENT))
      .map((folder) => folder.replaceAll(ANY_ENVIRONMENT, () => saltenv));
  }

  /** The first root that has the file wins. `request` may end in `?saltenv=name&index=n`, unless it starts with `|`. */
  find(request: string, saltenv: string): FoundFile | undefined {
    const { path: asked, query } = splitRequest(request);
    if (!staysInRoot(asked)) return undefined;
    const relativePath = normalize(asked).replace(/\/$/, "");
    let folders = this.foldersOf(query?.get("saltenv") ?? saltenv);
    const index = query?.get("index");
    if (index !== undefined) folders = /^-?\d+$/.test(index) ? folders.slice(Number(index)).slice(0, 1) : [];
    for (const folder of folders) {
      const path = join(folder, relativePath);
      const stats = statIfPresent(path);
      if (!stats?.isFile() || this.ignores(path)) continue;
      if (this.followsLinks || reallyLiesIn(folder, path)) return { path, relativePath, stats };
    }
    return undefined;
  }

  /** As in Salt, lists test the path below the root, and fetches the full path. */
  ignores(path: string): boolean {
    return (
      this.#ignoreGlobs.some((glob) => globMatches(glob, path)) ||
      this.#ignoreRegexes.some((regex) => regexMatches(regex, path, "anywhere"))
    );
  }
}

/** Whether a path from a minion is relative and never climbs. */
export function staysInRoot(path: string): boolean {
  return !path.startsWith("/") && !path.includes("../") && !path.includes("\0") && !/(^|\/)\.\.$/.test(path);
}

export function splitRequest(request: string): { path: string; query?: Map<string, string> } {
  if (request.startsWith("|")) return { path: collapseSeparators(request.replace(/^\|+/, "")) };
  const [path = "", options] = request.split("?");
  if (options === undefined) return { path: collapseSeparators(path) };
  const pairs = options.split("&").map((option) => /^([^=]*)=(.*)$/s.exec(option));
  const query = new Map(pairs.filter((pair) => pair !== null).map(([, name = "", value = ""]) => [name, value]));
  return { path: collapseSeparators(path), query };
}

function collapseSeparators(path: string): string {
  return path.replace(/[/\\]{2,}/g, "/");
}

function reallyLiesIn(folder: string, path: string): boolean {
  return unlessAbsent(() => realpathSync.native(path).startsWith(join(realpathSync.native(folder), "/"))) ?? false;
}

function isUsable(pattern: string, config: Config, log: Logger): boolean {
  const refusal = regexRefusal(pattern);
  if (!refusal) return true;
  const where = config.origin("file_ignore_regex");
  if (refusal.code === "PATTERN_INVALID") {
    log.warn({ where, reason: refusal.message }, "Skipping an invalid file_ignore_regex, as Salt does");
    return false;
  }
  // Salt would hide files by this pattern, so serving them all is no option.
  throw new BrineError("PATTERN_UNSUPPORTED", `${where}: file_ignore_regex: ${refusal.message}`, {
    remedy: "Rewrite the pattern, or use file_ignore_glob.",
    cause: refusal,
  });
}
