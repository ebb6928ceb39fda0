// Says on standard error why minions did not answer.

import type { Job } from "../client/job.js";
import type { Target } from "../client/target.js";
import { diagnoseIds, diagnoseTarget } from "../client/why.js";
import type { Config } from "../config/config.js";
import type { Diagnosis } from "../control/why.js";
import { BrineError } from "../util/errors.js";
import { warn } from "./exit.js";

const MAX_SINGLE_LINES = 5;
const MAX_NAMES_IN_GROUP = 10;

function cannotTell(error: unknown): string {
  if (!(error instanceof BrineError)) throw error;
  if (error.code === "CONTROL_DENIED") return "cannot tell why: only root and the master's user may ask the master";
  return `cannot tell why: ${error.message}`;
}

/** One entry for each id, in their order, even when the master cannot be asked. */
export async function askWhy(config: Config, job: Job, ids = job.silent): Promise<Diagnosis[]> {
  const here = await diagnoseIds(config, ids).catch((error) => {
    const detail = cannotTell(error);
    return ids.map((id) => ({ id, reason: "unknown", detail }));
  });
  const known = here.map((each) => {
    const syndic = job.syndics.syndicOf(each.id);
    if (syndic === undefined) return each;
    return { id: each.id, reason: "below-syndic", detail: `it is below the syndic ${syndic}, whose master knows more` };
  });
  const { undelivered } = job;
  if (!undelivered) return known;
  const fate = undelivered.reason === "uncertain" ? "may not have left the master" : "never left the master";
  const detail = `job undelivered: it ${fate} (${undelivered.detail})`;
  const missing = new Set(job.missing);
  return known.map((each) => (missing.has(each.id) ? each : { id: each.id, reason: "undelivered", detail }));
}

function groupLine(group: Diagnosis[]): string {
  const names = group.slice(0, MAX_NAMES_IN_GROUP).map(({ id }) => id);
  const rest = group.length > names.length ? ` and ${group.length - names.length} more` : "";
  const details = new Set(group.map(({ detail }) => detail));
  const detail = details.size > 1 ? `for example ${group[0]?.id}: ${group[0]?.detail}` : group[0]?.detail;
  return `${group.length} minions (${names.join(", ")}${rest}), ${group[0]?.reason}: ${detail}`;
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

/** Only a hint beside "No minions matched", so a master that cannot be asked is passed over. */
export async function explainNoMatch(config: Config, target: Target): Promise<void> {
  try {
    printReasons(await diagnoseTarget(config, target));
  } catch (error) {
    if (!(error instanceof BrineError)) throw error;
  }
}
