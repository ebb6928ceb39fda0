// Says on standard error why minions did not answer.

import type { Job } from "../client/job.js";
import type { Unanswered } from "../client/job-targets.js";
import { expandTarget, type Target } from "../client/target.js";
import type { Config } from "../config/config.js";
import { askMaster } from "../control/client.js";
import type { Diagnosis } from "../control/why.js";
import { BrineError } from "../util/errors.js";
import { warn } from "./exit.js";

const MAX_SINGLE_LINES = 5;
const MAX_NAMES = 10;
/** With these reasons the state of the minion's connections is beside the point. */
const NOT_THE_MINIONS_DOING = new Set([
  "cancelled",
  "halted",
  "not-permitted",
  "overflow",
  "return-missed",
  "master-away",
]);

/** Also covers minions that would match if their keys were accepted. */
export async function diagnoseTarget(config: Config, target: Target): Promise<Diagnosis[]> {
  return askMaster(config, "why", { ...(await expandTarget(config, target)) });
}

/** The first few ids, and how many more there are. */
export function abbreviated(ids: string[]): string {
  return ids.slice(0, MAX_NAMES).join(", ") + (ids.length > MAX_NAMES ? ` and ${ids.length - MAX_NAMES} more` : "");
}

function cannotTell(error: unknown): string {
  if (!(error instanceof BrineError)) throw error;
  if (error.code === "CONTROL_DENIED") return "cannot tell why: only root and the master's user may ask the master";
  return `cannot tell why: ${error.message}`;
}

/** A diagnosis, with what became of the job if there was one. */
type Silence = Diagnosis & { state?: Unanswered["state"] };

const STATE_WORDS = { "did-not-run": "did not run", uncertain: "uncertain" };

/** One entry for each id, in their order, even when the master cannot be asked. */
export async function askWhy(config: Config, job: Job, ids = job.silent): Promise<Diagnosis[]> {
  const here = await askMaster<Diagnosis[]>(config, "why", { ids }).catch((error) => {
    const detail = cannotTell(error);
    return ids.map((id) => ({ id, reason: "unknown", detail }));
  });
  const { undelivered } = job;
  const missing = new Set(job.missing);
  return here.map((diagnosis) => {
    const { id } = diagnosis;
    if (undelivered && !missing.has(id)) {
      const fate = undelivered.reason === "uncertain" ? "may not have left the master" : "never left the master";
      return { id, reason: "undelivered", detail: `job undelivered: it ${fate} (${undelivered.detail})` };
    }
    const syndic = job.syndics.syndicOf(id);
    if (syndic === undefined) return diagnosis;
    return { id, reason: "below-syndic", detail: `it is below the syndic ${syndic}, whose master knows more` };
  });
}

/** As `askWhy`, for the user's own job: it also says whether the job may have run. */
export async function askWhatBecameOf(config: Config, job: Job, ids = job.silent): Promise<Silence[]> {
  const verdicts = new Map(job.unanswered.map((verdict) => [verdict.id, verdict]));
  return (await askWhy(config, job, ids)).map((diagnosis) => {
    const verdict = verdicts.get(diagnosis.id);
    if (!verdict) return diagnosis;
    const { state } = verdict;
    if (["undelivered", "below-syndic", verdict.reason].includes(diagnosis.reason)) return { ...diagnosis, state };
    if (NOT_THE_MINIONS_DOING.has(verdict.reason)) return verdict;
    return { ...diagnosis, state, detail: `${verdict.detail}; ${diagnosis.detail}` };
  });
}

export function printReasons(silences: Silence[]): void {
  const groups = new Map<string, Silence[]>();
  for (const each of silences) {
    const key = `${each.state} ${each.reason}`;
    if (!groups.get(key)?.push(each)) groups.set(key, [each]);
  }
  for (const group of groups.values()) {
    const [{ id, state, reason, detail }] = group as [Silence];
    const verdict = state ? `${STATE_WORDS[state]}: ` : "";
    if (group.length <= MAX_SINGLE_LINES) {
      for (const each of group) warn(`${each.id}: ${verdict}${each.detail}`);
      continue;
    }
    const example = group.some((each) => each.detail !== detail) ? `for example ${id}: ` : "";
    warn(
      `${group.length} minions (${abbreviated(group.map(({ id }) => id))}), ${verdict}${reason}: ${example}${detail}`,
    );
  }
}

/** For when the master has gone, and cannot add what it knows of each minion. */
export function printUnanswered(job: Job): void {
  printReasons(job.unanswered);
}

/** Names the syndics that failed the job. True if there are any. */
export function reportSyndics(job: Job): boolean {
  const { failures } = job.syndics;
  for (const { id, detail } of failures) warn(`${id}: ${detail}`);
  return failures.length > 0;
}

/**
 * Says who did not answer a question that is over, and why. True if anyone did not. `state` is what that means for the
 * job that the question comes before.
 */
export async function reportSilence(config: Config, job: Job, state?: Silence["state"]): Promise<boolean> {
  const { silent } = job;
  if (silent.length > 0) printReasons((await askWhy(config, job, silent)).map((each) => ({ ...each, state })));
  return reportSyndics(job) || silent.length > 0;
}

/** This only adds a hint to "No minions matched", so it is no error if the master cannot be asked. */
export async function explainNoMatch(config: Config, target: Target): Promise<void> {
  try {
    printReasons(await diagnoseTarget(config, target));
  } catch (error) {
    if (!(error instanceof BrineError)) throw error;
  }
}
