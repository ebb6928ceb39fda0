// Runs a job on a few minions at a time. `--static` is a batch run that prints once, at the end.
import type { Job } from "../../client/job.js";
import type { JobRequest } from "../../client/publish.js";
import { worstRetcode } from "../../jobs/retcode.js";
import { pyRepr } from "../../python-compat/builtins.js";
import { compareText } from "../../python-compat/text.js";
import { dict, type Value } from "../../python-compat/value.js";
import { Condition } from "../../util/condition.js";
import { visible } from "../../util/visible-text.js";
import { EXIT, Exit, usageError, warn } from "../exit.js";
import { askWhy, printReasons, reportSyndics } from "../silence.js";
import { type Invocation, NO_RETURN } from "./invocation.js";

/** Gives the number of minions at a time, for a fleet of a given size. */
type SizeFor = (minionCount: number) => number;
type Returns = Map<string, Value>;

export function parseBatchSize(text: string): SizeFor {
  const [, count, percentBefore, percentAfter] =
    /^\s*(?:(\d+)|%(\d+(?:\.\d*)?)|(\d+(?:\.\d*)?|\.\d+)%)\s*$/.exec(text) ?? [];
  const percent = percentBefore ?? percentAfter;
  if (count === undefined && percent === undefined) throw usageError(`the batch size '${text}' is not like 10 or 25%`);
  return (minionCount) =>
    Math.max(1, Math.floor(count === undefined ? (Number(percent) / 100) * minionCount : Number(count)));
}

/**
 * Keeps `size` slots filled from `waiting`, with one job for each group that starts together, and gives the worst
 * return code. Returns go into `collected` if it is given, and are printed otherwise.
 */
async function fillSlots(
  invocation: Invocation,
  request: JobRequest,
  waiting: string[],
  size: number,
  collected?: Returns,
) {
  const { line, printer } = invocation;
  const pauseMs = (line.number("batch_wait", "number") ?? 0) * 1000;
  /** When each free slot may be filled again, earliest first. */
  const freeAt: number[] = new Array(Math.min(size, waiting.length)).fill(0);
  const following = new Set<Promise<void>>();
  const changed = new Condition();
  let worst = 0;
  let halted = false;
  let failure: unknown;

  function freeSlot(): void {
    freeAt.push(performance.now() + pauseMs);
    changed.notify();
  }

  async function follow(job: Job, busy: Set<string>): Promise<void> {
    for await (const result of job) {
      if (halted) return;
      const { id, value, out } = result;
      const retcode = worstRetcode(result);
      worst = Math.max(worst, retcode);
      const isLast = retcode > 0 && line.flag("failhard");
      halted = isLast; // No other job may start while this return is printed.
      if (collected) collected.set(id, value);
      else await printer.show(dict({ retcode: result.retcode, jid: job.jid }).set(printer.name(id), value), out);
      if (isLast) return warn(`batch run stopped due to failhard: ${id} returned ${retcode}`);
      if (busy.delete(id)) freeSlot();
    }
    if (halted) return;
    invocation.finish(job);
    if (busy.size === 0) return;
    invocation.anySilent = true;
    const isLast = job.undelivered !== undefined || line.flag("failhard");
    halted = isLast; // No other job may start while the master is asked why.
    printReasons(await askWhy(invocation.session.config, job, [...busy]));
    reportSyndics(job);
    if (job.undelivered) throw new Exit(EXIT.failed, "ERROR: The master could not deliver the job");
    for (const id of busy) {
      collected?.set(id, new Map());
      freeSlot();
    }
    if (isLast) warn(`batch run stopped due to failhard: no answer from ${[...busy].join(", ")}`);
  }

  async function start(ids: string[]): Promise<void> {
    freeAt.splice(0, ids.length);
    if (!collected) printer.say(`\nExecuting run on ${pyRepr(ids.map(visible))}\n`);
    const job = await invocation.start({ ...request, tgt: ids, tgtType: "list" });
    const followed: Promise<void> = follow(job, new Set(ids))
      .catch((error) => {
        failure ??= error;
        halted = true;
      })
      .finally(() => {
        following.delete(followed);
        changed.notify();
      });
    following.add(followed);
  }

  const isOver = () => halted || waiting.length + following.size === 0;
  const nextFreeAt = () => (waiting.length > 0 ? freeAt[0] : undefined);
  try {
    while (!isOver()) {
      const [now, next] = [performance.now(), nextFreeAt()];
      if (next !== undefined && next <= now) await start(waiting.splice(0, freeAt.filter((at) => at <= now).length));
      else await changed.until(() => isOver() || nextFreeAt() !== next, next && next - now);
    }
  } finally {
    halted = true;
    invocation.stopWaiting();
    await Promise.all(following);
    if (waiting.length > 0) warn(`minions that were not sent the job: ${waiting.length}`);
  }
  if (failure !== undefined) throw failure;
  return worst;
}

/** The minions that answer a ping, in the order in which they get the job. */
async function pingFirst(invocation: Invocation, request: JobRequest, isStatic: boolean): Promise<string[]> {
  const { printer } = invocation;
  const { job: ping, answers } = await invocation.survey(request, "test.ping");
  if (ping.jid === undefined)
    throw await invocation.noMatch(request, isStatic ? new Map() : "No minions matched the target.");
  const expected = new Set(ping.minions);
  if (!isStatic && answers.length > 0) {
    for (const id of ping.silent)
      if (expected.has(id)) printer.say(`Minion ${visible(id)} did not respond. No job will be sent.`);
  }
  return answers.map(({ id }) => id).sort(compareText);
}

export async function runBatchesOnMaster(
  invocation: Invocation,
  request: JobRequest,
  sizeFor: SizeFor,
): Promise<number> {
  const { line, session, printer } = invocation;
  const up = await pingFirst(invocation, request, false);
  if (up.length === 0) throw new Exit(EXIT.noReturn, NO_RETURN);
  const waitSeconds = line.number("batch_wait", "number") ?? 0;
  const batch = { size: Math.min(sizeFor(up.length), up.length), waitSeconds, failhard: line.flag("failhard") };
  const { jid } = await session.publishOnly({ ...request, tgt: up, tgtType: "list" }, batch);
  if (jid === undefined) throw await invocation.noMatch(request);
  printer.say(`Executed batch command with job ID: ${jid}`);
  return 0;
}

export async function runInBatches(invocation: Invocation, request: JobRequest, sizeFor: SizeFor): Promise<number> {
  const { printer } = invocation;
  const isStatic = invocation.line.flag("static");
  const up = await pingFirst(invocation, request, isStatic);
  const returns: Returns = new Map();
  const isState = typeof request.fun === "string" && request.fun.startsWith("state.");
  const outputter = isState || printer.chosen === "highstate" ? "highstate" : undefined;
  const worst = await fillSlots(
    invocation,
    request,
    [...up],
    sizeFor(up.length),
    isStatic ? returns : undefined,
  ).finally(() => isStatic && printer.show(printer.byName(returns), outputter));
  if (up.length === 0) throw new Exit(EXIT.noReturn, NO_RETURN);
  return isStatic ? 0 : worst;
}
