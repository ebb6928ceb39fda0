import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../config/config.js";
import type { Reloads } from "../config/live-config.js";
import type { AuditLog } from "./audit.js";
import type { Checks } from "./checks.js";
import { type Logger, throttled } from "./log.js";
import type { Metrics } from "./metrics.js";
import type { Refusals } from "./refusals.js";

/** What every part of a running master is given, beside the other parts that it names itself. */
export interface Runtime extends Reloads {
  /** A reload changes it in place. Read a reloadable option at each use, or else through `followConfig`. */
  readonly config: Config;
  readonly log: Logger;
  readonly audit: AuditLog;
  readonly checks: Checks;
  readonly metrics: Metrics;
  readonly refusals: Refusals;
  /** Adds a section to `brine-master status`. */
  addStatus(section: string, read: () => unknown): void;
  /** Runs after the last request has been answered and before the event bus closes, latest first. */
  onStop(stop: () => unknown): void;
}

interface PeriodicTask {
  /** Completes "could not ...". */
  what: string;
  /** By default, one pause. */
  firstAfterMs?: number;
  /** Counted from the end of one run to the start of the next, so that runs never overlap. */
  pauseMs: number;
  run(stopping: AbortSignal): unknown;
}

/** Runs a task again and again until the master stops. A failure is logged, and the task goes on. */
export function repeat(
  { log, onStop }: Pick<Runtime, "log" | "onStop">,
  { what, pauseMs, firstAfterMs = pauseMs, run }: PeriodicTask,
): void {
  const stopping = new AbortController();
  const { signal } = stopping;
  const warn = throttled(log);
  onStop(() => stopping.abort());
  void (async () => {
    for (let waitMs = firstAfterMs; !signal.aborted; waitMs = pauseMs) {
      try {
        await sleep(waitMs, undefined, { signal });
        await run(signal);
      } catch (error) {
        if (!signal.aborted) warn(what, { err: error }, `could not ${what}`);
      }
    }
  })();
}
