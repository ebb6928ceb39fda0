import type { MinionKeys } from "../keys/minion-keys.js";
import { judgeLimitForFleet } from "../observability/process-figures.js";
import type { Runtime } from "../observability/runtime.js";
import { descriptorLimit } from "../os/descriptors.js";
import type { Presence } from "./presence.js";

interface Parts extends Runtime {
  keys: Pick<MinionKeys, "acceptedIds" | "pendingIds">;
  presence: Pick<Presence, "presentIds">;
}

/** The fleet's size in `status`, the metrics and the checks. */
export function countMinions({ keys, presence, metrics, checks, addStatus, log }: Parts): void {
  const counts = () => ({
    accepted: keys.acceptedIds.size,
    pending: keys.pendingIds.size,
    connected: presence.presentIds().length,
  });
  addStatus("minions", counts);
  metrics.sampleGauge("brine_minions_accepted", "Accepted keys.", () => keys.acceptedIds.size);
  metrics.sampleGauge("brine_minions_pending", "Keys that wait to be accepted.", () => keys.pendingIds.size);
  const connected = "Minions that are subscribed, or have an authenticated connection to the request port.";
  metrics.sampleGauge("brine_minions_connected", connected, () => presence.presentIds().length);

  const limit = descriptorLimit();
  const read = () => judgeLimitForFleet(keys.acceptedIds.size, limit);
  checks.add({ name: "fleet_size", affects: "nothing", read });
  if (!read().ok) log.warn(read().detail);
}
