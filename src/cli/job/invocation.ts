import type { Job, JobReturn, OnState } from "../../client/job.js";
import type { JobCounts } from "../../client/job-targets.js";
import type { JobRequest, RetryRequest, Timing } from "../../client/publish.js";
import type { Session } from "../../client/session.js";
import type { Dict } from "../../python-compat/value.js";
import { errorMessage } from "../../util/errors.js";
import { EXIT, Exit, NO_ANSWER, warn } from "../exit.js";
import type { Printer } from "../printer.js";
import { hideStatus, isInteractive } from "../status-line.js";
import type { JobLine } from "./options.js";
import { showProgress, showState } from "./progress.js";

export const NO_MATCH = "No minions matched the target. No command was sent, no jid was assigned.";
export const NO_RETURN = "ERROR: No return received";

const COUNTED = ["returned", "failed", "running", "waiting", "silent"] as const;

function add(total: JobCounts, counts: JobCounts): JobCounts {
  for (const name of COUNTED) total[name] += counts[name];
  return total;
}

/** One run of `brine`, whichever way it sends its job. */
export class Invocation {
  /** The jobs with the user's function that minions may still be running. */
  readonly #unfinished = new Set<Job>();
  readonly #finished: JobCounts = { returned: 0, failed: 0, running: 0, waiting: 0, silent: 0 };
  /** Undefined unless a person is watching. */
  readonly #onState: OnState | undefined;
  #isSending = false;
  /** Whether any target gave no answer, to the job or to a survey before it. */
  anySilent = false;

  constructor(
    readonly line: JobLine,
    readonly session: Session,
    readonly printer: Printer,
  ) {
    const isWatched = isInteractive() && printer.chosen !== "quiet" && !line.flag("progress");
    this.#onState = isWatched ? (id, data) => showState(printer.style, id, data) : undefined;
    process.once("SIGINT", () => this.#exitOnInterrupt());
  }

  async start(request: JobRequest | RetryRequest): Promise<Job> {
    this.#isSending = true;
    const job = await this.session.publishAndFollow(request, this.#onState);
    this.#isSending = false;
    this.#unfinished.add(job);
    return job;
  }

  async follow(jid: string, timing: Timing): Promise<Job> {
    const job = await this.session.follow(jid, timing, this.#onState);
    this.#unfinished.add(job);
    return job;
  }

  finish(job: Job): void {
    if (this.#unfinished.delete(job)) add(this.#finished, job.targets.counts);
  }

  /** Shows a terminal how the jobs are getting on. `total` also counts the minions of jobs that have not been sent. */
  async withProgress<Result>(run: () => Promise<Result>, total = 0): Promise<Result> {
    if (!this.#onState) return run();
    const stop = showProgress(() => {
      const counts = [...this.#unfinished].reduce((sum, job) => add(sum, job.targets.counts), { ...this.#finished });
      counts.waiting += Math.max(0, total - COUNTED.reduce((sum, name) => sum + counts[name], 0));
      return counts;
    });
    return run().finally(stop);
  }

  /** Stops waiting. Resolves with the minions that were away, and now will not be sent their job when they come back. */
  async abandon(): Promise<string[]> {
    const jobs = [...this.#unfinished];
    for (const job of jobs) job.stop();
    const withdraw = (job: Job) =>
      job.withdraw().catch((error) => {
        warn(`minions that are away may still be sent job ${job.jid}: ${errorMessage(error)}`);
        return [];
      });
    return (await Promise.all(jobs.map(withdraw))).flat();
  }

  /** Asks the same minions something harmless first, to learn which of them are up. Names those that are not. */
  async survey(request: JobRequest, fun: string, arg: string[] = []): Promise<{ job: Job; answers: JobReturn[] }> {
    const { tgt, tgtType, delimiter, timeoutSeconds } = request;
    const job = await this.session.publishAndFollow({ tgt, tgtType, delimiter, timeoutSeconds, fun, arg });
    const answers = [];
    for await (const answer of job) answers.push(answer);
    const { reportSilence } = await import("../silence.js");
    // Whatever became of the question, the job goes only to those that answered it.
    if (await reportSilence(this.session.config, job, "did-not-run")) this.anySilent = true;
    return { job, answers };
  }

  /** The exit status, given the one that the answers call for. */
  status(ofAnswers: number): number {
    if (ofAnswers === 0 && this.anySilent) throw new Exit(EXIT.failed, NO_ANSWER);
    return ofAnswers;
  }

  /** Ends the command as Salt does, with its further line or empty result, and adds which keys would have matched had they been accepted. */
  async noMatch(request: JobRequest, more?: string | Dict): Promise<Exit> {
    this.printer.say(typeof more === "string" ? `${NO_MATCH}\n${more}` : NO_MATCH);
    if (more instanceof Map) await this.printer.show(more);
    await (await import("../silence.js")).explainNoMatch(this.session.config, request);
    return new Exit(EXIT.noReturn, NO_RETURN);
  }

  #exitOnInterrupt(): never {
    hideStatus();
    const jids = [...this.#unfinished].flatMap((job) => job.jid ?? []);
    const lines = ["", ...jids.map((jid) => `This job's jid is: ${jid}`), "Exiting gracefully on Ctrl-c"];
    if (this.#isSending)
      lines.push('A job was on its way to the master. "brine-run jobs.list_jobs" shows whether it arrived.');
    if ([...this.#unfinished].some(({ targets }) => targets.waiting.size > 0))
      lines.push("Minions that have not been sent the job may still get it, until its deadline.");
    if (jids.length > 0) lines.push("Minions that have started the job will finish it. To see what they return:\n");
    process.stderr.write(`${[...lines, ...jids.map((jid) => `brine-run jobs.lookup_jid ${jid}`)].join("\n")}\n`);
    process.exit(EXIT.failed);
  }
}
