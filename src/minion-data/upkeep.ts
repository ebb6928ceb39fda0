import type { Master } from "../master/context.js";
import { inTimeSlices } from "../util/time-slices.js";
import { pack } from "../wire/codec.js";

const RECHECK_INTERVAL_MS = 1000;
/** Lets the master answer its first requests before it reads the cache. */
const PRELOAD_DELAY_MS = 2000;

/** Keeps the minion data in memory in step with the files, which stock runners clear behind the master's back. */
export function installMinionData(master: Master): void {
  const { data, bus, keys, log, config, checks } = master;
  checks.add({
    name: "minion_data",
    affects: "nothing",
    read: () => ({ ok: data.fault === undefined, detail: data.fault ?? "no read or write is failing" }),
  });
  data.recheckSome();

  const stopping = new AbortController();
  let work = Promise.resolve();
  const inBackground = (steps: () => Generator<void>): void => {
    work = work
      .then(() => inTimeSlices(steps(), stopping.signal))
      .catch((error) => {
        if (!stopping.signal.aborted) log.warn({ err: error }, "could not read the minion data cache");
      });
  };

  let recheckIsQueued = false;
  bus.on("event", ({ tag, data: event }, scope) => {
    if (!tag.startsWith("salt/run/") || !tag.endsWith("/ret") || !event.includes("runner.cache.")) return;
    // The one stock tool that removes a whole bank.
    if (scope !== "remote" && event.includes("runner.cache.flush"))
      data.giveUpFolders((name) => event.includes(pack(name)));
    if (recheckIsQueued) return;
    recheckIsQueued = true;
    inBackground(() => {
      recheckIsQueued = false;
      return data.recheckAll();
    });
  });
  const recheck = setInterval(() => data.recheckSome(), RECHECK_INTERVAL_MS);
  const preload = setTimeout(() => {
    if (config.salt.minion_data_cache) inBackground(() => data.preload(keys.acceptedIds));
  }, PRELOAD_DELAY_MS);
  master.onStop(() => {
    clearInterval(recheck);
    clearTimeout(preload);
    stopping.abort();
  });
}
