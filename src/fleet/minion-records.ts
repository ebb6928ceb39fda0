import { LRUCache } from "lru-cache";
import type { Run, StateNote } from "./report.js";

const MAX_RUNS = 10;
/** Members can have a new name at each start. */
const MAX_WATCHERS = 8;
const MAX_SHARED_LISTS = 2000;
const NO_STATES: StateNote[] = [];

/** What one master last saw of a minion. */
export interface Seen {
  /** The member's name, or empty for a lone master. */
  by: string;
  address: string;
  lastSeenAt: number;
  disconnectedAt?: number;
  publishPort: boolean;
  requestPort: boolean;
}

export interface Software {
  version?: string;
  os?: string;
}

/** One fact about a minion. Applying it twice does no harm. */
export type MinionEntry =
  | [kind: "seen", id: string, seen: Seen]
  | [kind: "software", id: string, software: Software]
  | [kind: "run", id: string, run: Run]
  | [kind: "forget", id: string];

/** Entries with the same subject replace each other. */
export function subjectOfEntry(entry: MinionEntry): string {
  const part = entry[0] === "seen" ? entry[2].by : entry[0] === "run" ? entry[2].jid : "";
  return `${entry[0]}/${entry[1]}/${part}`;
}

export interface MinionRecord extends Software {
  /** The latest first. */
  seen: Seen[];
  /** Newest first: the last few, and however old they are, those that the functions below look for. */
  runs: Run[];
}

const isHighstate = (run: Run) => run.highstate && !run.test;

export const lastHighstate = ({ runs }: MinionRecord) => runs.find(isHighstate);
export const lastFailure = ({ runs }: MinionRecord) => runs.find((run) => isHighstate(run) && !run.ok);

export function currentDrift({ runs }: MinionRecord): Run | undefined {
  const last = runs.find((run) => run.highstate);
  return last?.test && (last.changed > 0 || !last.ok) ? last : undefined;
}

/** What is remembered of each minion, in bounded space. */
export class MinionRecords {
  readonly #records = new Map<string, MinionRecord>();
  /** The same states fail or change on many minions, and run after run. */
  readonly #sharedLists = new LRUCache<string, StateNote[]>({ max: MAX_SHARED_LISTS });

  get(id: string): MinionRecord | undefined {
    return this.#records.get(id);
  }

  ids(): string[] {
    return [...this.#records.keys()];
  }

  apply(entry: MinionEntry): void {
    if (entry[0] === "forget") {
      this.#records.delete(entry[1]);
      return;
    }
    const [kind, id, fact] = entry;
    const record = this.#records.get(id) ?? { seen: [], runs: [] };
    this.#records.set(id, record);
    if (kind === "software") Object.assign(record, fact);
    else if (kind === "run") this.#addRun(record, fact);
    else if (!record.seen.some(({ by, lastSeenAt }) => by === fact.by && lastSeenAt > fact.lastSeenAt)) {
      const all = [fact, ...record.seen.filter(({ by }) => by !== fact.by)];
      record.seen = all.sort((a, b) => b.lastSeenAt - a.lastSeenAt).slice(0, MAX_WATCHERS);
    }
  }

  /** The entries from which one minion's record can be built again. */
  *describe(id: string): Generator<MinionEntry> {
    const { seen = [], runs = [], version, os } = this.#records.get(id) ?? {};
    if (version !== undefined || os !== undefined) yield ["software", id, { version, os }];
    for (const each of seen) yield ["seen", id, each];
    for (const run of runs.toReversed()) yield ["run", id, run];
  }

  #addRun(record: MinionRecord, run: Run): void {
    // A minion sends a return again if the reply was lost. Schedules with `return_job: nocache` all share one jid.
    const isRepeat = ({ jid, fun, at, highstate }: Run) =>
      jid === run.jid && fun === run.fun && highstate === run.highstate && (jid !== "nocache" || at === run.at);
    if (record.runs.some(isRepeat)) return;
    run.failedStates = this.#shared(run.failedStates);
    run.changedStates = this.#shared(run.changedStates);
    record.runs = [run, ...record.runs].sort((a, b) => b.at - a.at);
    const needed = [lastHighstate(record), lastFailure(record), record.runs.find(({ highstate }) => highstate)];
    record.runs = record.runs.filter((each, index) => index < MAX_RUNS || needed.includes(each));
  }

  #shared(notes: StateNote[]): StateNote[] {
    if (notes.length === 0) return NO_STATES;
    const key = JSON.stringify(notes);
    if (!this.#sharedLists.has(key)) this.#sharedLists.set(key, notes);
    return this.#sharedLists.get(key) ?? notes;
  }
}
