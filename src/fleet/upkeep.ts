import pLimit from "p-limit";
import type { MinionKeys } from "../keys/minion-keys.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { errorCode } from "../util/errors.js";
import { inTimeSlices } from "../util/time-slices.js";
import { followJobEvents, type JobEventParts } from "./job-events.js";
import { currentDrift, lastHighstate, type MinionRecord } from "./minion-records.js";
import type { Outcomes } from "./outcomes.js";
import type { Sightings } from "./sightings.js";

const SAVE_PAUSE_MS = 1000;

interface Parts extends Runtime, JobEventParts {
  keys: Pick<MinionKeys, "on" | "acceptedIds" | "loaded">;
  outcomes: Pick<Outcomes, "caughtUp">;
  sightings: Sightings;
  beforeStop(prepare: () => Promise<void>): void;
}

/** Loads the fleet's history, saves it every second and at a stop, and forgets minions whose keys have gone. */
export function maintainFleet(parts: Parts): void {
  const { keys, fleet, outcomes, sightings, checks } = parts;
  const oneAtATime = pLimit(1);
  let fault: string | undefined;
  let hasStarted = false;
  let isStopping = false;

  async function save(): Promise<void> {
    try {
      await fleet.loaded();
      if (!hasStarted && keys.loaded) {
        hasStarted = true;
        for (const id of fleet.minions.ids()) if (!keys.acceptedIds.has(id)) fleet.add(["forget", id]);
        sightings.fillInVersions();
      }
      if (!isStopping) {
        await inTimeSlices(sightings.sweep());
        await inTimeSlices(sightings.readGrains());
      }
      await fleet.save();
      fault = undefined;
    } catch (error) {
      fault = `the fleet's history cannot be read or saved (${errorCode(error) ?? "see the log"})`;
      throw error;
    }
  }

  keys.on("removed", (id) => fleet.add(["forget", id]));
  checks.add({ name: "fleet_history", affects: "nothing", read: () => ({ ok: !fault, detail: fault ?? "saved" }) });
  repeat(parts, {
    what: "save the fleet's history",
    firstAfterMs: 0,
    pauseMs: SAVE_PAUSE_MS,
    run: () => oneAtATime(save),
  });
  // The connections that a stopping master closes are no news about its minions.
  parts.beforeStop(async () => {
    await inTimeSlices(sightings.sweep({ last: true }));
    await inTimeSlices(sightings.readGrains());
    isStopping = true;
  });
  parts.onStop(async () => {
    await outcomes.caughtUp();
    await oneAtATime(save);
  });
  followJobEvents(parts);
  measureHighstates(parts);
}

function measureHighstates({ config, keys, fleet, metrics }: Parts): void {
  const gauge = (state: string, holds: (record: MinionRecord, now: number) => boolean) => {
    const help = "Accepted minions by their last highstate. One minion can be failed, stale and drifted at once.";
    metrics.sampleGauge("brine_minions_highstate", help, () => count(holds), { state });
  };
  function count(holds: (record: MinionRecord, now: number) => boolean): number {
    const [now, nothing] = [Date.now(), { seen: [], runs: [] }];
    let total = 0;
    for (const id of keys.acceptedIds) if (holds(fleet.minions.get(id) ?? nothing, now)) total++;
    return total;
  }
  gauge("failed", (record) => lastHighstate(record)?.ok === false);
  gauge("stale", (record, now) => now - (lastHighstate(record)?.at ?? now) > config.brine.fleet.stale_seconds * 1000);
  gauge("drift", (record) => currentDrift(record) !== undefined);
  gauge("none", (record) => lastHighstate(record) === undefined);
}
