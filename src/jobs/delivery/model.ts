// What the delivery record knows of minions and open jobs, and its form as plain data.
import type { JobFacts } from "./changes.js";
import type { DidNotRunReason } from "./states.js";

/** What outlasts a minion's jobs and links. */
export interface MinionHistory {
  readonly id: string;
  /** False for a name that only a connection has claimed. */
  isAccepted: boolean;
  keyDigest?: string | undefined;
  /** How its jobs were last seen to reach it: by a link with its own name, or by another's. */
  route?: "own" | "shared" | undefined;
  runsRepeats: boolean;
  /** The latest ones, newest last. */
  tokens: string[];
  /** Counts the sign-ins that may have come from a new process. */
  processes: number;
  signIns: number;
  /** Whether it has signed in since a link of its own last opened or closed. */
  hasJustSignedIn: boolean;
  /** The newest AES key that it was given. */
  key?: string | undefined;
  /** Counts the jobs that it was written and that could match it. */
  jobs: number;
  /** It has answered a probe on the links that it has now. */
  isProven: boolean;
}

export interface Minion extends MinionHistory {
  readonly links: Set<string>;
  /** Oldest first. There are few, and each job to the fleet adds one to every minion, so a set would cost more. */
  readonly recipients: Recipient[];
}

/** The minion's counters at the first write, which may be the one that ran. */
export interface Write extends Pick<MinionHistory, "processes" | "signIns" | "jobs"> {
  /** Unknown where the write was not `exact`. */
  firstKey: string | undefined;
  lastKey: string;
  /** Set while there was one write, to one link. */
  link: string | undefined;
  sequence: number | undefined;
  /** It had no link of its own, but another's may have stood in for it. */
  isIndirect: boolean;
}

interface Progress {
  /** The minion itself is a target, and has not returned. */
  isSilent: boolean;
  isRelay: boolean;
  write?: Write | undefined;
  /** Since the last write it has lost a link, gained one, or been given a newer key. */
  mayHaveMissed?: boolean;
  isRunning?: boolean;
  /** It was given up while the job had yet to be broadcast, which may still reach it. */
  givenUp?: DidNotRunReason | undefined;
}

/** One job on its way to one minion. */
export interface Recipient extends Progress {
  readonly job: Job;
  readonly minion: Minion;
  /** The minion's resources that have not returned. */
  resources?: Set<string> | undefined;
}

interface JobProgress {
  deadline: number;
  /** Its turn for a broadcast has come. A job that waits has none. */
  hasLeft: boolean;
  reachedAnyone: boolean;
  reachedNameless: boolean;
}

export interface Job extends JobFacts, JobProgress {
  readonly recipients: Map<string, Recipient>;
  readonly managers: ReadonlyMap<string, string>;
}

/** A bare id stands for a silent target that was never written to. */
type SavedRecipient = string | (Progress & { id: string; resources?: string[] | undefined });

/** A snapshot is a list of these, so that no single one is large. */
export type Saved =
  | { minions: MinionHistory[] }
  | { links: [name: string, id: string | null][]; expected: [id: string, since: number][] }
  | { job: JobFacts & JobProgress; recipients: SavedRecipient[] };

export function newMinion(id: string, history?: MinionHistory): Minion {
  return {
    id,
    isAccepted: false,
    keyDigest: undefined,
    route: undefined,
    runsRepeats: false,
    tokens: [],
    processes: 0,
    signIns: 0,
    hasJustSignedIn: false,
    key: undefined,
    jobs: 0,
    isProven: false,
    ...history,
    links: new Set(),
    recipients: [],
  };
}

export function newJob(facts: JobFacts & JobProgress): Job {
  return { ...facts, recipients: new Map(), managers: new Map(facts.resources) };
}

export function recipientOf(job: Job, minion: Minion): Recipient {
  let recipient = job.recipients.get(minion.id);
  if (!recipient) {
    recipient = { job, minion, isSilent: false, isRelay: false, write: undefined, mayHaveMissed: false };
    job.recipients.set(minion.id, recipient);
    minion.recipients.push(recipient);
  }
  return recipient;
}

/** The targets that a recipient has yet to return for. */
export function silentIds({ minion, isSilent, resources }: Recipient): string[] {
  return [...(isSilent ? [minion.id] : []), ...(resources ?? [])];
}

export function saveMinion({ links, recipients, ...history }: Minion): MinionHistory {
  return { ...history, tokens: [...history.tokens] };
}

export function saveJob({ recipients, managers, ...job }: Job): Saved {
  const save = ({ job, minion: { id }, resources, write, ...rest }: Recipient): SavedRecipient =>
    write || resources || rest.isRelay || rest.givenUp
      ? { id, ...rest, write: write && { ...write }, resources: resources && [...resources] }
      : id;
  return { job, recipients: [...recipients.values()].map(save) };
}

export function restoreRecipient(job: Job, saved: SavedRecipient, minionOf: (id: string) => Minion): void {
  if (typeof saved === "string") recipientOf(job, minionOf(saved)).isSilent = true;
  else {
    const { id, resources, write, ...rest } = saved;
    const copies = { write: write && { ...write }, resources: resources && new Set(resources) };
    Object.assign(recipientOf(job, minionOf(id)), rest, copies);
  }
}
