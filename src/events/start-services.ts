import { type Runtime, repeat } from "../observability/runtime.js";
import type { Leadership } from "../util/leadership.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { Services, wantedServices } from "../workers/services.js";
import { backlogParts } from "./backlog.js";
import type { EventBus } from "./bus.js";
import { EventFeeds } from "./service-feeds.js";

const LEADERSHIP_REVIEW_MS = 1000;

interface Parts extends Runtime {
  bus: EventBus;
  leadership: Leadership;
  role: { readonly refusalReason: string | undefined };
  /** Runs first in a stop, while both ports still serve. It must not reject. */
  beforeStop(prepare: () => Promise<void>): void;
}

/** Runs the reactor and Salt's other long-running services, and feeds them events while this master is the leader. */
export async function startServices(parts: Parts, salt: SaltInstall): Promise<Services | undefined> {
  const { config, log, leadership } = parts;
  if (wantedServices(config, true).length === 0) return undefined;
  const feeds = new EventFeeds(config, backlogParts(parts));
  const services = new Services({ config, salt, log }, feeds, parts.metrics);
  parts.onStop(async () => {
    await services.stop();
    feeds.stop();
  });
  await feeds.start();
  parts.bus.on("event", (event, scope) => {
    if (leadership.held && scope !== "handled") feeds.add(event);
  });

  let isStopping = false;
  let finishing: string[] = [];
  const follow = (): void => {
    if (isStopping) return;
    // No other member has the events that came while this one was the leader, so it finishes them.
    const left = leadership.held || parts.role.refusalReason ? [] : feeds.withWork;
    if (left.length === 0 || finishing.length === 0) finishing = left;
    void services.run([...wantedServices(config, leadership.held), ...finishing]);
  };
  follow();
  leadership.onChange(follow);
  repeat(parts, { what: "follow the leadership", pauseMs: LEADERSHIP_REVIEW_MS, run: follow });
  // A reaction may publish a job, for which the ports must still be open.
  parts.beforeStop(() => {
    isStopping = true;
    return feeds.hold({ enginesOnly: true });
  });
  parts.checks.add({ name: "salt-services", affects: "nothing", read: () => services.check() });
  return services;
}
