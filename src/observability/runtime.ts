import { setTimeout as sleep } from "node:timers/promises";
import type { Master } from "../master/context.js";
import { throttled } from "./log.js";

interface Chore {
  /** Completes "could not ...". */
  what: string;
  firstAfterMs: number;
  /** Counted from the end of one run to the start of the next, so that runs never overlap. */
  pauseMs: number;
  run(stopping: AbortSignal): Promise<unknown>;
}

/** Runs a chore that takes time again and again until the master stops. A failure is logged, and the chore goes on. */
export function repeat(master: Master, { what, firstAfterMs, pauseMs, run }: Chore): void {
  const stopping = new AbortController();
  const { signal } = stopping;
  const warn = throttled(master.log);
  master.onStop(() => stopping.abort());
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
