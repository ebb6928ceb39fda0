// When a job may be written to a minion, and what may be said of one that stays silent.
import type { Job, Minion, Recipient, Write } from "./model.js";
import type { DidNotRunReason, UncertainReason, Verdict } from "./states.js";

/**
 * A minion remembers the last 100 jids that matched it. The other half is for jobs that were written earlier and
 * reach it later, and for its other masters.
 */
const REPEAT_WINDOW = 50;

export function isInTime(job: Job, at: number): boolean {
  return at < job.deadline;
}

/** Whether a write is called for and safe, apart from the deadline and the probe. */
export function isOwed(recipient: Recipient): boolean {
  const { job, minion, write, mayHaveMissed } = recipient;
  if (!job.hasLeft || minion.links.size === 0) return false;
  return !write || (mayHaveMissed === true && whyNoRepeat(recipient, write) === undefined);
}

export function mayWrite(recipient: Recipient, at: number): boolean {
  const { job, minion } = recipient;
  return isInTime(job, at) && isOwed(recipient) && (!job.waits || minion.isProven);
}

/** A job is sent again only to a minion that is certain to drop it if it has had it. */
function whyNoRepeat({ minion, isRelay, resources }: Recipient, write: Write): UncertainReason | undefined {
  if (minion.processes !== write.processes) return "restarted";
  const runsRepeats = minion.runsRepeats || isRelay || resources !== undefined;
  return runsRepeats || minion.jobs - write.jobs >= REPEAT_WINDOW ? "not-repeatable" : undefined;
}

/**
 * Whether every write was sealed with a key that the minion was never given, and that `newKey` has replaced. It can
 * never read those, so they count for nothing. Asked at a sign-in, before that is noted.
 */
export function wasUnreadable(minion: Minion, write: Write, newKey: string): boolean {
  const keysAreKnown = minion.key !== undefined && write.firstKey !== undefined && write.signIns === minion.signIns;
  return keysAreKnown && write.firstKey !== minion.key && write.lastKey !== newKey;
}

/** Whether a broadcast may have reached a minion that has no link. One that once gave its name can come back without. */
export function mayHaveStandIn(job: Job, { route }: Minion): boolean {
  return job.reachedNameless || (job.reachedAnyone && (route === "shared" || (!route && job.relayed)));
}

interface Circumstances {
  reason: DidNotRunReason | undefined;
  /** What to say of one that was written to, if nothing more is known. */
  written?: UncertainReason | undefined;
  isProxied?: boolean;
  /** The job stays open for others. */
  goesOn: boolean;
}

export function verdictOn(recipient: Recipient, circumstances: Circumstances): Verdict {
  const { write, isRunning } = recipient;
  if (!write) return verdictOnUnwritten(recipient, circumstances);
  if (!write.isIndirect || isRunning) return verdictOnWritten(recipient, write, circumstances.written ?? "no-return");
  return { state: "uncertain", reason: recipient.job.reachedNameless ? "nameless-subscriber" : "relayed" };
}

function verdictOnWritten(recipient: Recipient, write: Write, otherwise: UncertainReason): Verdict {
  if (recipient.isRunning) return { state: "uncertain", reason: "no-return" };
  if (!recipient.mayHaveMissed) return { state: "uncertain", reason: otherwise };
  const reason = recipient.minion.links.size === 0 ? undefined : whyNoRepeat(recipient, write);
  return { state: "uncertain", reason: reason ?? "disconnected" };
}

/** "Did not run" must be true, so it is not said of an id that another's connection may stand for. */
function verdictOnUnwritten({ job, minion }: Recipient, { reason, isProxied, goesOn }: Circumstances): Verdict {
  if (job.reachedNameless) return { state: "uncertain", reason: "nameless-subscriber" };
  const mayBeRelayed = job.relayed || isProxied || minion.route === "shared";
  if (mayBeRelayed && (job.reachedAnyone || goesOn)) return { state: "uncertain", reason: "relayed" };
  if (reason) return { state: "did-not-run", reason };
  if (minion.links.size === 0) return { state: "did-not-run", reason: job.hasLeft ? "not-connected" : "not-sent" };
  return { state: "did-not-run", reason: job.waits && !minion.isProven ? "unresponsive" : "not-sent" };
}
