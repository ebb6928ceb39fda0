// The bounds on what the delivery record holds.
import type { Config } from "../../config/config.js";
import { toPlain } from "../../python-compat/value.js";
import type { Fields } from "../../wire/fields.js";
import type { Undelivered } from "../publication.js";
import type { NewJob } from "./changes.js";
import type { Job } from "./model.js";

/** Roughly what an open target takes on disk. */
const TARGET_BYTES = 128;
export const MIN_DEADLINE_MS = 1000;
const DAY_MS = 86_400_000;
const MAX_WAIT_DAYS = 30;

export function boundedDeadline(ms: number): number {
  return Math.min(Math.max(Math.ceil(ms), MIN_DEADLINE_MS), DAY_MS);
}

/** What a request asks for, or what is wrong with it. */
export function readDeadline(load: Fields): { deadlineMs: number | undefined; waits: boolean } | string {
  const waits = load.has("deliver_within_ms");
  const given = load.value(waits ? "deliver_within_ms" : "deadline_ms") ?? null;
  if (given === null && !waits) return { deadlineMs: undefined, waits };
  const plain = toPlain(given);
  const ms = typeof plain === "number" || typeof plain === "bigint" ? Number(plain) : Number.NaN;
  if (!waits) return Number.isNaN(ms) ? "deadline_ms is not a number" : { deadlineMs: boundedDeadline(ms), waits };
  const isInRange = ms >= MIN_DEADLINE_MS && ms <= MAX_WAIT_DAYS * DAY_MS;
  return isInRange ? { deadlineMs: Math.ceil(ms), waits } : `a job can wait from 1 second to ${MAX_WAIT_DAYS} days`;
}

function bytesOf(load: string, targets: number): number {
  return Buffer.byteLength(load, "base64") + targets * TARGET_BYTES;
}

export function sizeOf({ load, recipients, resources }: Job): number {
  return bytesOf(load, recipients.size + resources.length);
}

export function refusalToWait({ brine }: Config, waiting: readonly Job[], job: NewJob): Undelivered | undefined {
  const { waiting_jobs, waiting_bytes } = brine.publish;
  const own = bytesOf(job.load, job.minions.length + job.resources.length);
  const bytes = waiting.reduce((sum, each) => sum + sizeOf(each), own);
  if (waiting.length >= waiting_jobs) {
    return {
      reason: "queue-full",
      detail: `${waiting.length} jobs already wait for minions (brine.publish.waiting_jobs)`,
    };
  }
  const detail = `the jobs that wait for minions would take ${bytes} bytes (brine.publish.waiting_bytes)`;
  return bytes > waiting_bytes ? { reason: "queue-full", detail } : undefined;
}

/** The oldest jobs that have left, as far as they exceed the limits. New jobs matter more than absent minions. */
export function excessJobs({ brine }: Config, all: Iterable<Job>): Job[] {
  const jobs = [...all].filter(({ waits, hasLeft }) => hasLeft && !waits);
  let [kept, bytes] = [0, 0];
  for (const job of jobs.toReversed()) {
    bytes += sizeOf(job);
    if (kept > 0 && (kept >= brine.publish.queue_length || bytes > brine.publish.backlog_bytes)) break;
    kept++;
  }
  return jobs.slice(0, jobs.length - kept);
}
