import { isDeepStrictEqual } from "node:util";
import { attempting } from "../observability/log.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { StateFile } from "../os/state-file.js";
import type { Backlog } from "./backlog.js";

const NOTE_MS = 1000;

/**
 * Notes on disk how many events each service has yet to finish, and reports what a killed master left noted. A timer
 * does it, so an event costs nothing. Call this before adding the stop that saves the backlogs, which then runs first.
 */
export function keepTally(runtime: Runtime, name: string, atStake: () => [Backlog, events: number][]): void {
  const { config, log } = runtime;
  const file = new StateFile<Record<string, number>>(config.salt.cachedir, `waiting-${name}`);
  const left = file.read();
  if (left !== "missing") {
    const counts = left === "damaged" ? {} : left;
    log.warn({ waiting: left }, "the last master was killed, and its latest events may not have reached the services");
    for (const [backlog] of atStake()) backlog.noteLoss("killed", { count: counts[backlog.service] ?? 0 });
  }

  const attempt = attempting(log, "cannot note how many events wait for the services", "warn");
  let noted: Record<string, number> | undefined;
  const note = (all: [Backlog, number][]) =>
    attempt(() => {
      const counts = Object.fromEntries(all.map(([{ service }, events]) => [service, events]));
      if (isDeepStrictEqual(counts, noted)) return;
      if (all.length > 0) file.write(counts);
      else file.remove();
      noted = counts;
    });
  note(atStake());
  runtime.onStop(() => note([]));
  repeat(runtime, { what: "count the waiting events", pauseMs: NOTE_MS, run: () => note(atStake()) });
}
