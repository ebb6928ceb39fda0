import pLimit from "p-limit";
import type { EventBus } from "../events/bus.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { inTimeSlices } from "../util/time-slices.js";
import { pack } from "../wire/codec.js";
import type { MinionDataCache } from "./cache.js";

const RECHECK_INTERVAL_MS = 1000;
/** Lets the master answer its first requests before it reads the cache. */
const PRELOAD_DELAY_MS = 2000;

interface Parts extends Runtime {
  data: MinionDataCache;
  keys: Pick<MinionKeys, "on" | "acceptedIds">;
  bus: Pick<EventBus, "on">;
}

/** Keeps the minion data in memory synced with the files, which stock runners clear without telling the master. */
export function maintainMinionData(parts: Parts): void {
  const { data, bus, keys, log, config, checks } = parts;
  checks.add({
    name: "minion_data",
    affects: "nothing",
    read: () => ({ ok: data.fault === undefined, detail: data.fault ?? "no read or write is failing" }),
  });
  data.recheckSome();
  keys.on("removed", (id) => {
    if (!config.salt.preserve_minion_cache) data.forget(id);
  });
  const stopping = new AbortController();
  const oneAtATime = pLimit(1);
  const inBackground = (steps: () => Generator<void>): void => {
    oneAtATime(() => inTimeSlices(steps(), stopping.signal)).catch((error) => {
      if (!stopping.signal.aborted) log.warn({ err: error }, "could not read the minion data cache");
    });
  };

  let recheckIsQueued = false;
  bus.on("event", ({ tag, data: event }, scope) => {
    if (!tag.startsWith("salt/run/") || !tag.endsWith("/ret") || !event.includes("runner.cache.")) return;
    // The one stock tool that removes a whole bank.
    if (scope !== "remote" && event.includes("runner.cache.flush"))
      data.forgetFolders((name) => event.includes(pack(name)));
    if (recheckIsQueued) return;
    recheckIsQueued = true;
    inBackground(() => {
      recheckIsQueued = false;
      return data.recheckAll();
    });
  });
  repeat(parts, { what: "check the minion data cache", pauseMs: RECHECK_INTERVAL_MS, run: () => data.recheckSome() });
  const preload = setTimeout(() => {
    if (config.salt.minion_data_cache) inBackground(() => data.preload(keys.acceptedIds));
  }, PRELOAD_DELAY_MS);
  parts.onStop(() => {
    clearTimeout(preload);
    stopping.abort();
  });
}
