import { RootError } from "../files/disk/failures.js";
import { liesIn } from "../files/disk/mounts.js";
import { fixedPart } from "../files/disk/presence.js";
import type { CheckResult } from "../observability/checks.js";
import type { Logger } from "../observability/log.js";
import { errorMessage } from "../util/errors.js";
import type { RootAccess } from "./access.js";

/** Paths that requests have failed on. */
const MAX_WATCHED_PATHS = 20;

export const ROOT_REMEDY =
  'Restore it. If it is meant to be gone, take it out of the config, or run "brine-master forget-root PATH".';

interface Watched {
  isRoot: boolean;
  isBeingTried?: boolean;
  fault?: RootError | undefined;
}

/** Tries the roots again and again, and each path that a request failed on until it can be read. */
export class RootWatch {
  readonly #access: RootAccess;
  readonly #log: Logger;
  readonly #watched = new Map<string, Watched>();
  readonly #maxWatched: number;
  #isStopped = false;

  constructor(access: RootAccess, log: Logger) {
    this.#access = access;
    this.#log = log;
    for (const { path } of access.roots) this.#watched.set(path, { isRoot: true });
    this.#maxWatched = this.#watched.size + MAX_WATCHED_PATHS;
  }

  /** Does not wait, so that one root that hangs delays the check of no other. */
  tryAll(): void {
    for (const [path, watched] of this.#watched) void this.#try(path, watched);
  }

  note(fault: RootError): void {
    const { path } = fault;
    if (!this.#watched.has(path) && this.#watched.size < this.#maxWatched) {
      this.#watched.set(path, { isRoot: false });
    }
    const watched = this.#watched.get(path);
    if (watched) this.#failed(watched, fault);
  }

  /** Names only roots and mounts, since a file may be named after a minion. */
  check(): CheckResult {
    const faults = [...this.#watched.values()].flatMap(({ fault }) => fault ?? []);
    if (faults.length === 0) return { ok: true, detail: "every root that has existed can be read" };
    const folders = this.#access.roots.map(({ path }) => fixedPart(path)).sort((a, b) => b.length - a.length);
    const lines = faults.map(({ path, problem }) => {
      const root = folders.find((folder) => liesIn(folder, path)) ?? "a root";
      return `${root === path ? root : `a path in ${root}`} ${problem}`;
    });
    return { ok: false, detail: `${[...new Set(lines)].join("; ")}. Requests that need it fail; see the log` };
  }

  stop(): void {
    this.#isStopped = true;
  }

  async #try(path: string, watched: Watched): Promise<void> {
    if (watched.isBeingTried) return;
    watched.isBeingTried = true;
    try {
      await this.#access.run(watched.isRoot ? "tryRoot" : "tryPath", path);
      if (watched.fault) this.#log.info({ path: watched.fault.path }, "a path in the roots no longer fails");
      watched.fault = undefined;
      if (!watched.isRoot) this.#watched.delete(path);
    } catch (error) {
      const fault = error instanceof RootError ? error : new RootError(path, `cannot be read (${errorMessage(error)})`);
      this.#failed(watched, fault);
    }
    watched.isBeingTried = false;
  }

  #failed(watched: Watched, fault: RootError): void {
    if (watched.fault?.message !== fault.message && !this.#isStopped) {
      this.#log.error({ remedy: ROOT_REMEDY }, "%s", `${fault.message}, so the requests that need it fail`);
    }
    watched.fault = fault;
  }
}
