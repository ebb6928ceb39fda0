// Says on standard error why minions did not answer.

import type { Job } from "../client/job.js";
import { expandTarget, type Target } from "../client/target.js";
import type { Config } from "../config/config.js";
import { askMaster } from "../control/client.js";
import type { Diagnosis } from "../control/why.js";
import { BrineError } from "../util/errors.js";
import { warn } from "./exit.js";

const MAX_SINGLE_LINES = 5;
const MAX_NAMES = 10;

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

/** One entry for each id, in their order, even when the master cannot be asked. */
export async function askWhy(config: Config, job: Job, ids = job.silent): Promise<Diagnosis[]> {
  const here = await askMaster<Diagnosis[]>(config, "why", { ids }).catch((error) => {
    const detail = cannotTell(error);
    return ids.map((id) => ({ id, reason: "unknown", detail }));
  });
  const { undelivered } = job;
  const missing = new Set(job.missing);
  return here.map((each) => {
    const { id } = each;
    if (undelivered && !missing.has(id)) {
      const fate = undelivered.reason === "uncertain" ? "may not have left the master" : "never left the master";
      return { id, reason: "undelivered", detail: `job undelivered: it ${fate} (${undelivered.detail})` };
    }
    const syndic = job.syndics.syndicOf(id);
    if (syndic === undefined) return each;
    return { id, reason: "below-syndic", detail: `it is below the syndic ${syndic}, whose master knows more` };
  });
}

function groupLine(group: Diagnosis[]): string {
  const details = new Set(group.map(({ detail }) => detail));
  const detail = details.size > 1 ? `for example ${group[0]?.id}: ${group[0]?.detail}` : group[0]?.detail;
  return `${group.length} minions (${abbreviated(group.map(({ id }) => id))}), ${group[0]?.reason}: ${detail}`;
}

export function printReasons(diagnoses: Diagnosis[]): void {
  const groups = new Map<string, Diagnosis[]>();
  for (const each of diagnoses) {
    const group = groups.get(each.reason) ?? [];
    groups.set(each.reason, group);
    group.push(each);
  }
  for (const group of groups.values()) {
    if (group.length > MAX_SINGLE_LINES) warn(groupLine(group));
    else for (const { id, detail } of group) warn(`${id}: ${detail}`);
  }
}

/** Names the syndics that failed the job. True if there are any. */
export function reportSyndics(job: Job): boolean {
  const { failures } = job.syndics;
  for (const { id, detail } of failures) warn(`${id}: ${detail}`);
  return failures.length > 0;
}

/** Says who did not answer a job that is over, and why. True if anyone did not. */
export async function reportSilence(config: Config, job: Job): Promise<boolean> {
  const { silent } = job;
  if (silent.length > 0) printReasons(await askWhy(config, job, silent));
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
