// Runs a job on a few minions at a time. `--static` is a batch run that prints once, at the end.
import type { Job, JobReturn } from "../../client/job.js";
import type { JobRequest } from "../../client/publish.js";
import { Wakeup } from "../../client/wakeup.js";
import { worstRetcode } from "../../jobs/retcode.js";
import { pyRepr } from "../../python-compat/builtins.js";
import { compareText } from "../../python-compat/text.js";
import { dict, type Value } from "../../python-compat/value.js";
import { visible } from "../../util/visible-text.js";
import { EXIT, Exit, usageError, warn } from "../exit.js";
import { askWhy, printReasons, reportSyndics } from "../silence.js";
import { NO_RETURN, type Run } from "./run.js";

/** Gives the number of minions at a time, for a fleet of a given size. */
type SizeFor = (minionCount: number) => number;

export function parseBatchSize(text: string): SizeFor {
  const [, count, percentBefore, percentAfter] =
    /^\s*(?:(\d+)|%(\d+(?:\.\d*)?)|(\d+(?:\.\d*)?|\.\d+)%)\s*$/.exec(text) ?? [];
  const percent = percentBefore ?? percentAfter;
  if (count === undefined && percent === undefined) throw usageError(`the batch size '${text}' is not like 10 or 25%`);
  return (minionCount) =>
    Math.max(1, Math.floor(count === undefined ? (Number(percent) / 100) * minionCount : Number(count)));
}

interface BatchHooks {
  onTurn(ids: string[]): void;
  onReturn(result: JobReturn, job: Job): Promise<void>;
  onSilent(id: string): void;
}

/** Keeps a number of places filled from the minions that wait. Each turn is a job of its own. */
class Batch {
  worstRetcode = 0;
  readonly #changed = new Wakeup();
  readonly #turns = new Set<Promise<void>>();
  readonly #pauseMs: number;
  /** When each place that was given up may be filled again, earliest first. */
  readonly #freeAt: number[];
  #halted = false;
  #failure: unknown;
  readonly #run: Run;
  readonly #waiting: string[];
  readonly #hooks: BatchHooks;

  constructor(run: Run, waiting: string[], size: number, hooks: BatchHooks) {
    this.#run = run;
    this.#waiting = waiting;
    this.#hooks = hooks;
    this.#pauseMs = (run.line.number("batch_wait", "number") ?? 0) * 1000;
    this.#freeAt = new Array(Math.min(size, waiting.length)).fill(0);
  }

  async runAll(request: JobRequest): Promise<void> {
    try {
      while (!this.#halted && (this.#waiting.length > 0 || this.#turns.size > 0)) await this.#step(request);
    } finally {
      this.#halted = true;
      this.#run.stopWaiting();
      await Promise.all(this.#turns);
      if (this.#waiting.length > 0) warn(`minions that were not sent the job: ${this.#waiting.length}`);
    }
    if (this.#failure !== undefined) throw this.#failure;
  }

  async #step(request: JobRequest): Promise<void> {
    const now = performance.now();
    const firstPaused = this.#freeAt.findIndex((at) => at > now);
    const ids = this.#waiting.splice(0, firstPaused < 0 ? this.#freeAt.length : firstPaused);
    if (ids.length === 0) {
      const nextFreeAt = this.#waiting.length > 0 ? this.#freeAt[0] : undefined;
      return this.#changed.next(nextFreeAt && nextFreeAt - now);
    }
    this.#freeAt.splice(0, ids.length);
    this.#hooks.onTurn(ids);
    const job = await this.#run.start({ ...request, tgt: ids, tgtType: "list" });
    const turn: Promise<void> = this.#follow(job, new Set(ids))
      .catch((error) => this.#halt(error))
      .finally(() => {
        this.#turns.delete(turn);
        this.#changed.notify();
      });
    this.#turns.add(turn);
  }

  async #follow(job: Job, busy: Set<string>): Promise<void> {
    for await (const result of job) {
      if (this.#halted) return;
      const retcode = worstRetcode(result);
      this.worstRetcode = Math.max(this.worstRetcode, retcode);
      const isLast = retcode > 0 && this.#run.line.flag("failhard");
      this.#halted = isLast; // No other turn may start while this return is printed.
      await this.#hooks.onReturn(result, job);
      if (isLast) {
        warn(`batch run stopped due to failhard: ${result.id} returned ${retcode}`);
        return this.#halt();
      }
      if (busy.delete(result.id)) this.#freePlace();
    }
    if (this.#halted) return;
    this.#run.finish(job);
    if (busy.size === 0) return;
    this.#run.anySilent = true;
    const isLast = job.undelivered !== undefined || this.#run.line.flag("failhard");
    this.#halted = isLast; // No other turn may start while the master is asked why.
    printReasons(await askWhy(this.#run.session.config, job, [...busy]));
    reportSyndics(job);
    if (job.undelivered) throw new Exit(EXIT.failed, "ERROR: The master could not deliver the job");
    for (const id of busy) {
      this.#hooks.onSilent(id);
      this.#freePlace();
    }
    if (isLast) warn(`batch run stopped due to failhard: no answer from ${[...busy].join(", ")}`);
  }

  #freePlace(): void {
    this.#freeAt.push(performance.now() + this.#pauseMs);
    this.#changed.notify();
  }

  #halt(failure?: unknown): void {
    this.#failure ??= failure;
    this.#halted = true;
    this.#changed.notify();
  }
}

function printingHooks({ printer }: Run): BatchHooks {
  return {
    onTurn: (ids) => printer.say(`\nExecuting run on ${pyRepr(ids.map(visible))}\n`),
    onReturn: ({ id, value, retcode, out }, { jid }) =>
      printer.show(dict({ retcode, jid }).set(printer.name(id), value), out),
    onSilent: () => {},
  };
}

function collectingHooks(returns: Map<string, Value>): BatchHooks {
  return {
    onTurn: () => {},
    onReturn: async ({ id, value }) => void returns.set(id, value),
    onSilent: (id) => returns.set(id, new Map()),
  };
}

/** The minions that answer a ping, in the order in which they get the job. */
async function pingFirst(run: Run, request: JobRequest, isStatic: boolean): Promise<string[]> {
  const { printer } = run;
  const { job: ping, answers } = await run.survey(request, "test.ping");
  if (ping.jid === undefined) {
    const exit = await run.noMatch(request, ...(isStatic ? [] : ["No minions matched the target."]));
    if (isStatic) await printer.show(new Map());
    throw exit;
  }
  const expected = new Set(ping.minions);
  if (!isStatic && answers.length > 0) {
    for (const id of ping.silent)
      if (expected.has(id)) printer.say(`Minion ${visible(id)} did not respond. No job will be sent.`);
  }
  return answers.map(({ id }) => id).sort(compareText);
}

/** Has the master run the batches. */
export async function handBatchesOver(run: Run, request: JobRequest, sizeFor: SizeFor): Promise<number> {
  const { line, session, printer } = run;
  const up = await pingFirst(run, request, false);
  if (up.length === 0) throw new Exit(EXIT.noReturn, NO_RETURN);
  const waitSeconds = line.number("batch_wait", "number") ?? 0;
  const batch = { size: Math.min(sizeFor(up.length), up.length), waitSeconds, failhard: line.flag("failhard") };
  const { jid } = await session.send({ ...request, tgt: up, tgtType: "list" }, batch);
  if (jid === undefined) throw await run.noMatch(request);
  printer.say(`Executed batch command with job ID: ${jid}`);
  return 0;
}

export async function runInBatches(run: Run, request: JobRequest, sizeFor: SizeFor): Promise<number> {
  const { printer } = run;
  const isStatic = run.line.flag("static");
  const up = await pingFirst(run, request, isStatic);
  const returns = new Map<string, Value>();
  const batch = new Batch(run, [...up], sizeFor(up.length), isStatic ? collectingHooks(returns) : printingHooks(run));
  try {
    await batch.runAll(request);
  } finally {
    const isState = typeof request.fun === "string" && request.fun.startsWith("state.");
    if (isStatic)
      await printer.show(printer.byName(returns), isState || printer.chosen === "highstate" ? "highstate" : undefined);
  }
  if (up.length === 0) throw new Exit(EXIT.noReturn, NO_RETURN);
  return isStatic ? 0 : batch.worstRetcode;
}
