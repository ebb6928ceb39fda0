import { pyTruthy } from "../../python-compat/builtins.js";
import { type Dict, dict, isDict, type Value } from "../../python-compat/value.js";
import { worstRetcode } from "../retcode.js";
import { type BatchEventKind, type BatchState, isOver, nowSeconds } from "./state.js";

/** A batch that nobody has driven for this long is no longer what its caller meant to happen. */
const STALE_SECONDS = 3600;

/** What a batch needs of the master. */
export interface BatchHost {
  /** False while a job that is sent now would wait, or be refused. */
  canSend(): boolean;
  /** Ids of one group are sent the job together, even if that exceeds the batch size. */
  groupOf(id: string): string;
  /** Undefined while that cannot be told. */
  permits(ids: string[]): boolean | undefined;
  /** Resolves with the reason if the job did not leave the master. */
  send(ids: string[]): Promise<string | undefined>;
  /** Sends `saltutil.find_job`. The answers come to `noteRunning`. */
  askWhoRuns(ids: string[]): void;
  /** Has the master send the job to these silent minions no more. */
  giveUp(ids: string[]): void;
  storedReturn(id: string): Dict | undefined;
  /** False if the state could not be written. */
  save(options: { durable: boolean }): boolean;
  announce(kind: BatchEventKind): void;
}

export function groupBy(ids: readonly string[], keyOf: (id: string) => string): Map<string, string[]> {
  const groups = new Map<string, string[]>();
  for (const id of ids) if (!groups.get(keyOf(id))?.push(id)) groups.set(keyOf(id), [id]);
  return groups;
}

const isFailure = (retcode: Value | undefined): boolean => worstRetcode({ retcode }) !== 0;

/** One job, sent to a few minions at a time. It keeps no timer: `step` says when it wants to be called again. */
export class Batch {
  readonly #host: BatchHost;
  /** For each active minion: when to ask whether it still runs the job or, once it was asked, to give it up. */
  readonly #watches = new Map<string, { until: number; asked: boolean }>();
  #failures = 0;
  #hasProgressed = false;
  #isSaved = false;
  #mustCheckRights = true;
  #inDoubtSince: number | undefined;

  constructor(
    readonly state: BatchState,
    host: BatchHost,
  ) {
    this.#host = host;
    const failedReturns = [...state.done.values()].filter((done) => isDict(done) && isFailure(done.get("retcode")));
    this.#countFailures(failedReturns.length + state.failed.size);
    for (const id of state.active.keys()) this.noteRunning(id);
    this.#collectStored([...state.active.keys()]);
    const dueAt = state.freeAt.reduce((latest, at) => Math.max(latest, at), state.lastProgress + state.timeoutSeconds);
    if (state.pending.length > 0 && nowSeconds() > dueAt + STALE_SECONDS) this.halt("stale");
  }

  /** Until the end of a batch is on disk, reading the disk would start it again. */
  get isSaved(): boolean {
    return this.#isSaved;
  }

  halt(reason: string): void {
    if (!isOver(this.state)) this.state.haltedReason = reason;
  }

  /** Has the next step check the caller's rights for all that is left, and not only for a round. */
  checkRights(): void {
    this.#mustCheckRights = true;
  }

  noteReturn(id: string, retcode: Value | undefined): void {
    if (!this.state.active.has(id)) return;
    // The return itself is in the job cache. In here it would be written again at every step.
    this.state.done.set(id, dict({ retcode: retcode ?? 0 }));
    this.#release(id, isFailure(retcode));
  }

  /** Salt gives a minion's slot away after a fixed time. Here it is kept for as long as the job runs. */
  noteRunning(id: string): void {
    if (!this.state.active.has(id)) return;
    this.#watches.set(id, { until: nowSeconds() + this.state.timeoutSeconds, asked: false });
  }

  /** For a minion that has just lost its connection, and so cannot answer the question until it is back. */
  allowUntil(id: string, until: number): void {
    const watch = this.#watches.get(id);
    if (watch?.asked) watch.until = Math.max(watch.until, until);
  }

  /** Does what is due, and gives the time at which more will be. */
  step(): number {
    const { state } = this;
    const now = nowSeconds();
    const canSend = this.#host.canSend();
    if (canSend && this.#mustCheckRights && !isOver(state)) {
      this.#mustCheckRights = false;
      this.#mayRun(state.pending);
    }
    // Time in which the master sends nothing is not the minions' fault.
    if (!canSend) for (const id of state.active.keys()) this.noteRunning(id);
    else if (!isOver(state)) this.#reviewActive(now);
    state.freeAt = state.freeAt.filter((at) => at > now);
    if (canSend && !isOver(state)) this.#fillSlots(now);
    if (!this.#isSaved || isOver(state)) this.#save({ durable: isOver(state) });
    if (this.#hasProgressed) this.#host.announce("progress");
    this.#hasProgressed = false;
    const times = [...state.freeAt, ...[...this.#watches.values()].map(({ until }) => until)];
    return times.reduce((first, at) => Math.min(first, at), Number.POSITIVE_INFINITY);
  }

  #reviewActive(now: number): void {
    const dueNow = () => [...this.#watches].filter(([, { until }]) => until <= now);
    this.#collectStored(dueNow().map(([id]) => id));
    const toAsk: string[] = [];
    const silent: string[] = [];
    for (const [id, { asked }] of dueNow()) {
      if (asked) {
        this.state.failed.set(id, "timeout");
        this.#release(id, true);
        silent.push(id);
      } else {
        this.#watches.set(id, { until: now + this.state.gatherSeconds, asked: true });
        toAsk.push(id);
      }
    }
    if (silent.length > 0) this.#host.giveUp(silent);
    if (toAsk.length === 0) return;
    this.#isSaved = false;
    this.#host.askWhoRuns(toAsk);
  }

  /** Finds returns whose event was missed. */
  #collectStored(ids: string[]): void {
    for (const id of ids) {
      const record = this.#host.storedReturn(id);
      if (record) this.noteReturn(id, record.get("retcode"));
    }
  }

  #fillSlots(now: number): void {
    const { size, active, pending, freeAt } = this.state;
    const slots = size - active.size - freeAt.length;
    if (slots <= 0) return;
    const ids: string[] = [];
    for (const group of groupBy(pending, this.#host.groupOf).values()) if (ids.length < slots) ids.push(...group);
    if (ids.length === 0 || !this.#mayRun(ids)) return;
    for (const id of ids) active.set(id, now);
    this.state.pending = pending.filter((id) => !active.has(id));
    // On disk first: a crash between the two steps then skips these minions and names them, and repeats nothing.
    if (!this.#save({ durable: true })) return void this.#requeue(ids);
    this.#hasProgressed = true;
    void this.#host.send(ids).then((reason) => this.#noteDelivery(ids, reason));
  }

  /** A refusal halts the batch. In doubt it waits, but not for so long that the rest would come as a surprise. */
  #mayRun(ids: string[]): boolean {
    const isPermitted = this.#host.permits(ids);
    if (isPermitted === false) this.halt("not-permitted");
    this.#inDoubtSince = isPermitted === undefined ? (this.#inDoubtSince ?? nowSeconds()) : undefined;
    if (nowSeconds() - (this.#inDoubtSince ?? Number.POSITIVE_INFINITY) > STALE_SECONDS) this.halt("stale");
    return isPermitted === true;
  }

  #noteDelivery(ids: string[], reason: string | undefined): void {
    for (const id of ids) this.noteRunning(id);
    // A round that a stop has cut off is on record as not run, and may be retried. So it ends as silent, not sent again.
    if (reason === undefined || reason === "uncertain" || reason === "stopping" || isOver(this.state)) return;
    this.#requeue(ids);
    this.halt("undelivered");
    this.#save({ durable: true });
  }

  /** For minions that were certainly not sent the job. */
  #requeue(ids: string[]): void {
    const { active, pending } = this.state;
    for (const id of ids.toReversed()) {
      if (active.delete(id)) pending.unshift(id);
      this.#watches.delete(id);
    }
  }

  #release(id: string, hasFailed: boolean): void {
    const { state } = this;
    if (hasFailed && pyTruthy(state.stored.get("failhard"))) this.halt("failhard");
    if (hasFailed) this.#countFailures(1);
    state.active.delete(id);
    this.#watches.delete(id);
    if (state.waitSeconds > 0) state.freeAt.push(nowSeconds() + state.waitSeconds);
    this.#hasProgressed = true;
    this.#isSaved = false;
  }

  #countFailures(count: number): void {
    this.#failures += count;
    if (this.#failures >= this.state.maxFailures) this.halt("max-failures");
  }

  #save(options: { durable: boolean }): boolean {
    this.state.lastProgress = nowSeconds();
    this.#isSaved = this.#host.save(options);
    return this.#isSaved;
  }
}
