// What can be said of one target of a job. The commands load this file, so it imports nothing.

const DID_NOT_RUN = {
  "not-connected": "it was not connected while the job waited for it",
  unresponsive: "it was connected, but answered no ping",
  "not-sent": "the job never left the master",
  cancelled: "the job was cancelled",
  "not-permitted": "its caller's rights no longer covered the job",
  "key-removed": "its key was deleted or replaced",
  overflow: "the master had too many open jobs to wait for it",
  down: "it did not answer the ping before the batch",
  halted: "the batch was halted before its turn",
} as const;

const UNCERTAIN = {
  "no-return": "it was sent the job, and may still be running it",
  "no-answer": "it was sent the job, and has neither returned nor said that it runs it",
  disconnected: "its connection broke after it was sent the job",
  restarted: "it was sent the job, and may have restarted since, so a repeat could run twice",
  "not-repeatable": "it was sent the job and may have missed it, but might not recognise a repeat",
  "nameless-subscriber": "a subscriber that gave no name was sent the job, and may be this minion",
  relayed: "a syndic or a deltaproxy may have passed the job on to it",
  unrecorded: "the master has no record of whether it was sent the job",
} as const;

const CAUGHT_UP = {
  late: "it was sent the job when it came back",
  again: "it was sent the job again, and drops it if it has it already",
} as const;

export type DidNotRunReason = keyof typeof DID_NOT_RUN;
export type UncertainReason = keyof typeof UNCERTAIN;
export type CaughtUpReason = keyof typeof CAUGHT_UP;
export type Reason = DidNotRunReason | UncertainReason | CaughtUpReason;

/** "Did not run" is final. A return settles an uncertain target. */
export type Verdict =
  { state: "did-not-run"; reason: DidNotRunReason } | { state: "uncertain"; reason: UncertainReason };

export type TargetState = (Verdict | { state: "returned" | "running" | "sent" | "waiting"; reason?: undefined }) & {
  /** The job by which it was tried again. */
  retriedAs?: string;
};

/** A job of `--deliver-within`. Times are milliseconds since the epoch. */
export interface WaitingJob {
  jid: string;
  fun: string;
  user: string;
  acceptedAt: number;
  deadline: number;
  bytes: number;
  waiting: string[];
  /** Those that were sent it, and have not returned. */
  sent: string[];
}

export const DID_NOT_RUN_REASONS = Object.keys(DID_NOT_RUN) as DidNotRunReason[];
export const UNCERTAIN_REASONS = Object.keys(UNCERTAIN) as UncertainReason[];

const EXPLANATIONS = new Map<string, string>(Object.entries({ ...DID_NOT_RUN, ...UNCERTAIN, ...CAUGHT_UP }));

/** A reason in words. One from a newer master is given as it is. */
export function explain(reason: string): string {
  return EXPLANATIONS.get(reason) ?? reason;
}
