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
import { askWhatBecameOf, printReasons, reportSyndics } from "../silence.js";
import { type Invocation, NO_RETURN } from "./invocation.js";

const AWAY_AT_HALT = "it was not connected when the batch was halted";

/** Gives a number of minions, for a fleet of a given size. */
type CountFor = (minionCount: number) => number;
type Returns = Map<string, Value>;

interface Pinged {
  /** In the order in which they get the job. */
  up: string[];
  down: string[];
}

export interface BatchLimits {
  size: CountFor;
  maxFailures: CountFor | undefined;
}

function parseCount(what: string, text: string): CountFor {
  const [, count, percentBefore, percentAfter] =
    /^\s*(?:(\d+)|%(\d+(?:\.\d*)?)|(\d+(?:\.\d*)?|\.\d+)%)\s*$/.exec(text) ?? [];
  const percent = percentBefore ?? percentAfter;
  if (count === undefined && percent === undefined) throw usageError(`${what} '${text}' is not like 10 or 25%`);
  return (minionCount) =>
    Math.max(1, Math.floor(count === undefined ? (Number(percent) / 100) * minionCount : Number(count)));
}

export function parseLimits(size: string, maxFailures: string | undefined): BatchLimits {
  return {
    size: parseCount("the batch size", size),
    maxFailures: maxFailures === undefined ? undefined : parseCount("--max-failures", maxFailures),
  };
}

/**
 * Keeps `size` slots filled from `waiting`, with one job for each group that starts together, and gives the worst
 * return code. Returns go into `collected` if it is given, and are printed otherwise.
 */
async function fillSlots(
  invocation: Invocation,
  request: JobRequest,
  { up, down }: Pinged,
  limits: BatchLimits,
  collected?: Returns,
) {
  const { line, printer } = invocation;
  const [waiting, size] = [[...up], limits.size(up.length)];
  const maxFailures = limits.maxFailures?.(up.length + down.length) ?? Number.POSITIVE_INFINITY;
  const pauseMs = (line.number("batch_wait", "number") ?? 0) * 1000;
  /** When each free slot may be filled again, earliest first. */
  const freeAt: number[] = new Array(Math.min(size, waiting.length)).fill(0);
  const following = new Set<Promise<void>>();
  const changed = new Condition();
  let worst = 0;
  let failures = 0;
  let halted = false;
  let failure: unknown;

  function freeSlot(): void {
    freeAt.push(performance.now() + pauseMs);
    changed.notify();
  }

  /** Counts failed minions. If they end the batch, no other job starts from now on, and this says why. */
  function fail(count: number, underFailhard?: string): string | undefined {
    failures += count;
    const failhard = underFailhard !== undefined && line.flag("failhard");
    if (!failhard && failures < maxFailures) return undefined;
    halted = true;
    const why = failhard ? `failhard: ${underFailhard}` : `--max-failures: ${failures} failed or gave no answer`;
    return `batch run stopped due to ${why}`;
  }

  async function follow(job: Job, busy: Set<string>): Promise<void> {
    for await (const result of job) {
      if (halted) return;
      const { id, value, out } = result;
      const retcode = worstRetcode(result);
      worst = Math.max(worst, retcode);
      const whyHalted = retcode === 0 ? undefined : fail(1, `${id} returned ${retcode}`);
      if (collected) collected.set(id, value);
      else await printer.show(dict({ retcode: result.retcode, jid: job.jid }).set(printer.name(id), value), out);
      if (whyHalted) return warn(whyHalted);
      if (busy.delete(id)) freeSlot();
    }
    if (halted) return;
    invocation.finish(job);
    if (busy.size === 0) return;
    invocation.anySilent = true;
    halted = job.undelivered !== undefined;
    const whyHalted = fail(busy.size, `no answer from ${[...busy].join(", ")}`);
    printReasons(await askWhatBecameOf(invocation.session.config, job, [...busy]));
    reportSyndics(job);
    if (job.undelivered) throw new Exit(EXIT.failed, "ERROR: The master could not deliver the job");
    for (const id of busy) {
      collected?.set(id, new Map());
      freeSlot();
    }
    if (whyHalted) warn(whyHalted);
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
  const whyHalted = fail(down.length);
  if (whyHalted) warn(whyHalted);
  try {
    while (!isOver()) {
      const [now, next] = [performance.now(), nextFreeAt()];
      if (next !== undefined && next <= now) await start(waiting.splice(0, freeAt.filter((at) => at <= now).length));
      else await changed.until(() => isOver() || nextFreeAt() !== next, next && next - now);
    }
  } finally {
    halted = true;
    const away = await invocation.abandon();
    await Promise.all(following);
    printReasons(away.map((id) => ({ id, state: "did-not-run", reason: "halted", detail: AWAY_AT_HALT })));
    if (waiting.length > 0) warn(`minions that were not sent the job: ${waiting.length}`);
  }
  if (failure !== undefined) throw failure;
  return worst;
}

async function pingFirst(invocation: Invocation, request: JobRequest, isStatic: boolean): Promise<Pinged> {
  const { printer } = invocation;
  const { job: ping, answers } = await invocation.survey(request, "test.ping");
  if (ping.jid === undefined)
    throw await invocation.noMatch(request, isStatic ? new Map() : "No minions matched the target.");
  const expected = new Set(ping.minions);
  const down = ping.silent.filter((id) => expected.has(id));
  if (!isStatic && answers.length > 0) {
    for (const id of down) printer.say(`Minion ${visible(id)} did not respond. No job will be sent.`);
  }
  return { up: answers.map(({ id }) => id).sort(compareText), down };
}

export async function runBatchesOnMaster(
  invocation: Invocation,
  request: JobRequest,
  limits: BatchLimits,
): Promise<number> {
  const { line, session, printer } = invocation;
  // The batch is meant to outlive its caller, so a hang-up during the ping does not end it either.
  process.on("SIGHUP", () => {});
  const { up, down } = await pingFirst(invocation, request, false);
  if (up.length === 0) throw new Exit(EXIT.noReturn, NO_RETURN);
  const tgt = [...up, ...down];
  const maxFailures = limits.maxFailures && Math.min(limits.maxFailures(tgt.length), tgt.length);
  const batch = {
    size: Math.min(limits.size(up.length), up.length),
    waitSeconds: line.number("batch_wait", "number") ?? 0,
    failhard: line.flag("failhard"),
    maxFailures,
    down,
    target: request,
  };
  const { jid } = await session.publishOnly({ ...request, tgt, tgtType: "list" }, batch);
  if (jid === undefined) throw await invocation.noMatch(request);
  printer.say(`Executed batch command with job ID: ${jid}`);
  if (maxFailures !== undefined && down.length >= maxFailures) {
    warn(`batch run stopped due to --max-failures before any minion was sent the job: ${down.length} gave no answer`);
    return EXIT.failed;
  }
  return 0;
}

export async function runInBatches(invocation: Invocation, request: JobRequest, limits: BatchLimits): Promise<number> {
  const { printer } = invocation;
  const isStatic = invocation.line.flag("static");
  const pinged = await pingFirst(invocation, request, isStatic);
  const returns: Returns = new Map();
  const isState = typeof request.fun === "string" && request.fun.startsWith("state.");
  const outputter = isState || printer.chosen === "highstate" ? "highstate" : undefined;
  const run = () => fillSlots(invocation, request, pinged, limits, isStatic ? returns : undefined);
  const worst = await invocation
    .withProgress(run, pinged.up.length)
    .finally(() => isStatic && printer.show(printer.byName(returns), outputter));
  if (pinged.up.length === 0) throw new Exit(EXIT.noReturn, NO_RETURN);
  return isStatic ? 0 : worst;
}
