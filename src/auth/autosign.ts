import { existsSync, readdirSync, readFileSync, rmSync, type Stats, statSync } from "node:fs";
import { join } from "node:path";
import { type ThrottledLog, throttled } from "../observability/log.js";
import type { Runtime } from "../observability/runtime.js";
import { pyStr } from "../python-compat/builtins.js";
import { globMatches } from "../python-compat/glob.js";
import { MatchError } from "../python-compat/match-error.js";
import { regexMatches } from "../python-compat/regex.js";
import { errorCode, unlessMissing } from "../util/errors.js";
import type { Fields } from "../wire/fields.js";

type Parts = Pick<Runtime, "config" | "log" | "refusals">;
type Line = { text: string; number: number };

/** The site's rules for accepting or rejecting a key automatically. The files are read afresh, so an edit counts at once. */
export class Autosign {
  readonly #options: Parts["config"]["salt"];
  readonly #warn: ThrottledLog;
  #hadRejectFile: boolean;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#options = parts.config.salt;
    this.#warn = throttled(parts.log);
    this.#hadRejectFile = existsSync(this.#options.autoreject_file ?? "");
  }

  /** "unknown" if a rule that may have been meant for this id cannot be evaluated. A person then has to decide. */
  rejects(id: string): boolean | "unknown" {
    const path = this.#options.autoreject_file;
    if (!path) return false;
    const verdict = this.#unlessUnreadable<boolean | "unknown">("unknown", () => this.#listed(id, path));
    if (existsSync(path)) this.#hadRejectFile = true;
    else if (this.#hadRejectFile) {
      this.#warn(path, { path }, "autoreject_file has gone, so no key is accepted unasked until it is back");
      return "unknown";
    }
    return verdict;
  }

  accepts(id: string, grains: Fields | undefined): boolean {
    const { auto_accept, autosign_file } = this.#options;
    const rules = [
      () => this.#listed(id, autosign_file) === true,
      () => this.#useUpStub(id),
      () => this.#grainListed(grains),
    ];
    return auto_accept || rules.some((rule) => this.#unlessUnreadable(false, rule));
  }

  /** The key stays pending, and the rule is tried again at its next sign-in. */
  #unlessUnreadable<T>(otherwise: T, rule: () => T): T {
    try {
      return rule();
    } catch (error) {
      if (errorCode(error) === undefined) throw error;
      this.#warn("read", { err: error }, "could not read a rule for accepting or rejecting keys");
      return otherwise;
    }
  }

  #listed(id: string, path: string | null): boolean | "unknown" {
    if (!path) return false;
    let verdict: false | "unknown" = false;
    for (const line of this.#lines(path)) {
      const matched = globMatches(line.text, id) || this.#matchesRegex(line, id, path);
      if (matched === true) return true;
      verdict ||= matched;
    }
    return verdict;
  }

  #matchesRegex({ text, number: line }: Line, id: string, path: string): boolean | "unknown" {
    if (!isReadable(text)) return "unknown";
    // Files list thousands of plain names, which need no compiling.
    if (/^[\w-]+$/.test(text)) return false;
    try {
      // Salt anchors by joining text, so `a|b` means "starts with a, or is b" there, and so here.
      return regexMatches(`\\A${text}\\Z`, id, "start", this.#parts.config.brine.limits.regex_ms);
    } catch (error) {
      if (!(error instanceof MatchError)) throw error;
      if (error.code === "TARGET_TOO_SLOW") this.#parts.refusals.pastLimit("regex_ms", error.message, { path, line });
      // Globs such as `*.example.com` are no regular expressions, and need no warning.
      else if (!text.startsWith("*"))
        this.#warn(path, { path, line }, `a line counts as a glob only: ${error.message}`);
      return error.code === "PATTERN_INVALID" ? false : "unknown";
    }
  }

  #useUpStub(id: string): boolean {
    const path = join(this.#options.pki_dir, "minions_autosign", id);
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) return false;
    rmSync(path);
    const minutes = this.#options.autosign_timeout;
    return minutes <= 0 || Date.now() - stats.mtimeMs <= minutes * 60_000;
  }

  #grainListed(grains: Fields | undefined): boolean {
    const folder = this.#options.autosign_grains_dir;
    if (!folder || !grains) return false;
    // The names come from the folder, never from the minion.
    return (unlessMissing(() => readdirSync(folder)) ?? []).some((name) => {
      const value = grains.value(name);
      const claimed = value === undefined ? undefined : pyStr(value);
      return claimed !== undefined && this.#lines(join(folder, name)).some(({ text }) => text === claimed);
    });
  }

  /** Blank lines are left out: under Salt one admits any minion that sends an empty grain. */
  #lines(path: string): Line[] {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) return [];
    if (!this.#protectedFromOthers(stats)) {
      this.#warn(path, { path }, "ignoring this file, because other users can write to it");
      return [];
    }
    const lines = readFileSync(path, "utf8")
      .split(/\r\n?|\n/)
      .map((text, index) => ({ text: text.trim(), number: index + 1 }))
      .filter(({ text }) => text !== "" && !text.startsWith("#"));
    const line = lines.find(({ text }) => !isReadable(text))?.number;
    if (line) this.#warn(path, { path, line }, "a line is not UTF-8 text, and matches nothing; save the file as UTF-8");
    return lines;
  }

  #protectedFromOthers({ mode, gid }: Stats): boolean {
    if (mode & 0o002) return false;
    if (!(mode & 0o020)) return true;
    return this.#options.permissive_pki_access && (process.getuid?.() !== 0 || !!process.getgroups?.().includes(gid));
  }
}

/** UTF-16 shows as zero bytes, and Latin-1 as replacement characters. */
function isReadable(text: string): boolean {
  return !text.includes("\0") && !text.includes("\ufffd");
}
