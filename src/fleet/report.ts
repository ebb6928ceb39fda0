// What the master tells `brine-fleet`. The page loads this file too, so it imports nothing.
// Times are milliseconds since the epoch.

/** A state that failed or changed. `id` and `comment` have been through masking.ts. */
export interface StateNote {
  /** Such as `file.managed`. */
  fun: string;
  sls?: string;
  id?: string;
  comment?: string;
}

/** The summary of one state run. */
export interface Run {
  jid: string;
  fun: string;
  /** When its return arrived. */
  at: number;
  /** Who sent the job, or else `schedule` or `salt-call`. */
  by: string;
  highstate: boolean;
  test: boolean;
  ok: boolean;
  durationMs: number;
  total: number;
  /** In a test, how many would change. */
  changed: number;
  failed: number;
  /** Only the first few of each. */
  failedStates: StateNote[];
  changedStates: StateNote[];
  /** Why no state ran. */
  error?: string;
}

export type TargetState = "failed" | "did-not-run" | "uncertain" | "waiting" | "running" | "returned";

export interface JobHeader {
  jid: string;
  fun: string;
  at: number;
  user: string;
  target: string;
}

export interface JobRow extends JobHeader {
  counts: Partial<Record<TargetState, number>>;
}

export interface JobDetail extends JobHeader {
  targets: [id: string, state: TargetState][];
}

export interface MinionRow {
  id: string;
  /** Whether it is connected to the port on which it gets jobs, and to the one on which it asks and answers. */
  publishPort: boolean;
  requestPort: boolean;
  lastSeenAt?: number;
  disconnectedAt?: number;
  address?: string;
  version?: string;
  os?: string;
  /** The oldest job that it is running. */
  running?: Pick<JobHeader, "jid" | "fun" | "at">;
  highstate?: Run;
  /** The last highstate with `test=True`, if it came after `highstate` and found anything. */
  drift?: Run;
  /** The last highstate that failed, if a later one has passed. */
  earlierFailure?: Run;
  /** Newest first, and only if it was asked for. */
  history?: { runs: Run[]; jobs: (JobHeader & { state: TargetState })[] };
}

export interface FleetTable {
  now: number;
  staleMs: number;
  minions: MinionRow[];
}

/** How many states of a run a table names. */
export const BRIEF_STATES = 3;

type Limits = Pick<FleetTable, "now" | "staleMs">;

/** Several can hold of one minion. The first that does is its status. */
export const CONDITIONS = {
  down: (row: MinionRow) => !row.publishPort,
  failed: (row: MinionRow) => row.highstate?.ok === false,
  drift: (row: MinionRow) => row.drift !== undefined,
  stale: (row: MinionRow, { now, staleMs }: Limits) => row.highstate !== undefined && now - row.highstate.at > staleMs,
  none: (row: MinionRow) => row.highstate === undefined,
};

export type Status = keyof typeof CONDITIONS | "ok";

const IN_ORDER = Object.keys(CONDITIONS) as (keyof typeof CONDITIONS)[];

export function statusOf(row: MinionRow, limits: Limits): Status {
  return IN_ORDER.find((name) => CONDITIONS[name](row, limits)) ?? "ok";
}

export const FILTERS = {
  all: () => true,
  ...CONDITIONS,
  running: (row: MinionRow) => row.running !== undefined,
  ok: (row: MinionRow, limits: Limits) => statusOf(row, limits) === "ok",
};

export type Filter = keyof typeof FILTERS;

export function countConditions(table: FleetTable): Record<Filter, number> {
  const count = (holds: (row: MinionRow, limits: Limits) => boolean) =>
    table.minions.filter((row) => holds(row, table)).length;
  return Object.fromEntries(Object.entries(FILTERS).map(([name, holds]) => [name, count(holds)])) as Record<
    Filter,
    number
  >;
}

/** `45s`, `12m`, `3h` or `2d`. */
export function span(ms: number): string {
  const seconds = Math.max(0, ms / 1000);
  if (seconds < 120) return `${Math.floor(seconds)}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

export const duration = (ms: number): string => (ms < 10_000 ? `${(ms / 1000).toFixed(1)}s` : span(ms));

export const plural = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const stateLabel = ({ id, fun, sls }: StateNote): string => id ?? (sls ? `${fun} in ${sls}` : fun);

/** The states that matter most in a run, or why none ran. */
export function headline({ error, failed, changed, failedStates, changedStates }: Run): string {
  if (error !== undefined) return error;
  const [count, notes] = failed > 0 ? [failed, failedStates] : [changed, changedStates];
  const named = notes.slice(0, BRIEF_STATES).map(stateLabel);
  return named.join(", ") + (count > named.length ? ` and ${count - named.length} more` : "");
}

export function runResult({ ok, test, changed }: Run): "ok" | "failed" | "drift" {
  if (test) return ok && changed === 0 ? "ok" : "drift";
  return ok ? "ok" : "failed";
}
