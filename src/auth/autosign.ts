import { readdirSync, readFileSync, rmSync, type Stats, statSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { unlessMissing } from "../errors.js";
import { type Logger, type ThrottledLog, throttled } from "../log.js";
import { globMatches } from "../targeting/glob.js";
import { regexMatches } from "../targeting/regex.js";
import type { Fields } from "../wire/fields.js";
import { pyStr } from "../wire/python.js";

/** The site's rules for accepting or rejecting a key unasked. The files are read afresh, so an edit counts at once. */
export class Autosign {
  private readonly options: Config["salt"];
  private readonly warn: ThrottledLog;

  constructor(config: Config, log: Logger) {
    this.options = config.salt;
    this.warn = throttled(log);
  }

  rejects(id: string): boolean {
    return this.listed(id, this.options.autoreject_file);
  }

  accepts(id: string, grains: Fields | undefined): boolean {
    const { auto_accept, autosign_file } = this.options;
    return auto_accept || this.listed(id, autosign_file) || this.useUpStub(id) || this.grainListed(grains);
  }

  private listed(id: string, path: string | null): boolean {
    return path ? this.lines(path).some((line) => globMatches(line, id) || this.matchesRegex(line, id, path)) : false;
  }

  private matchesRegex(line: string, id: string, path: string): boolean {
    try {
      // Salt anchors by joining text, so `a|b` means "starts with a, or is b" there, and so here.
      return regexMatches(`\\A${line}\\Z`, id, "start");
    } catch (error) {
      // Globs such as `*.example.com` are no regular expressions, and need no warning.
      if (!line.startsWith("*")) this.warn(path, { path, line, err: error }, "a line counts as a glob only");
      return false;
    }
  }

  private useUpStub(id: string): boolean {
    const path = join(this.options.pki_dir, "minions_autosign", id);
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) return false;
    rmSync(path);
    const minutes = this.options.autosign_timeout;
    return minutes <= 0 || Date.now() - stats.mtimeMs <= minutes * 60_000;
  }

  private grainListed(grains: Fields | undefined): boolean {
    const folder = this.options.autosign_grains_dir;
    if (!folder || !grains) return false;
    // The names come from the folder, never from the minion.
    return (unlessMissing(() => readdirSync(folder)) ?? []).some((name) => {
      const value = grains.value(name);
      return value !== undefined && this.lines(join(folder, name)).includes(pyStr(value));
    });
  }

  /** Blank lines are left out: under Salt one admits any minion that sends an empty grain. */
  private lines(path: string): string[] {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) return [];
    if (!this.protectedFromOthers(stats)) {
      this.warn(path, { path }, "ignoring this file, because other users can write to it");
      return [];
    }
    const lines = readFileSync(path, "utf8").split(/[\r\n]+/);
    return lines.map((line) => line.trim()).filter((line) => line !== "" && !line.startsWith("#"));
  }

  private protectedFromOthers({ mode, gid }: Stats): boolean {
    if (mode & 0o002) return false;
    if (!(mode & 0o020)) return true;
    return this.options.permissive_pki_access && (process.getuid?.() !== 0 || !!process.getgroups?.().includes(gid));
  }
}
