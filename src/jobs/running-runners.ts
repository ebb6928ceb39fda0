import { EventEmitter } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { EventBus } from "../events/bus.js";
import { attempting } from "../observability/log.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { statFields } from "../os/proc.js";
import { StateFile } from "../os/state-file.js";
import { unlessThrown } from "../util/errors.js";
import { pack } from "../wire/codec.js";
import type { Runner, RunnerReport } from "../workers/python-process.js";
import type { JobCache } from "./cache.js";
import { isValidJid } from "./cache-layout.js";
import type { ExternalJobCache } from "./external-job-cache.js";

const REVIEW_MS = 1000;
const STOP_POLL_MS = 50;
const START_TIME_FIELD = 19;

type Started = Runner & { startedAt: number };
type Running = Started & { processStart: string | undefined; wasMissing?: boolean };

interface Parts extends Runtime {
  bus: Pick<EventBus, "fire">;
  jobCache: Pick<JobCache, "saveJob" | "saveReturn" | "oneReturn">;
}

/** Something that starts runners by itself, or has some queued. */
interface Source {
  /** A stop has begun. */
  onStopping?(): void;
  isBusy(): boolean;
}

/** The runner and wheel functions that run in the master's Salt processes. None ends without a result or a failure. */
export class RunningRunners extends EventEmitter<{ started: [Runner, RunnerReport["audit"]] }> {
  readonly #parts: Parts;
  readonly #running = new Map<string, Running>();
  readonly #sources: Source[] = [];
  readonly #file: StateFile<Started[]>;
  readonly #cutShort;
  readonly #attempt;
  #externalCache: Pick<ExternalJobCache, "saveReturn"> | undefined;
  #deadline: number | undefined;

  constructor(parts: Parts) {
    super();
    this.#parts = parts;
    const { config, log, metrics } = parts;
    this.#file = new StateFile(config.salt.cachedir, "runners");
    this.#attempt = attempting(log, "could not keep the record of running runners", "warn");
    this.#cutShort = metrics.counter("brine_runners_cut_short_total", "Runners that ended without a result.");
    metrics.sampleGauge("brine_runners", "Runner and wheel functions that are running.", () => this.#running.size);
    // After the Salt processes have ended, for any that began in the last moment.
    parts.onStop(() => this.#failAll());
  }

  /** Records those that the last master left running. The services must be ready to take the events. */
  start(externalCache: Pick<ExternalJobCache, "saveReturn"> | undefined): void {
    this.#externalCache = externalCache;
    this.#parts.addStatus("runners", () => this.#status());
    repeat(this.#parts, { what: "look after the runners", pauseMs: REVIEW_MS, run: () => this.#review() });
    const left = this.#file.read();
    if (left === "missing") return;
    if (left === "damaged") this.#parts.log.warn("the record of the runners that the last master ran is damaged");
    else for (const runner of left) this.#fail(runner, "the master ended without a stop");
    this.#save();
  }

  addSource(source: Source): void {
    this.#sources.push(source);
  }

  readonly note = ({ key, runner, audit }: RunnerReport): void => {
    if (runner) this.emit("started", runner, audit);
    if (runner) this.#running.set(key, { ...runner, startedAt: Date.now(), processStart: startOf(runner.pid) });
    else this.#running.delete(key);
    this.#save();
  };

  get isIdle(): boolean {
    return this.#running.size === 0 && !this.#sources.some((source) => source.isBusy());
  }

  /** During a stop, only what a running orchestration may need: a call from one of its minions, or a wheel function. */
  admits(call: "runner" | "wheel" | "minion_runner"): boolean {
    if (this.#deadline === undefined) return true;
    const mayNeedIt = ({ source, fun }: Runner) => source !== "minion" && !fun.startsWith("wheel.");
    return call !== "runner" && [...this.#running.values()].some(mayNeedIt);
  }

  /** The first step of a stop. The reactor still runs, since these may be waiting for a reaction. */
  async awaitRunning(): Promise<void> {
    const { stop_seconds } = this.#parts.config.brine.workers;
    this.#deadline = performance.now() + stop_seconds * 1000;
    for (const source of this.#sources) source.onStopping?.();
    const keys = [...this.#running.keys()];
    if (keys.length > 0) this.#parts.log.warn(`the stop waits up to ${stop_seconds} s for ${keys.length} runner(s)`);
    await this.#until(() => !keys.some((key) => this.#running.has(key)));
  }

  /** Once nothing starts new ones: waits until the deadline, and then ends and records those that are left. */
  async finish(): Promise<void> {
    await this.#until(() => this.isIdle);
    this.#failAll();
  }

  async #until(isMet: () => boolean): Promise<void> {
    while (!isMet() && performance.now() < (this.#deadline ?? 0)) await sleep(STOP_POLL_MS);
  }

  #status() {
    return [...this.#running.values()].map(({ jid, fun, user, source, pid, startedAt }) => {
      const seconds = Math.round((Date.now() - startedAt) / 1000);
      return { jid, fun, user, source, pid, seconds };
    });
  }

  /** A process counts as gone at the second look, since its last report may still be on its way. */
  #review(): void {
    for (const [key, runner] of this.#running) {
      if (isAlive(runner)) continue;
      if (runner.wasMissing) {
        this.#fail(runner, "its process ended");
        this.note({ key });
      }
      runner.wasMissing = true;
    }
  }

  #failAll(): void {
    const runners = [...this.#running.values()];
    // First, so that none takes another step after it was called failed.
    for (const { pid, group } of runners.filter(isAlive))
      unlessThrown(() => process.kill(group ? -group : pid, "SIGKILL"));
    for (const runner of runners) this.#fail(runner, "the master stopped");
    this.#running.clear();
    if (runners.length > 0) this.#save();
  }

  /** In the form that Salt gives a runner that raised. Its arguments may be secrets, and were never kept. */
  #fail({ jid, fun, user, source, id, tag }: Started, why: string): void {
    const { config, log, bus, jobCache } = this.#parts;
    const canBeStored = isValidJid(jid);
    // It stored its result, and ended before it could say so.
    if (canBeStored && this.#attempt(() => jobCache.oneReturn(jid, id))) return;
    const message = `${fun} was cut short: ${why}. Jobs that it had sent may still run; its later steps did not.`;
    const outcome = { success: false, retcode: 1 };
    const data = { fun, jid, user, fun_args: [], return: message, ...outcome, cut_short: true };
    if (canBeStored) {
      const load = pack({ id, tgt: id, jid, fun, user, return: data, ...outcome });
      jobCache.saveJob(jid, load, []);
      jobCache.saveReturn(jid, id, { returnMsgpack: pack({ return: data, ...outcome }) });
      this.#externalCache?.saveReturn(id, load);
      // Salt's own note that the job runs, by which `maxrunning` counts.
      this.#attempt(() => rmSync(join(config.salt.cachedir, "proc", jid), { force: true }));
    }
    this.#cutShort.inc();
    log.error({ jid, fun, user, source }, `a runner was cut short: ${why}`);
    bus.fire(`${tag}/ret`, data);
  }

  #save(): void {
    const runners = [...this.#running.values()];
    this.#attempt(() => (runners.length > 0 ? this.#file.write(runners) : this.#file.remove()));
  }
}

/** Tells a process from a later one with its pid. Undefined for one that has ended. */
function startOf(pid: number): string | undefined {
  const fields = unlessThrown(() => statFields(`/proc/${pid}`));
  return fields?.[0] === "Z" ? undefined : fields?.[START_TIME_FIELD];
}

function isAlive({ pid, processStart }: Running): boolean {
  return processStart !== undefined && startOf(pid) === processStart;
}
