import pLimit from "p-limit";
import type { Config } from "../config/config.js";
import type { CheckResult } from "../observability/checks.js";
import type { Metrics } from "../observability/metrics.js";
import { isDict, toPlain } from "../python-compat/value.js";
import { Condition } from "../util/condition.js";
import { pack, unpack } from "../wire/codec.js";
import { type SaltOption, saltNeeds } from "./needs.js";
import { type Launch, Message, PythonProcess } from "./python-process.js";

const STOP_TIMEOUT_MS = 4000;
const RELOAD_TIMEOUT_MS = 10_000;
const FIRST_RESTART_DELAY_MS = 1000;
const MAX_RESTART_DELAY_MS = 60_000;
const FAILURE_SHOWN_MS = 60_000;
/** How long after the start requests wait for a git server, before they get what was fetched last time. */
const FIRST_UPDATE_TIMEOUT_MS = 20_000;

/** The services of python/brine_salt/services.py that act on events or on a timer, and so run once in a cluster. */
const LEADER_ONLY: Partial<Record<SaltOption, string>> = {
  reactor: "engines",
  engines: "engines",
  schedule: "schedule",
  event_return: "event_return",
  master_job_cache: "job_expiry",
};

/** `fileserver` and `git_pillar` fill this master's own caches, so every master runs them. */
export function wantedServices(config: Config, isLeader: boolean): string[] {
  const wanted = new Set<string>();
  for (const { option } of saltNeeds(config)) {
    if (option === "fileserver_backend") wanted.add("fileserver");
    const service = LEADER_ONLY[option];
    if (service && isLeader) wanted.add(service);
  }
  const extPillars = config.raw.get("ext_pillar");
  if (Array.isArray(extPillars) && extPillars.some((entry) => isDict(entry) && entry.has("git"))) {
    wanted.add("git_pillar");
  }
  return [...wanted];
}

/** The events that wait for the services; see events/service-feeds.ts. */
interface ServiceFeeds {
  readonly failure: string | undefined;
  readonly generation: number;
  renew(replaced: readonly string[]): Promise<void>;
  hold(): Promise<void>;
  release(): void;
  noteState(service: string, state: string): void;
  status(): unknown;
}

/** Keeps Salt's long-running work going: reactors, engines, the schedule, event_return and the git updates. */
export class Services {
  readonly #states = new Map<string, string>();
  /** The updaters that have neither finished nor failed their first round. */
  readonly #notUpdated: Set<string>;
  readonly #updated = new Condition();
  /** When each service that works in rounds is next due to report. */
  readonly #dueAt = new Map<string, number>();
  readonly #restarts;
  readonly #feeds: ServiceFeeds;
  #wanted: readonly string[] = [];
  #process: PythonProcess | undefined;
  readonly #oneAtATime = pLimit(1);
  #restart: NodeJS.Timeout | undefined;
  #isStopped = false;
  #reloadsUnanswered = 0;
  #restartDelayMs = FIRST_RESTART_DELAY_MS;
  #lastEnd: { at: number; name: string } | undefined;
  readonly #launch: Launch;

  constructor(launch: Launch, feeds: ServiceFeeds, metrics: Metrics, updaters: readonly string[]) {
    this.#launch = launch;
    this.#feeds = feeds;
    const help = "Times that one of Salt's long-running services ended unasked.";
    this.#restarts = metrics.counter("brine_salt_service_ends_total", help, ["service"]);
    this.#notUpdated = new Set(updaters);
    setTimeout(() => this.#noteUpdated(...this.#notUpdated), FIRST_UPDATE_TIMEOUT_MS).unref();
  }

  /** Changes what runs. The old process is gone before a new one starts, so no event is acted on twice. */
  run(wanted: readonly string[]): Promise<void> {
    if (this.#isStopped || wanted.join() === this.#wanted.join()) return this.#oneAtATime(() => {});
    return this.#replaceProcess(wanted);
  }

  /**
   * Gives the services the config in force. Those in `replaced` finish what they have begun, and start anew.
   * `onHalted` runs between their last event and their successors' first, and must not reject.
   */
  reload(wanted: readonly string[], replaced: readonly string[], onHalted: () => Promise<void>): Promise<void> {
    this.#wanted = wanted;
    return this.#oneAtATime(async () => {
      await this.#feeds.renew(replaced);
      await onHalted();
      if (this.#wanted !== wanted) return;
      const running = this.#process;
      if (!running) {
        clearTimeout(this.#restart);
        if (wanted.length > 0) this.#start();
        return;
      }
      this.#reloadsUnanswered++;
      running.sendSetup({ ...this.#role, replaced });
      await this.#updated.until(() => this.#reloadsUnanswered === 0 || !running.isAlive, RELOAD_TIMEOUT_MS);
    });
  }

  /** The schedule starts no more jobs, and no service is started again. */
  prepareToStop(): void {
    this.#process?.send(pack({ stopping: true }));
  }

  get #role() {
    return { role: "services", services: this.#wanted, generation: this.#feeds.generation } as const;
  }

  #replaceProcess(wanted: readonly string[]): Promise<void> {
    this.#wanted = wanted;
    clearTimeout(this.#restart);
    const old = this.#process;
    this.#process = undefined;
    this.#states.clear();
    return this.#oneAtATime(async () => {
      if (old) await this.#feeds.hold();
      await old?.stop(STOP_TIMEOUT_MS);
      this.#feeds.release();
      if (this.#wanted === wanted && wanted.length > 0) this.#start();
    });
  }

  stop(): Promise<void> {
    const ended = this.#replaceProcess([]);
    this.#isStopped = true;
    return ended;
  }

  /** Until the first fetch, a new git cache looks like a repository with nothing in it. */
  async firstUpdate(name: "fileserver" | "git_pillar"): Promise<void> {
    await this.#updated.until(() => !this.#notUpdated.has(name));
  }

  #noteUpdated(...names: string[]): void {
    for (const name of names) this.#notUpdated.delete(name);
    this.#updated.notify();
  }

  check(): CheckResult {
    if (this.#wanted.length === 0) {
      return { ok: true, detail: this.#isConfigured ? "another master runs them" : "the config asks for none" };
    }
    const detail = [...this.#states].map(([name, state]) => `${name} ${state}`).join(", ") || "starting";
    const failure = this.#feeds.failure ?? this.#overdue();
    if (failure) return { ok: false, detail: `${failure}; ${detail}` };
    if (this.#lastEnd && performance.now() - this.#lastEnd.at < FAILURE_SHOWN_MS) {
      return { ok: false, detail: `${this.#lastEnd.name} ended within the last minute; ${detail}` };
    }
    return { ok: this.#states.size > 0 && [...this.#states.values()].every((state) => state === "running"), detail };
  }

  get #isConfigured(): boolean {
    return wantedServices(this.#launch.config, true).length > 0;
  }

  status() {
    if (!this.#process && !this.#isConfigured) return undefined;
    return { pid: this.#process?.pid, ...Object.fromEntries(this.#states), events_waiting: this.#feeds.status() };
  }

  #overdue(): string | undefined {
    const limitSeconds = this.#launch.config.brine.workers.timeout_seconds;
    for (const [name, dueAt] of this.#dueAt) {
      const lateSeconds = Math.round((performance.now() - dueAt) / 1000);
      if (lateSeconds > limitSeconds) return `${name} has been on one round for ${lateSeconds} s`;
    }
    return undefined;
  }

  #start(): void {
    const startedAt = performance.now();
    this.#dueAt.clear();
    this.#reloadsUnanswered = 0;
    const started = new PythonProcess(this.#launch, this.#role, (kind, body) => {
      if (kind !== Message.service || this.#process !== started) return;
      const { name, state, seconds } = toPlain(unpack(body)) as { name: string; state: string; seconds: number };
      if (state === "resting") {
        this.#dueAt.set(name, performance.now() + seconds * 1000);
        return;
      }
      if (state === "reloaded") {
        this.#reloadsUnanswered--;
        this.#updated.notify();
        return;
      }
      if (state === "removed") {
        this.#states.delete(name);
        return;
      }
      if (state === "ended") this.#dueAt.delete(name);
      this.#feeds.noteState(name, state);
      if (state !== "running") this.#noteUpdated(name);
      if (state !== "updated") this.#states.set(name, state);
      if (state === "ended") this.#noteEnd(name);
    });
    this.#process = started;
    void started.ended.then((how) => {
      if (this.#process !== started) return;
      this.#process = undefined;
      this.#states.clear();
      this.#dueAt.clear();
      this.#feeds.release();
      this.#noteEnd("supervisor");
      if (performance.now() - startedAt > MAX_RESTART_DELAY_MS) this.#restartDelayMs = FIRST_RESTART_DELAY_MS;
      this.#launch.log.error(
        `the process of Salt's services ${how}, and starts again in ${this.#restartDelayMs / 1000} s`,
      );
      this.#restart = setTimeout(() => this.#start(), this.#restartDelayMs);
      this.#restartDelayMs = Math.min(this.#restartDelayMs * 2, MAX_RESTART_DELAY_MS);
    });
  }

  #noteEnd(name: string): void {
    this.#lastEnd = { at: performance.now(), name };
    this.#restarts.labels(name).inc();
  }
}
