import type { EventBus } from "../events/bus.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import type { Leadership } from "../util/leadership.js";
import type { Presence } from "./presence.js";

interface Parts extends Runtime {
  presence: Presence;
  bus: Pick<EventBus, "fire">;
  leadership: Leadership;
}

/** Fires the events of `presence_events`. In a cluster, only the leader does. */
export function firePresenceEvents(parts: Parts): void {
  const { config, presence, bus, leadership } = parts;
  let before = new Set<string>();
  const run = (): void => {
    const present = new Set(presence.presentIds());
    const change = {
      new: [...present].filter((id) => !before.has(id)),
      lost: [...before].filter((id) => !present.has(id)),
    };
    before = present;
    if (!leadership.held) return;
    if (change.new.length + change.lost.length > 0) bus.fire("salt/presence/change", change);
    bus.fire("salt/presence/present", { present: [...present] });
  };
  repeat(parts, { what: "report presence", pauseMs: Math.max(1, config.salt.loop_interval) * 1000, run });
}
