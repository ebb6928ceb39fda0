import type { Config } from "../config/config.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import { CacheUnreadable } from "../minion-data/folder.js";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import type { Metrics } from "../observability/metrics.js";
import { pyTruthy } from "../python-compat/builtins.js";
import { isDict, type Value } from "../python-compat/value.js";
import { TimeSlice } from "../util/time-slices.js";
import type { Fields } from "../wire/fields.js";
import { shortened } from "./masking.js";
import { runsStates, stateCalls } from "./state-calls.js";
import { type PillarLookup, summarize } from "./state-summary.js";
import type { FleetStore } from "./store.js";

/** Past this, a return is summarised before it is answered, which slows its sender down and loses nothing. */
const MAX_WAITING_BYTES = 32 * 1024 * 1024;
/** What a waiting return holds beside its own bytes. */
const OVERHEAD_BYTES = 4096;
const MAX_NAME_CHARS = 64;

interface Parts {
  config: Config;
  log: Logger;
  metrics: Metrics;
  keys: Pick<MinionKeys, "acceptedIds">;
  data: Pick<MinionDataCache, "pillar" | "describe">;
  fleet: FleetStore;
}

const anyOf = (value: Value | undefined, holds: (item: Value | undefined) => boolean): boolean =>
  Array.isArray(value) || isDict(value) ? [...value.values()].some(holds) : holds(value);

const hasFailed = (load: Fields): boolean =>
  anyOf(load.value("retcode"), pyTruthy) || anyOf(load.value("success"), (success) => success === false);

/** Notes how each job ends on each minion. State returns wait in a queue, and are summarised between requests. */
export class Outcomes {
  readonly #parts: Parts;
  readonly #failed: Record<"state" | "other", { inc(by?: number): void }>;
  readonly #warn: ThrottledLog;
  readonly #waiting = new Set<{ steps: Generator<void>; bytes: number }>();
  #waitingBytes = 0;
  #working: Promise<void> | undefined;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#warn = throttled(parts.log);
    const failed = parts.metrics.counter("brine_returns_failed_total", "Returns that report a failure.", ["kind"]);
    this.#failed = { state: failed.labels("state"), other: failed.labels("other") };
    for (const series of Object.values(this.#failed)) series.inc(0);
  }

  /** A `shared` return came to another member of the cluster, perhaps long ago, and was counted there. */
  noteReturn(jid: string, id: string, load: Fields, shared = false): void {
    this.#guarded(() => {
      const { fleet, keys } = this.#parts;
      const [fun, failed] = [load.value("fun"), hasFailed(load)];
      const isStateRun = runsStates(fun);
      if (failed && !shared) this.#failed[isStateRun ? "state" : "other"].inc();
      const isMinion = keys.acceptedIds.has(id);
      fleet.whenLoaded(() => {
        const job = fleet.jobs.get(jid);
        if (job && (isMinion || job.outcomes.has(id))) fleet.jobs.note(job, id, failed ? "failed" : "returned");
      });
      if (!isMinion) return;
      if (isStateRun) this.#enqueue(this.#summarize(jid, id, load, shared ? stampOf(load) : Date.now()), load);
      else if (fun === "saltutil.find_job" && !failed) this.#noteFindJob(id, load);
      else if (fun === "test.version" && !failed) this.#noteVersion(id, load.text("return"));
    });
  }

  /** Resolves when the returns that wait now have been summarised. */
  async caughtUp(): Promise<void> {
    const last = [...this.#waiting].at(-1);
    for (const slice = new TimeSlice(); last && this.#waiting.has(last); this.#step()) {
      if (slice.isOver) await slice.next();
    }
  }

  /** Callers ask silent minions whether they still run a job. */
  #noteFindJob(id: string, load: Fields): void {
    const { fleet } = this.#parts;
    const jid = shortened(String([load.value("fun_args")].flat()[0]));
    const outcome = load.fields("return")?.has("jid") ? "pending" : "uncertain";
    fleet.whenLoaded(() => {
      if (fleet.jobs.get(jid)?.outcomes.get(id) !== "waiting") fleet.jobs.noteSilent(jid, [id], outcome);
    });
  }

  /** The only source of a version where `minion_data_cache` is off. */
  #noteVersion(id: string, text: string | undefined): void {
    const { fleet } = this.#parts;
    const version = text && shortened(text, MAX_NAME_CHARS);
    if (version && version !== fleet.minions.get(id)?.version) fleet.add(["software", id, { version }]);
  }

  *#summarize(jid: string, id: string, load: Fields, at: number): Generator<void> {
    const { fleet, keys } = this.#parts;
    const user = fleet.jobs.get(jid)?.header.user ?? load.text("user");
    const by = load.has("schedule") ? "schedule" : shortened(user ?? "salt-call", MAX_NAME_CHARS);
    for (const call of stateCalls(load)) {
      const summary = yield* summarize(call, () => this.#pillarOf(id));
      if (summary && keys.acceptedIds.has(id)) fleet.add(["run", id, { jid, at, by, ...summary }]);
    }
  }

  #pillarOf(id: string): ReturnType<PillarLookup> {
    const { config, data } = this.#parts;
    try {
      const pillar = data.pillar(id);
      const isTooLarge = !pillar && [...data.describe(id)].some((part) => part.kind === "data" && part.pillar);
      return { pillar, certain: config.salt.minion_data_cache && !isTooLarge };
    } catch (error) {
      if (error instanceof CacheUnreadable) return { pillar: undefined, certain: false };
      throw error;
    }
  }

  #enqueue(steps: Generator<void>, load: Fields): void {
    const bytes = load.byteLength + OVERHEAD_BYTES;
    this.#waiting.add({ steps, bytes });
    this.#waitingBytes += bytes;
    while (this.#waitingBytes > MAX_WAITING_BYTES && this.#waiting.size > 1) this.#step();
    this.#working ??= this.#work();
  }

  async #work(): Promise<void> {
    const slice = new TimeSlice();
    while (this.#waiting.size > 0) {
      await slice.next();
      while (this.#waiting.size > 0 && !slice.isOver) this.#step();
    }
    this.#working = undefined;
  }

  #step(): void {
    const [first] = this.#waiting;
    if (!first || this.#guarded(() => first.steps.next().done) === false) return;
    this.#waiting.delete(first);
    this.#waitingBytes -= first.bytes;
  }

  /** A return that cannot be understood here must still be stored and answered. */
  #guarded<T>(operation: () => T): T | undefined {
    try {
      return operation();
    } catch (error) {
      // Only the kind of error, since its message may quote the return.
      this.#warn("outcome", { error: (error as Error).name }, "could not note a return for brine-fleet");
      return undefined;
    }
  }
}

function stampOf(event: Fields): number {
  return Math.min(Date.now(), Date.parse(`${event.text("_stamp")?.slice(0, 23)}Z`) || Date.now());
}
