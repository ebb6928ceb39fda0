// The usual way to run a job: all minions at once, each return printed as it comes.
import type { Job, JobReturn } from "../../client/job.js";
import type { JobRequest } from "../../client/publish.js";
import { worstRetcode } from "../../jobs/retcode.js";
import { pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { sortedEntries } from "../../python-compat/text.js";
import { type Dict, isDict, type Value } from "../../python-compat/value.js";
import { errorCode } from "../../util/errors.js";
import { visible } from "../../util/visible-text.js";
import { EXIT, Exit, warn } from "../exit.js";
import { type Invocation, NO_RETURN } from "./invocation.js";

const RULE = "-".repeat(43);
const BAR_COLUMNS = 40;

interface Tally {
  returned: number;
  failed: string[];
  notConnected: string[];
  notResponding: string[];
}

function summary({ returned, failed, notConnected, notResponding }: Tally, withNames: boolean): string {
  const silent = notConnected.length + notResponding.length;
  const names = (label: string, ids: string[]) =>
    withNames && ids.length > 0 ? [`Minions ${label}: ${ids.map(visible).join(" ")}`] : [];
  return [
    `\n\n${RULE}\nSummary\n${RULE}`,
    `# of minions targeted: ${returned + silent}`,
    `# of minions returned: ${returned}`,
    `# of minions that did not return: ${silent}`,
    `# of minions with errors: ${failed.length}`,
    ...names("not connected", notConnected),
    ...names("not responding", notResponding),
    ...names("with failures", failed),
    RULE,
  ].join("\n");
}

function drawProgress(returned: number, expected: number): void {
  if (!process.stderr.isTTY) return;
  const share = Math.min(1, returned / expected);
  const bar = "#".repeat(Math.round(share * BAR_COLUMNS)).padEnd(BAR_COLUMNS);
  process.stderr.write(`\r${String(Math.floor(share * 100)).padStart(3)}% |${bar}| Returns: [${returned}/${expected}]`);
}

/** Scripts search for these words, so they are Salt's own. */
const noResponse = (jid: string | undefined) =>
  "Minion did not return. [No response]\n" +
  "The minions may not have all finished running and any remaining minions will return upon completion. " +
  "To look up the return data for this job later, run the following command:\n\n" +
  `salt-run jobs.lookup_jid ${jid}`;

async function reportSilent(invocation: Invocation, job: Job, tally: Tally, showsEach: boolean): Promise<void> {
  const { askWhatBecameOf, printReasons } = await import("../silence.js");
  const reasons = await askWhatBecameOf(invocation.session.config, job);
  for (const { id, offline } of reasons) {
    (offline ? tally.notConnected : tally.notResponding).push(id);
    const text = offline ? "Minion did not return. [Not connected]" : noResponse(job.jid);
    if (showsEach) await invocation.printer.show(invocation.printer.byName([[id, text]]), "no_return", true);
  }
  printReasons(reasons);
  const isRetriable = job.unanswered.some(({ state, reason }) => state === "did-not-run" && reason !== "no-key");
  if (isRetriable) warn(`to send the job to those on which it did not run: brine --retry ${job.jid}`);
}

async function printDocs({ printer }: Invocation, docs: Dict): Promise<void> {
  for (const [name, text] of sortedEntries(docs) ?? []) {
    if (printer.chosen === undefined) printer.say(`${pyStr(name)}:\n${pyStr(text)}\n`);
    else await printer.show(new Map([[name, text]]));
  }
}

export async function streamJob(invocation: Invocation, request: JobRequest): Promise<number> {
  const job = await invocation.start(request);
  if (job.jid === undefined) throw await invocation.noMatch(request, new Map());
  return printJob(invocation, job, request);
}

/** `request` is that of a new job. `explain` may add to the reasons for silence. */
export async function printJob(
  invocation: Invocation,
  job: Job,
  request?: JobRequest,
  explain?: () => Promise<void>,
): Promise<number> {
  const { line, printer } = invocation;
  const mode = line.flag("progress") ? "progress" : request?.fun === "sys.doc" ? "docs" : "returns";
  const heading = `Executing job with jid ${job.jid}`;
  if (line.flag("verbose") && mode === "returns") printer.say(`${heading}\n${"-".repeat(heading.length)}\n`);
  else if (line.flag("show_jid")) printer.say(`jid: ${job.jid}`);

  const tally: Tally = { returned: 0, failed: [], notConnected: [], notResponding: [] };
  const docs: Dict = new Map();
  // With `--static`, only an earlier job comes here.
  const collected = line.flag("static") && mode === "returns" ? new Map<string, Value>() : undefined;
  let [anyFailed, outputter]: [boolean, string | undefined] = [false, undefined];
  async function take(result: JobReturn): Promise<void> {
    const { id, value, out } = result;
    const retcode = worstRetcode(result);
    tally.returned++;
    anyFailed ||= retcode > 0;
    outputter ??= out;
    if (retcode !== 0) tally.failed.push(id);
    if (collected) collected.set(id, value);
    else if (mode === "returns") await printer.show(printer.byName([[id, value]]), out, retcode > 0);
    else if (mode === "progress") drawProgress(tally.returned, job.minions.length);
    else if (isDict(value))
      for (const [name, text] of value) if (pyTruthy(text) && !docs.has(name)) docs.set(name, text);
  }
  try {
    await invocation.withProgress(async () => {
      for await (const result of job) await take(result);
    });
  } catch (error) {
    if (errorCode(error) === "MASTER_LOST") (await import("../silence.js")).printUnanswered(job);
    throw error;
  } finally {
    if (collected) await printer.show(printer.byName(collected), outputter);
  }
  invocation.finish(job);
  if (mode === "progress" && process.stderr.isTTY) process.stderr.write("\n");
  if (mode === "docs") await printDocs(invocation, docs);
  const anySilent = job.silent.length > 0;
  if (anySilent) await reportSilent(invocation, job, tally, mode === "returns" && !collected);
  if (anySilent || anyFailed) await explain?.();

  const wantsSummary = mode === "returns" && line.flag("cli_summary") && printer.chosen === undefined;
  if (wantsSummary || mode === "progress") printer.say(summary(tally, line.flag("verbose")));
  if (job.syndics.failures.length > 0) (await import("../silence.js")).reportSyndics(job);
  if (mode === "returns" && (anyFailed || anySilent)) {
    throw new Exit(EXIT.failed, "ERROR: Minions returned with non-zero exit code");
  }
  invocation.anySilent ||= anySilent || job.syndics.failures.length > 0;
  // Above syndics a job is sent even if it matches nobody here.
  if (tally.returned === 0 && !invocation.anySilent) {
    if (job.undelivered)
      throw new Exit(EXIT.failed, `ERROR: The master could not deliver the job (${job.undelivered.detail})`);
    if (request) await (await import("../silence.js")).explainNoMatch(invocation.session.config, request);
    throw new Exit(EXIT.noReturn, NO_RETURN);
  }
  return 0;
}
