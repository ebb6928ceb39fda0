import type { JobRequest } from "../../client/publish.js";
import { Session } from "../../client/session.js";
import { pyStr } from "../../python-compat/builtins.js";
import { isDict } from "../../python-compat/value.js";
import { readCommandLine } from "../command-line.js";
import { EXIT, Exit, usageError, warn } from "../exit.js";
import { chooseLogin } from "../login.js";
import { Printer } from "../printer.js";
import { Invocation, NO_MATCH, NO_RETURN } from "./invocation.js";
import { BRINE, type JobLine } from "./options.js";
import { readRequest, readTiming } from "./request.js";
import { streamJob } from "./stream.js";

const DEFAULT_SAFE_BATCH_SIZE = "8";
/** These choose the minions or make the job, which an earlier job has done already. */
const FOR_NEW_JOBS = ["batch", "max_failures", "subset", "preview_target", "doc", "metadata", "return"] as const;

async function matchingIds(line: JobLine, request: JobRequest): Promise<string[]> {
  return (await import("../stored-targets.js")).matchStored(line.config, request);
}

/** Narrows the target to minions picked at random from those that answer and have the function. */
async function pickSubset(invocation: Invocation, request: JobRequest, count: number): Promise<JobRequest> {
  const functions = [request.fun].flat();
  const { job, answers } = await invocation.survey(request, "sys.list_functions", functions);
  if (job.jid === undefined) throw await invocation.noMatch(request);
  const able = answers.filter(({ value }) => Array.isArray(value) && functions.every((fun) => value.includes(fun)));
  if (able.length === 0) {
    invocation.printer.say(NO_MATCH);
    warn(`--subset: no minion that answered has ${functions.join(" and ")}`);
    throw new Exit(EXIT.noReturn, NO_RETURN);
  }
  const shuffled = able.map(({ id }) => ({ id, place: Math.random() })).sort((a, b) => a.place - b.place);
  return { ...request, tgt: shuffled.slice(0, count).map(({ id }) => id), tgtType: "list" };
}

async function batchSizeOf(line: JobLine, request: JobRequest, printer: Printer): Promise<string | undefined> {
  const size = line.text("batch") ?? (line.flag("static") ? "100%" : undefined);
  const safeLimit = line.number("batch_safe_limit") ?? 0;
  if (size !== undefined || safeLimit <= 1 || (await matchingIds(line, request)).length < safeLimit) return size;
  printer.say("\nNOTICE: Too many minions targeted, switching to batch execution.");
  return line.text("batch_safe_size") ?? DEFAULT_SAFE_BATCH_SIZE;
}

async function sendAsync(invocation: Invocation, request: JobRequest): Promise<number> {
  const { config } = invocation.session;
  const { jid, missing } = await invocation.session.publishOnly(request);
  if (jid === undefined) throw await invocation.noMatch(request, "Executed command with job ID: 0");
  invocation.printer.say(`Executed command with job ID: ${jid}`);
  // Above syndics, an id without a key may be that of a minion below one.
  if (missing.length > 0 && !config.salt.order_masters) {
    warn(`not sent to ids that have no accepted key: ${missing.join(", ")}`);
    invocation.anySilent = true;
  }
  return 0;
}

async function invoke(line: JobLine, printer: Printer): Promise<Invocation> {
  return new Invocation(line, new Session(line.config, warn, await chooseLogin(line)), printer);
}

async function runEarlierJob(line: JobLine, mode: "follow" | "retry", jid: string): Promise<number> {
  if (line.words.length > 0) throw usageError(`--${mode} takes a jid, and no target or function`);
  const notFollowing = mode === "follow" ? (["retry", "async", "deliver_within"] as const) : [];
  const other = [...FOR_NEW_JOBS, ...notFollowing].find((name) => line.isGiven(name));
  if (other) throw usageError(`--${mode} cannot be combined with --${other.replaceAll("_", "-")}`);
  const timing = readTiming(line);
  const { followJob, retryJob } = await import("./earlier.js");
  const invocation = await invoke(line, await Printer.open(line));
  return invocation.status(await (mode === "follow" ? followJob : retryJob)(invocation, jid, timing));
}

export async function main(argv: string[]): Promise<number> {
  const line = readCommandLine(BRINE, argv);
  for (const mode of ["follow", "retry"] as const) {
    const jid = line.value(mode, { fromConfig: false });
    if (jid !== undefined) return runEarlierJob(line, mode, pyStr(jid).trim());
  }
  const asked = readRequest(line);
  const lastArgument = asked.arg?.at(-1);
  const printer = await Printer.open(line, isDict(lastArgument) ? lastArgument : undefined);
  if (line.flag("preview_target")) {
    const ids = await matchingIds(line, asked);
    await printer.show(ids.map(printer.name));
    if (ids.length === 0) throw new Exit(EXIT.noReturn, NO_RETURN);
    return 0;
  }
  const subset = line.number("subset") ?? 0;
  if (subset < 0) throw usageError("option --subset: the count cannot be negative");
  line.number("batch_wait", "number"); // A bad value must be refused before the ping is sent.
  const waits = asked.deliverWithinSeconds !== undefined;
  const batchSize = await batchSizeOf(line, asked, printer);
  if (waits && (batchSize !== undefined || subset > 0)) {
    throw usageError(
      "--deliver-within cannot be combined with batches, --static or --subset, which skip absent minions",
    );
  }
  const maxFailures = line.value("max_failures", { fromConfig: false });
  if (maxFailures !== undefined && batchSize === undefined && !line.number("batch_safe_limit")) {
    throw usageError("--max-failures ends a batch run, so it needs -b");
  }
  const batches = batchSize === undefined ? undefined : await import("./batch.js");
  const limits = batches?.parseLimits(batchSize ?? "", maxFailures === undefined ? undefined : pyStr(maxFailures));

  const invocation = await invoke(line, printer);
  const request = subset > 0 ? await pickSubset(invocation, asked, subset) : asked;
  if (!batches || !limits)
    return invocation.status(await (line.flag("async") ? sendAsync : streamJob)(invocation, request));
  const isAsync = line.flag("async") && (line.text("batch") !== undefined || !line.flag("static"));
  return invocation.status(
    await (isAsync ? batches.runBatchesOnMaster : batches.runInBatches)(invocation, request, limits),
  );
}
