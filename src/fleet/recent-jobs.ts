import { pyStr } from "../python-compat/builtins.js";
import { loggedTarget } from "../targeting/logged.js";
import type { Fields } from "../wire/fields.js";
import { shortened } from "./masking.js";
import type { JobHeader } from "./report.js";

const MAX_JOBS = 200;
const MAX_TARGETS = 100_000;
const MAX_NAMED_TARGETS = 3;
/** Nothing tells the master that a minion has ignored a job, so silence counts as running only for so long. */
const MAX_RUN_MS = 6 * 3600_000;
const MAX_PING_MS = 30_000;

/** `pending` until the minion returns, or is known not to be running the job. In a batch, `waiting` until its turn. */
export type SilentOutcome = "pending" | "uncertain" | "did-not-run";
export type Outcome = SilentOutcome | "waiting" | "returned" | "failed";

type NewJob = [kind: "job", header: JobHeader, targets: string[]];
export type JobEntry = NewJob | [kind: "outcome", jid: string, outcome: Outcome, ids: string[]];

export interface RecentJob {
  readonly header: JobHeader;
  readonly outcomes: Map<string, Outcome>;
  /** How many are `pending` or `waiting`. */
  pending: number;
  /** When it was last sent to a minion, or a minion last said that it still runs it. */
  activeAt: number;
}

const isUnsettled = (outcome: Outcome | undefined) => outcome === "pending" || outcome === "waiting";

export function mayBeRunning({ header: { fun }, pending, activeAt }: RecentJob, now: number): boolean {
  return pending > 0 && now - activeAt < (fun === "test.ping" ? MAX_PING_MS : MAX_RUN_MS);
}

/** The entry for the `new` event of a job or a batch. It takes none of the arguments. */
export function jobEntry(event: Fields, at: number, minions = event.value("minions")): NewJob | undefined {
  const [jid, fun = null] = [event.text("jid"), event.value("fun")];
  if (jid === undefined || fun === "saltutil.find_job" || !Array.isArray(minions)) return undefined;
  const names = shortened([fun].flat().map(pyStr).join(","));
  const header = { jid, fun: names, at, user: shortened(event.text("user") ?? ""), target: targetText(event) };
  return ["job", header, minions.filter((id) => typeof id === "string")];
}

function targetText(event: Fields): string {
  const [tgt = null, type = "glob"] = [event.value("tgt"), event.text("tgt_type")];
  if (type !== "list") return shortened(loggedTarget(tgt, type));
  const words = [tgt].flat().map(pyStr);
  const more = words.length - MAX_NAMED_TARGETS;
  return shortened(words.slice(0, MAX_NAMED_TARGETS).join(", ")) + (more > 0 ? ` and ${more} more` : "");
}

/** The last jobs, and how each ended on each of its targets. */
export class RecentJobs {
  /** Whether the delivery record still holds a job, as it does for days with one that waits for a minion. */
  isOpen = (_jid: string) => false;
  readonly #jobs = new Map<string, RecentJob>();
  readonly #unsaved = new Map<RecentJob, string[]>();
  #targets = 0;

  get(jid: string): RecentJob | undefined {
    return this.#jobs.get(jid);
  }

  all(): Iterable<RecentJob> {
    return this.#jobs.values();
  }

  newestFirst(): RecentJob[] {
    return [...this.#jobs.values()].reverse().sort((a, b) => b.header.at - a.header.at);
  }

  /** For news of targets that have not returned. A return settles any doubt, so it is never overruled. */
  noteSilent(jid: string, ids: readonly string[], outcome: SilentOutcome): void {
    const job = this.#jobs.get(jid);
    for (const id of ids) {
      const before = job?.outcomes.get(id);
      if (!job || before === undefined || before === "returned" || before === "failed") continue;
      if (outcome === "pending") job.activeAt = Date.now();
      if (before !== outcome && !(before === "did-not-run" && outcome === "uncertain")) this.note(job, id, outcome);
    }
  }

  /** Runs for every return, so the entry is made later, for many at once. */
  note(job: RecentJob, id: string, outcome: Outcome): void {
    this.#set(job, id, outcome);
    const ids = this.#unsaved.get(job);
    if (ids) ids.push(id);
    else this.#unsaved.set(job, [id]);
  }

  /** The entries for what has been noted since the last call. */
  takeUnsaved(): JobEntry[] {
    const entries = [...this.#unsaved].flatMap(([job, ids]) => outcomeEntries(job, ids));
    this.#unsaved.clear();
    return entries;
  }

  apply(entry: JobEntry): void {
    const job = this.#jobs.get(entry[0] === "job" ? entry[1].jid : entry[1]);
    if (entry[0] === "outcome") {
      if (job) for (const id of entry[3]) this.#set(job, id, entry[2]);
      return;
    }
    // Each turn of a batch is announced under the same jid.
    const [, header, targets] = entry;
    const into = job ?? { header, outcomes: new Map(), pending: 0, activeAt: 0 };
    into.activeAt = Math.max(into.activeAt, header.at);
    this.#jobs.set(header.jid, into);
    for (const id of targets) if ((job?.outcomes.get(id) ?? "waiting") === "waiting") this.#set(into, id, "pending");
    while (this.#jobs.size > MAX_JOBS || (this.#targets > MAX_TARGETS && this.#jobs.size > 1)) this.#dropOne();
  }

  *describe(): Generator<JobEntry> {
    for (const job of [...this.#jobs.values()]) {
      const ids = [...job.outcomes.keys()];
      yield ["job", job.header, ids];
      // The first entry has made them all pending.
      yield* outcomeEntries(job, ids).filter(([, , outcome]) => outcome !== "pending");
    }
  }

  #set(job: RecentJob, id: string, outcome: Outcome): void {
    const before = job.outcomes.get(id);
    job.outcomes.set(id, outcome);
    job.pending += Number(isUnsettled(outcome)) - Number(isUnsettled(before));
    if (before === undefined) this.#targets++;
  }

  /** The oldest goes, unless it may still run or be sent, and another in the older half is over. */
  #dropOne(): void {
    const older = [...this.#jobs.values()].slice(0, Math.ceil(this.#jobs.size / 2));
    const isOver = (job: RecentJob) => !mayBeRunning(job, Date.now()) && !this.isOpen(job.header.jid);
    const job = older.find(isOver) ?? (older[0] as RecentJob);
    this.#jobs.delete(job.header.jid);
    this.#unsaved.delete(job);
    this.#targets -= job.outcomes.size;
  }
}

function outcomeEntries({ header, outcomes }: RecentJob, ids: string[]): JobEntry[] {
  const groups: Record<Outcome, string[]> = {
    pending: [],
    waiting: [],
    returned: [],
    failed: [],
    uncertain: [],
    "did-not-run": [],
  };
  for (const id of ids) groups[outcomes.get(id) ?? "pending"].push(id);
  const filled = Object.entries(groups).filter(([, some]) => some.length > 0);
  return filled.map(([outcome, some]) => ["outcome", header.jid, outcome as Outcome, some]);
}
