import type { Job, JobReturn } from "../../client/job.js";
import type { JobRequest } from "../../client/publish.js";
import type { Session } from "../../client/session.js";
import type { Dict } from "../../python-compat/value.js";
import { EXIT, Exit, NO_ANSWER } from "../exit.js";
import type { Printer } from "../printer.js";
import type { JobLine } from "./options.js";

export const NO_MATCH = "No minions matched the target. No command was sent, no jid was assigned.";
export const NO_RETURN = "ERROR: No return received";

/** One run of `brine`, whichever way it sends its job. */
export class Invocation {
  /** The jobs with the user's function that minions may still be running. */
  readonly #unfinished = new Set<Job>();
  #isSending = false;
  /** Whether any target gave no answer, to the job or to a survey before it. */
  anySilent = false;

  constructor(
    readonly line: JobLine,
    readonly session: Session,
    readonly printer: Printer,
  ) {
    process.once("SIGINT", () => this.#exitOnInterrupt());
  }

  async start(request: JobRequest): Promise<Job> {
    this.#isSending = true;
    const job = await this.session.publishAndFollow(request);
    this.#isSending = false;
    this.#unfinished.add(job);
    return job;
  }

  finish(job: Job): void {
    this.#unfinished.delete(job);
  }

  stopWaiting(): void {
    for (const job of this.#unfinished) job.stop();
  }

  /** Asks the same minions something harmless first, to learn which of them are up. Names those that are not. */
  async survey(request: JobRequest, fun: string, arg: string[] = []): Promise<{ job: Job; answers: JobReturn[] }> {
    const { tgt, tgtType, delimiter, timeoutSeconds } = request;
    const job = await this.session.publishAndFollow({ tgt, tgtType, delimiter, timeoutSeconds, fun, arg });
    const answers = [];
    for await (const answer of job) answers.push(answer);
    if (await (await import("../silence.js")).reportSilence(this.session.config, job)) this.anySilent = true;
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
    const jids = [...this.#unfinished].flatMap((job) => job.jid ?? []);
    const lines = ["", ...jids.map((jid) => `This job's jid is: ${jid}`), "Exiting gracefully on Ctrl-c"];
    if (this.#isSending)
      lines.push('A job was on its way to the master. "brine-run jobs.list_jobs" shows whether it arrived.');
    if (jids.length > 0) lines.push("Minions that have started the job will finish it. To see what they return:\n");
    process.stderr.write(`${[...lines, ...jids.map((jid) => `brine-run jobs.lookup_jid ${jid}`)].join("\n")}\n`);
    process.exit(EXIT.failed);
  }
}
