import type { Config } from "../../config/config.js";
import { type Runtime, repeat } from "../../observability/runtime.js";
import { StateFile } from "../../os/state-file.js";

// How many subscribers the master had, so that the next start can hold jobs until they are back.
const INTERVAL_MS = 500;

const recordIn = (config: Config) => new StateFile<number>(config.salt.cachedir, "subscribers");

/** After a stock master there is no record, and any accepted minion may be a subscriber. */
export function recordedSubscribers(config: Config, acceptedKeys: number): number {
  const recorded = recordIn(config).read();
  return typeof recorded === "number" ? recorded : acceptedKeys;
}

export function recordSubscribers(runtime: Runtime, source: { readonly expectedSubscribers: number }): void {
  const record = recordIn(runtime.config);
  let recorded: number | undefined;
  const run = (): void => {
    if (recorded !== source.expectedSubscribers) record.write(source.expectedSubscribers);
    recorded = source.expectedSubscribers;
  };
  repeat(runtime, { what: "record the number of subscribers", pauseMs: INTERVAL_MS, run });
  runtime.onStop(run);
}
