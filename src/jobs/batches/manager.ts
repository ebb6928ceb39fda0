import { affectsRights } from "../../acl/grants.js";
import type { EventBus, EventScope } from "../../events/bus.js";
import { attempting } from "../../observability/log.js";
import { type Runtime, repeat } from "../../observability/runtime.js";
import { pyStr } from "../../python-compat/builtins.js";
import { type Dict, dict, isDict, PyFloat, type Value } from "../../python-compat/value.js";
import { INLINE_FUNCTIONS } from "../../targeting/targets.js";
import { Condition } from "../../util/condition.js";
import { memoize } from "../../util/memoize.js";
import { unpack } from "../../wire/codec.js";
import { Fields } from "../../wire/fields.js";
import { isValidJid } from "../cache-layout.js";
import type { Deliveries } from "../delivery/deliveries.js";
import { lastFailedTries } from "../delivery/retry.js";
import { reportNotPermitted } from "../delivery/rights.js";
import { functionNames } from "../launch.js";
import { returnReaders } from "../return-readers.js";
import { Batch, type BatchHost, groupBy } from "./batch.js";
import { type Authority, BatchFiles } from "./files.js";
import { RemoteBatches } from "./remote.js";
import { conditionOf, planBatchRetry } from "./settings.js";
import {
  type BatchEventKind,
  type BatchState,
  decodeState,
  encodeState,
  eventData,
  idsIn,
  isOver,
  nowSeconds,
  secondsIn,
  summarize,
} from "./state.js";
import { type BatchSummary, reasonOfHalt } from "./summary.js";

const BATCH_TAG = /^salt\/batch\/([^/]+)\/(new|stop|progress|complete|halted)$/;
const DELIVERY_TAG = /^salt\/job\/([^/]+)\/delivery$/;
const READ_INDEX_MS = 5000;
const LONGEST_PAUSE_MS = 250;
/** Returns that come together free their slots with one publication and one write. */
const GATHER_RETURNS_MS = 20;
/** How long after a job its batch may be announced. */
const EXPECT_MS = 30_000;
/** A batch gives up its silent minions itself. A round's deadline is this much later, to allow for a restart. */
const DEADLINE_MARGIN_SECONDS = 120;
const REMOTE_STOP_MS = 10_000;

/** A job for a list of minions, on behalf of a user. */
export interface ListJob extends Authority {
  jid: string;
  fun: Value;
  arg: Value;
  minions: string[];
  user: string;
  ret?: Value | undefined;
  options?: Dict | undefined;
  deadlineMs?: number;
  isRound?: true;
  /** A target that the minions must match as well. */
  condition?: ReturnType<typeof conditionOf>;
}

interface Parts extends Runtime, Pick<BatchHost, "canSend"> {
  bus: EventBus;
  newJid(): string;
  managerOf(id: string): string | undefined;
  /** Undefined while that cannot be told. */
  permits(job: ListJob): boolean | undefined;
  /** Resolves with the reason if the job did not leave the master. `onDropped` hears who has just lost its connection. */
  send(job: ListJob, onDropped?: (ids: string[]) => void): Promise<string | undefined>;
  deliveries: Deliveries;
}

interface Running {
  batch: Batch;
  timer?: NodeJS.Timeout;
  timerAt?: number;
  /** The jids of its `saltutil.find_job`s, with the time at which each is forgotten. */
  findJobs: Map<string, number>;
}

/**
 * Runs the batches of `salt --async --batch` and `brine --async --batch`, and keeps the state of those that stock `salt`
 * drives itself. A batch lives in one master's cache, so in a cluster that member alone runs it.
 */
export class BatchManager {
  readonly #parts: Parts;
  readonly #files: BatchFiles;
  readonly #attempting = memoize((what) => attempting(this.#parts.log, `could not ${what}`));
  readonly #running = new Map<string, Running>();
  readonly #readers: ReturnType<typeof returnReaders>;
  /** The codes of the returns that come before a batch is announced. The job cache may be off. */
  readonly #early = new Map<string, Map<string, Value | undefined>>();
  readonly #remote: RemoteBatches;
  readonly #remoteChanged = new Condition();
  #stopped = false;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#files = new BatchFiles(parts.config);
    this.#readers = returnReaders(parts.bus);
    this.#remote = new RemoteBatches(this.#files);
    parts.bus.on("event", ({ tag, data }, scope) => {
      if (this.#running.size > 0 && tag.endsWith("/delivery")) this.#onDelivery(tag, data);
      if (!tag.startsWith("salt/batch/")) return;
      const [, jid, kind = ""] = BATCH_TAG.exec(tag) ?? [];
      // Deferred, since other listeners must get this event before any that it leads to.
      if (isValidJid(jid))
        queueMicrotask(() => this.#attempt("act on a batch's event", jid, () => this.#onEvent(jid, kind, data, scope)));
    });
    repeat(parts, {
      what: "read the index of batches",
      firstAfterMs: 0,
      pauseMs: READ_INDEX_MS,
      run: () => this.#readIndex(),
    });
    parts.onReload((_, changed) => () => {
      for (const running of affectsRights(changed) ? [...this.#running.values()] : []) {
        running.batch.checkRights();
        this.#step(running);
      }
    });
    // What has come in is written, and the next start carries on.
    parts.onStop(() => {
      this.#stopped = true;
      for (const running of this.#running.values()) this.#step(running);
    });
  }

  /**
   * Stock `salt` publishes the first batch as a job with a jid of its own, and only then tells of the rest.
   * False if the caller's rights are limited and cannot be recorded: the rest would then run with the master's.
   */
  expect(jid: string, authority: Authority): boolean {
    if (this.#readers.has(jid)) return true;
    const isRecorded = this.#attempt("record the rights of a job's caller", jid, () =>
      this.#files.prepare(jid, authority),
    );
    if (!isRecorded && authority.rights !== "all") return false;
    const retcodes = new Map<string, Value | undefined>();
    this.#early.set(jid, retcodes);
    this.#onReturn(jid, (id, data) => retcodes.set(id, data.value("retcode")));
    setTimeout(() => this.#early.delete(jid) && this.#readers.delete(jid), EXPECT_MS).unref();
    return true;
  }

  /** Takes on a new batch, of which nothing has been sent. False if it cannot be recorded, and then nothing will be. */
  start({ jid, fun, arg, minions, user, rights, grant, ret, options }: ListJob, settings: Dict): boolean {
    const now = new PyFloat(nowSeconds());
    const stored = dict({
      ...{ jid, fun, arg, kwargs: new Map(), ret: ret ?? "", user, tgt: minions, tgt_type: "list", driver: "master" },
      ...{ all_minions: minions, created: now, last_progress: now, brine_options: options },
      batch_size: Math.min(minions.length, secondsIn(settings.get("batch_size"), 1)),
      gather_job_timeout: new PyFloat(this.#parts.config.salt.gather_job_timeout),
    });
    const state = decodeState(jid, new Map([...settings, ...stored]));
    state.pending = minions.filter((id) => !state.failed.has(id));
    return this.#attempt("record a batch", jid, () => {
      this.#files.prepare(jid, { rights, grant });
      this.#files.saveState(jid, encodeState(state), { durable: true });
      this.#adopt(jid);
      this.#announce("new", state);
    });
  }

  /** Undefined unless the job is a batch that this master or another member runs, or has run. */
  describe(jid: string): BatchSummary | undefined {
    const running = this.#running.get(jid);
    if (running) return summarize(running.batch.state);
    return this.#files.summary(jid) ?? this.#remote.describe(jid);
  }

  /** Undefined unless the job is a batch of this master. */
  planRetry(jid: string): ReturnType<typeof planBatchRetry> | undefined {
    const stored = this.#files.state(jid);
    if (stored?.get("driver") !== "master") return undefined;
    return planBatchRetry(stored, lastFailedTries(this.#parts.deliveries, jid));
  }

  /** Whether the job is a batch, by what every member of a cluster has on disk. */
  isBatch(jid: string): boolean {
    const load = this.#files.job(jid);
    if (!load) return false;
    // Stock `salt` publishes the first round as an ordinary job. Only the targets that it left out show a batch then.
    const published = new Set(idsIn(load.get("Minions")));
    const states = [...(this.#parts.deliveries.statesOf(jid) ?? [])];
    return load.has("brine_batch") || states.some(([id, { state }]) => state === "did-not-run" && !published.has(id));
  }

  /** True once the batch will send nothing more, also after a restart. */
  async stop(jid: string): Promise<boolean> {
    const { bus, deliveries } = this.#parts;
    this.#halt(jid, "stop", "local");
    const isOver = () => !this.#running.has(jid) && this.describe(jid)?.isOver === true;
    if (!isOver()) bus.fire(`salt/batch/${jid}/stop`, { jid, reason: "stop" });
    return (await this.#remoteChanged.until(isOver, REMOTE_STOP_MS)) && deliveries.giveUp(jid, { reason: "cancelled" });
  }

  /** A minion that is sent the job late gets its full time from then on. */
  #onDelivery(tag: string, bytes: Buffer): void {
    const running = this.#running.get(DELIVERY_TAG.exec(tag)?.[1] ?? "");
    const data = running && (unpack(bytes) as Dict);
    if (data?.get("state") === "sent") for (const id of idsIn(data.get("ids"))) running?.batch.noteRunning(id);
  }

  #onReturn(jid: string, read: (id: string, data: Fields) => void): void {
    this.#readers.set(jid, (id, data) =>
      this.#attempt("read a return", jid, () => read(id, Fields.parse(data) as Fields)),
    );
  }

  #onEvent(jid: string, kind: string, bytes: Buffer, scope: EventScope): void {
    const data = unpack(bytes) as Dict;
    const shipped = data.get("state");
    if (kind === "stop") {
      this.#halt(jid, pyStr(data.get("reason") || "stop"), scope);
    } else if (isDict(shipped) && shipped.get("driver") === "cli" && !this.#running.has(jid)) {
      this.#files.saveState(jid, shipped);
      if (kind !== "progress") this.#files.setListed(jid, kind === "new");
    } else if ((scope === "remote" || scope === "handled") && !isDict(shipped)) {
      this.#remote.note(jid, kind, data);
      this.#remoteChanged.notify();
    } else if (kind === "new" && scope !== "remote") {
      this.#adopt(jid);
    }
  }

  #halt(jid: string, reason: string, scope: EventScope): void {
    if (scope !== "remote") this.#adopt(jid);
    const running = this.#running.get(jid);
    if (running) {
      running.batch.halt(reason);
      this.#step(running);
      return;
    }
    // Stock `salt` drives it, and ends on this event.
    const stored = scope === "remote" ? undefined : this.#files.state(jid);
    const state = stored && decodeState(jid, stored);
    if (!state || isOver(state)) return;
    state.haltedReason = reason;
    this.#files.saveState(jid, encodeState(state));
    this.#finish(state);
  }

  /** Finds batches whose event was missed. Stock `salt` writes the index too, and can undo a change made meanwhile. */
  #readIndex(): void {
    for (const jid of new Set([...this.#files.listed(), ...this.#running.keys()])) {
      this.#attempt("take up a batch", jid, () => this.#adopt(jid));
    }
  }

  #adopt(jid: string): void {
    const files = this.#files;
    const stored = this.#running.has(jid) ? undefined : files.state(jid);
    const state = stored && decodeState(jid, stored);
    if (!state || isOver(state)) {
      // Still listed, so the master died before it had recorded the end.
      if (state && stored.get("driver") === "master" && files.listed().includes(jid)) this.#recordUnsent(state);
      files.setListed(jid, this.#running.has(jid));
      return;
    }
    if (stored.get("driver") !== "master" || this.#stopped) return;
    files.setListed(jid, true);
    // The name in the state is the caller's own claim. That of the job was checked.
    stored.set("user", files.job(jid)?.get("user") ?? stored.get("user") ?? "");
    const findJobs = new Map<string, number>();
    const batch = new Batch(state, this.#hostFor(state, files.authority(jid), findJobs));
    const running = { batch, findJobs };
    this.#running.set(jid, running);
    for (const [id, retcode] of this.#early.get(jid) ?? []) batch.noteReturn(id, retcode);
    this.#early.delete(jid);
    this.#onReturn(jid, (id, data) => {
      batch.noteReturn(id, data.value("retcode"));
      this.#stepWithin(running, GATHER_RETURNS_MS);
    });
    this.#stepWithin(running, 0);
  }

  #hostFor(state: BatchState, { rights, grant }: Authority, findJobs: Map<string, number>): BatchHost {
    const [parts, files, { jid, stored }] = [this.#parts, this.#files, state];
    const options = stored.get("brine_options");
    const caller = { user: pyStr(stored.get("user") ?? ""), rights };
    const call = { fun: stored.get("fun") ?? "", arg: stored.get("arg") ?? [], ret: stored.get("ret") };
    const job = { jid, ...caller, grant, ...call, options: isDict(options) ? options : undefined };
    const minionOf = (id: string) => parts.managerOf(id) ?? id;
    return {
      // A minion runs these for all its resources in one job, and would drop a second one with the same jid.
      groupOf: (id) => (INLINE_FUNCTIONS.has(call.fun) ? minionOf(id) : id),
      canSend: () => !this.#stopped && parts.canSend(),
      permits: (minions) => parts.permits({ ...job, minions }),
      send: (minions) => {
        const seconds = state.timeoutSeconds + state.gatherSeconds + DEADLINE_MARGIN_SECONDS;
        const deadlineMs = Math.ceil(seconds * 1000);
        return parts.send({ ...job, minions, condition: conditionOf(stored), deadlineMs, isRound: true });
      },
      giveUp: (ids) => void parts.deliveries.giveUp(jid, { ids, written: true }),
      askWhoRuns: (ids) => {
        // Salt never runs `saltutil.find_job` on a resource, so the minion that manages it is asked.
        const byMinion = groupBy(ids, minionOf);
        const findJob = parts.newJid();
        const longestSeconds = Math.max(state.gatherSeconds, parts.config.brine.publish.hold_seconds);
        const until = nowSeconds() + longestSeconds;
        findJobs.set(findJob, until);
        this.#onReturn(findJob, (id, data) => {
          if (!data.fields("return")?.names().length) return;
          for (const each of byMinion.get(id) ?? []) this.#running.get(jid)?.batch.noteRunning(each);
        });
        const question = { jid: findJob, minions: [...byMinion.keys()], fun: "saltutil.find_job", arg: [jid] };
        void parts.send({ ...caller, ...question, deadlineMs: Math.ceil(longestSeconds * 1000) }, (dropped) => {
          for (const id of dropped.flatMap((minion) => byMinion.get(minion) ?? []))
            this.#running.get(jid)?.batch.allowUntil(id, until);
        });
      },
      storedReturn: (id) => this.#attempting("read a return")(() => files.oneReturn(jid, id), { jid }),
      save: (how) =>
        this.#attempt("write a batch's state, so it waits", jid, () => files.saveState(jid, encodeState(state), how)),
      announce: (kind) => this.#announce(kind, state),
    };
  }

  #stepWithin(running: Running, delayMs: number): void {
    const at = performance.now() + delayMs;
    if (this.#stopped || at >= (running.timerAt ?? Number.POSITIVE_INFINITY)) return;
    clearTimeout(running.timer);
    running.timerAt = at;
    running.timer = setTimeout(() => this.#step(running), delayMs);
  }

  #step(running: Running): void {
    const { batch, findJobs } = running;
    const { state } = batch;
    clearTimeout(running.timer);
    running.timerAt = undefined;
    const nextAt = batch.step();
    for (const [findJob, until] of findJobs) {
      if (until > nowSeconds() && !isOver(state)) continue;
      findJobs.delete(findJob);
      this.#readers.delete(findJob);
    }
    if (!isOver(state) || !batch.isSaved) {
      const dueInMs = (nextAt - nowSeconds()) * 1000;
      this.#stepWithin(running, Math.min(LONGEST_PAUSE_MS, Math.max(GATHER_RETURNS_MS, dueInMs)));
      return;
    }
    this.#running.delete(state.jid);
    this.#readers.delete(state.jid);
    this.#finish(state);
  }

  #finish(state: BatchState): void {
    const { jid, haltedReason: reason, pending, failed } = state;
    if (state.stored.get("driver") === "master") this.#recordUnsent(state);
    this.#attempt("take a batch off the index", jid, () => this.#files.setListed(jid, false));
    this.#announce(reason === undefined ? "complete" : "halted", state);
    if (reason === "not-permitted") {
      const [user, fun] = [pyStr(state.stored.get("user") ?? ""), functionNames(state.stored.get("fun") ?? "")];
      reportNotPermitted(this.#parts, { jid, user, fun }, "batch", pending.length);
    }
    if (reason === undefined && failed.size === 0) return;
    const facts = { jid, reason, notSent: pending.length, silent: [...failed.keys()].slice(0, 10) };
    this.#parts.log.warn(
      facts,
      reason === undefined ? "a batch ended with minions that did not return" : "a batch was halted",
    );
  }

  /** So that the job's record names every target on which it did not run, and a retry finds them. */
  #recordUnsent(state: BatchState): void {
    const { deliveries } = this.#parts;
    const { pending, down, halted } = summarize(state);
    if (halted !== null)
      void deliveries.giveUp(state.jid, { reason: halted === "not-permitted" ? halted : "cancelled" });
    for (const [ids, reason] of [
      [pending, reasonOfHalt(halted)],
      [down, "down"],
    ] as const) {
      if (ids.length > 0) deliveries.reports.noteUnsent({ jid: state.jid, quiet: false }, ids, reason);
    }
  }

  #announce(kind: BatchEventKind, state: BatchState): void {
    this.#parts.bus.fire(`salt/batch/${state.jid}/${kind}`, eventData(kind, state));
  }

  /** False if `action` threw. */
  #attempt(what: string, jid: string, action: () => unknown): boolean {
    return this.#attempting(what)(() => [action()], { jid }) !== undefined;
  }
}
