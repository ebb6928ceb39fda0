// Answers `brine-fleet` and its page, from memory.
import { currentDrift, lastFailure, lastHighstate } from "../fleet/minion-records.js";
import type { Outcomes } from "../fleet/outcomes.js";
import { mayBeRunning, type RecentJob } from "../fleet/recent-jobs.js";
import type { FleetTable, JobDetail, JobRow, MinionRow, Run, StateNote, TargetState } from "../fleet/report.js";
import { BRIEF_STATES } from "../fleet/report.js";
import type { Sightings } from "../fleet/sightings.js";
import type { FleetStore } from "../fleet/store.js";
import type { Deliveries } from "../jobs/delivery/deliveries.js";
import type { TargetState as DeliveryState } from "../jobs/delivery/states.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { Runtime } from "../observability/runtime.js";
import type { Targets } from "../targeting/targets.js";
import { BrineError } from "../util/errors.js";
import { inTimeSlices } from "../util/time-slices.js";
import type { ControlArgs } from "./client.js";
import type { Control } from "./server.js";

const MAX_HISTORIES = 100;
const MAX_JOBS_IN_HISTORY = 20;
const MAX_JOBS_LISTED = 50;

export interface FleetParts extends Pick<Runtime, "config"> {
  keys: Pick<MinionKeys, "acceptedIds" | "loaded" | "fault">;
  targets: Pick<Targets, "resolve">;
  fleet: FleetStore;
  deliveries: Pick<Deliveries, "liveStatesOf">;
  outcomes: Pick<Outcomes, "caughtUp">;
  sightings: Pick<Sightings, "connection" | "readGrains">;
}

export function addFleetCommands(control: Control, parts: FleetParts): void {
  const { fleet } = parts;
  control.handle("fleet", async (args) => {
    await fleet.loaded();
    await parts.outcomes.caughtUp();
    await inTimeSlices(parts.sightings.readGrains());
    return inTimeSlices(table(parts, args));
  });
  control.handle("fleet-jobs", async () => {
    await fleet.loaded();
    return inTimeSlices(jobRows(parts));
  });
  control.handle("fleet-job", async ({ jid }): Promise<JobDetail | undefined> => {
    await fleet.loaded();
    const job = fleet.jobs.get(String(jid));
    if (!job) return undefined;
    const stateOf = targetStates(parts, job);
    return { ...job.header, targets: [...job.outcomes.keys()].map((id) => [id, stateOf(id)]) };
  });
}

function idsOf({ keys, targets }: FleetParts, { tgt, tgtType, delimiter }: ControlArgs): string[] {
  if (!keys.loaded) throw keys.fault;
  if (tgt === undefined) return [...keys.acceptedIds];
  const options = { greedy: false, delimiter: typeof delimiter === "string" ? delimiter : undefined };
  const { minions, refusal } = targets.resolve(
    Array.isArray(tgt) ? tgt.map(String) : String(tgt),
    String(tgtType),
    options,
  );
  if (refusal) throw refusal;
  return minions;
}

/** `detail` is `brief` for only the first names of each run's states, or `history` for all that is known. */
function* table(parts: FleetParts, args: ControlArgs): Generator<void, FleetTable> {
  const { config, fleet, sightings } = parts;
  const ids = idsOf(parts, args);
  if (args.detail === "history" && ids.length > MAX_HISTORIES) {
    const message = `the target matches ${ids.length} minions, and histories are given for at most ${MAX_HISTORIES}`;
    throw new BrineError("TARGET_INVALID", message, { remedy: "Name fewer minions." });
  }
  const running = yield* runningJobs(parts);
  const shown = (run: Run | undefined) => (run && args.detail === "brief" ? brief(run) : run);
  const minions: MinionRow[] = [];
  for (const id of ids) {
    const record = fleet.minions.get(id) ?? { seen: [], runs: [] };
    const {
      publishPort = false,
      requestPort = false,
      lastSeenAt,
      disconnectedAt,
      address,
    } = sightings.connection(id) ?? {};
    const highstate = lastHighstate(record);
    const row: MinionRow = {
      id,
      publishPort,
      requestPort,
      lastSeenAt,
      disconnectedAt,
      address,
      version: record.version,
      os: record.os,
      running: running.get(id),
      highstate: shown(highstate),
      drift: shown(currentDrift(record)),
      earlierFailure: highstate?.ok ? shown(lastFailure(record)) : undefined,
    };
    if (args.detail === "history") row.history = { runs: record.runs, jobs: jobsOf(parts, id) };
    if (minions.push(row) % 256 === 0 || row.history) yield;
  }
  return { now: Date.now(), staleMs: config.brine.fleet.stale_seconds * 1000, minions };
}

function brief(run: Run): Run {
  const first = (notes: StateNote[]) => notes.slice(0, BRIEF_STATES).map(({ id, fun, sls }) => ({ id, fun, sls }));
  return {
    ...run,
    failedStates: first(run.failedStates),
    changedStates: run.failed > 0 ? [] : first(run.changedStates),
  };
}

/**
 * The delivery record says whether a silent target was sent the job. One that was counts as running it, for as long as
 * it stays connected and nothing says otherwise.
 */
function targetStates({ keys, sightings, deliveries }: FleetParts, job: RecentJob): (id: string) => TargetState {
  const isRecent = mayBeRunning(job, Date.now());
  let delivered: Map<string, DeliveryState> | undefined;
  return (id) => {
    const outcome = job.outcomes.get(id) ?? "uncertain";
    if (outcome !== "pending" && outcome !== "uncertain") return outcome;
    delivered ??= new Map(deliveries.liveStatesOf(job.header.jid));
    const state = delivered.get(id)?.state;
    if (state === "waiting" || state === "did-not-run") return state;
    if (outcome !== "pending") return outcome;
    // The master cannot see the connections of resources, or of minions below a syndic.
    const isThere = () => !keys.acceptedIds.has(id) || sightings.connection(id)?.publishPort;
    return isRecent && isThere() ? "running" : "uncertain";
  };
}

function* runningJobs(parts: FleetParts): Generator<void, Map<string, MinionRow["running"]>> {
  const running = new Map<string, MinionRow["running"]>();
  for (const job of parts.fleet.jobs.newestFirst().filter((each) => mayBeRunning(each, Date.now()))) {
    const [{ jid, fun, at }, stateOf] = [job.header, targetStates(parts, job)];
    for (const [id, outcome] of job.outcomes) {
      if (outcome === "pending" && stateOf(id) === "running") running.set(id, { jid, fun, at });
    }
    yield;
  }
  return running;
}

function jobsOf(parts: FleetParts, id: string) {
  const jobs = parts.fleet.jobs.newestFirst().filter(({ outcomes }) => outcomes.has(id));
  return jobs.slice(0, MAX_JOBS_IN_HISTORY).map((job) => ({ ...job.header, state: targetStates(parts, job)(id) }));
}

function* jobRows(parts: FleetParts): Generator<void, JobRow[]> {
  const rows: JobRow[] = [];
  for (const [index, job] of parts.fleet.jobs.newestFirst().entries()) {
    if (index >= MAX_JOBS_LISTED && job.pending === 0 && !parts.fleet.jobs.isOpen(job.header.jid)) continue;
    const [counts, stateOf]: [JobRow["counts"], ReturnType<typeof targetStates>] = [{}, targetStates(parts, job)];
    for (const id of job.outcomes.keys()) {
      const state = stateOf(id);
      counts[state] = (counts[state] ?? 0) + 1;
    }
    if (index < MAX_JOBS_LISTED || counts.running || counts.waiting) rows.push({ ...job.header, counts });
    yield;
  }
  return rows;
}
