import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { Config } from "../config/config.js";
import { LiveConfig } from "../config/live-config.js";
import { changedOptions, isReloadable, withReloaded } from "../config/reloadable.js";
import { requireSupportedOptions, reviewOptions } from "../config/review.js";
import { fileSettings } from "../files/settings.js";
import type { CheckResult } from "../observability/checks.js";
import type { Logger } from "../observability/log.js";
import { logThreshold } from "../observability/logging.js";
import { hasWildcard } from "../python-compat/glob.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { findSalt } from "../workers/find-salt.js";
import { saltFollower } from "../workers/installed-salt.js";
import { requireSalt } from "../workers/needs.js";
import { ConfigReader } from "../workers/sdb.js";

/** `status` must answer, also while an `sdb://` server does not. */
const STATUS_READ_MS = 5000;
const ROOT_OPTIONS = ["file_roots", "pillar_roots"] as const;

export interface ReloadOutcome {
  applied: string[];
  awaiting_restart: string[];
  warnings: readonly string[];
}

interface Parts {
  live: LiveConfig;
  log: Logger;
  /** Reads the files, and checks them as a start does. `fresh` also looks up `sdb://` values that are known. */
  read(options: { fresh: boolean }): Promise<Config>;
  isStopping(): boolean;
}

interface Surroundings extends Pick<Parts, "log" | "isStopping"> {
  withFlags(config: Config): Config;
}

/** Checks the config that a master starts with, finds its Salt, and holds every later config to the same rules. */
export function followConfigFiles(first: Config, { log, withFlags, isStopping }: Surroundings) {
  const review = reviewOptions(first);
  requireSupportedOptions(review);
  for (const warning of review.warnings) log.warn(warning);
  const salt = findSalt(first);
  const follow = saltFollower(first.salt.cachedir, salt, { remember: true, warn: (message) => log.warn(message) });
  const checked = (written: Config): Config => {
    const { refused, warnings } = reviewOptions(written);
    requireSupportedOptions({ refused });
    const config = follow(written);
    requireSalt(config, salt);
    fileSettings(config);
    for (const option of ["log_level", "log_level_logfile"] as const) logThreshold(config, option);
    return { ...config, warnings };
  };

  const live = new LiveConfig(checked(first));
  // Until the master has started. A test fails on this line, so that no part keeps an option that a reload changes.
  live.onRead = (option) => log.debug({ option, err: new Error() }, "a reloadable option was read during the start");
  const reader = new ConfigReader(first.dir, salt);
  const read: Parts["read"] = async (options) => checked(withFlags(await reader.read(options)));
  return { live, salt, reloader: new Reloader({ live, log, read, isStopping }) };
}

/** Compares the config files with what is in force, and applies the difference whole or not at all. */
export class Reloader {
  readonly #parts: Parts;
  readonly #started: Config;
  readonly #oneAtATime = pLimit(1);
  /** A reload that has not begun. Whoever asks meanwhile shares it. */
  #next: Promise<ReloadOutcome> | undefined;
  /** As of the last time that the files could be read. */
  #awaitingRestart: string[] = [];
  #last: { at: string; ok: boolean; error?: string } | undefined;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#started = parts.live.snapshot;
  }

  reload(): Promise<ReloadOutcome> {
    this.#next ??= this.#oneAtATime(async () => {
      this.#next = undefined;
      const at = new Date().toISOString();
      try {
        const outcome = await this.#apply();
        this.#last = { at, ok: true };
        return outcome;
      } catch (error) {
        this.#last = { at, ok: false, error: errorMessage(error) };
        const facts = error instanceof BrineError ? { code: error.code, remedy: error.remedy } : { err: error };
        this.#parts.log.error(facts, "%s", `the config was not reloaded, and stays as it was: ${errorMessage(error)}`);
        throw error;
      }
    });
    return this.#next;
  }

  /** The error may quote the config, which can name minions. */
  check(): CheckResult {
    return this.#last?.ok === false
      ? { ok: false, detail: 'the last reload failed; "brine-master status" says why' }
      : { ok: true, detail: this.#last ? `reloaded at ${this.#last.at}` : "as read at the start" };
  }

  async status() {
    const late = sleep(STATUS_READ_MS, "its sdb:// values are still being looked up", { ref: false });
    const written = await Promise.race([this.#parts.read({ fresh: false }).catch(errorMessage), late]);
    const changed = typeof written === "string" ? undefined : changedOptions(this.#parts.live.snapshot, written);
    if (changed) this.#awaitingRestart = changed.filter((name) => !isReloadable(name));
    return {
      error: typeof written === "string" ? written : undefined,
      awaiting_reload: changed?.filter(isReloadable),
      awaiting_restart: this.#awaitingRestart,
      last_reload: this.#last,
    };
  }

  async #apply(): Promise<ReloadOutcome> {
    const { live, log, read, isStopping } = this.#parts;
    const written = await read({ fresh: true });
    const changed = changedOptions(live.snapshot, written);
    // A glob may match other folders by now.
    const globbed = ROOT_OPTIONS.filter((name) =>
      [...written.salt[name].values()].flat().map(String).some(hasWildcard),
    );
    const applied = [...new Set([...changed.filter(isReloadable), ...globbed])].sort();
    const commit = applied.length > 0 ? await live.prepare(withReloaded(this.#started, written), applied) : undefined;
    if (isStopping()) throw new BrineError("MASTER_STOPPING", "the master is stopping");
    for (const outcome of (await commit?.()) ?? []) {
      if (outcome.status === "rejected")
        log.error({ err: outcome.reason }, "a part of the master did not follow the reload");
    }

    const awaiting_restart = changed.filter((name) => !isReloadable(name));
    this.#awaitingRestart = awaiting_restart;
    log.info({ applied }, "reloaded the config");
    for (const warning of written.warnings) log.warn(warning);
    if (awaiting_restart.length > 0) log.warn({ options: awaiting_restart }, "changed options await a restart");
    return { applied, awaiting_restart, warnings: written.warnings };
  }
}
