import type { Config } from "../config/config.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import type { Leadership } from "../util/leadership.js";
import { clearSaltFileCaches } from "../workers/file-caches.js";
import type { SaltInstall } from "../workers/find-salt.js";
import type { Launch, RunnerReport } from "../workers/python-process.js";
import { ReactorErrors } from "../workers/reactor-errors.js";
import { Services, wantedServices } from "../workers/services.js";
import { backlogParts } from "./backlog.js";
import type { BusEvent } from "./frames.js";
import { EVENT_RETURN, EventFeeds, REACTOR, readerNames } from "./service-feeds.js";
import type { EventSockets } from "./sockets.js";
import { keepTally } from "./tally.js";

const LEADERSHIP_REVIEW_MS = 1000;

/** Where a role puts the events that this master's reactor, engines and event_return are to act on. */
export interface ServiceEvents {
  /** Whether the config names any of those. */
  exist(): boolean;
  isStopping(): boolean;
  add(event: BusEvent, onDone?: () => void): void;
}

interface Parts extends Runtime, Required<Pick<Launch, "gitFetches">> {
  eventSockets: Pick<EventSockets, "on">;
  leadership: Leadership;
  role: { readonly refusalReason: string | undefined; feedServices(services: ServiceEvents): void };
  runners: { note(report: RunnerReport): void; addSource(source: { onStopping(): void; isBusy(): boolean }): void };
  /** Runs first in a stop, while both ports still serve. It must not reject. */
  beforeStop(prepare: () => Promise<void>): void;
}

/** Runs the reactor and Salt's other long-running services, and feeds them events while this master is the leader. */
export async function startServices(parts: Parts, salt: SaltInstall): Promise<Services> {
  const { config, log, leadership, runners, gitFetches } = parts;
  const reactorErrors = new ReactorErrors(parts);
  parts.eventSockets.on("written", ({ tag, data }) => reactorErrors.noteEvent(tag, data));
  let current = parts.onReload((next, changed) => () => {
    current = next;
    const wanted = [...wantedServices(next, leadership.held), ...finishing];
    return services.reload(wanted, enginesToReplace(next, changed), async () => {
      // The old reactor may have filled them again since roots/start.ts cleared them, and reported any failure.
      if (changed.includes("file_roots")) await clearSaltFileCaches(config.salt.cachedir).catch(() => {});
    });
  });
  const feeds = new EventFeeds(config, backlogParts(parts), readerNames(current));
  keepTally(parts, "services", () => feeds.atStake);
  const launch = { config, salt, log, runners, gitFetches, reactorErrors };
  const services = new Services(launch, feeds, parts.metrics, wantedServices(current, false));
  runners.addSource({ onStopping: () => services.prepareToStop(), isBusy: () => feeds.hasReactionsLeft });
  parts.onStop(async () => {
    await services.stop();
    feeds.stop();
  });
  await feeds.start();

  let isStopping = false;
  parts.role.feedServices({
    exist: () => feeds.hasReaders,
    isStopping: () => isStopping,
    add: (event, onDone) => feeds.add(event, onDone),
  });
  let finishing: string[] = [];
  const follow = (): void => {
    if (isStopping) return;
    // No other member acts on the events that this one took while it was the leader, so it finishes them.
    const left = leadership.held || parts.role.refusalReason ? [] : feeds.withWork;
    if (left.length === 0 || finishing.length === 0) finishing = left;
    void services.run([...wantedServices(current, leadership.held), ...finishing]);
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

/** An engine loses what it holds in memory, so it is replaced only for options that it may have copied. */
function enginesToReplace(config: Config, changed: readonly string[]): string[] {
  const copied = changed.filter((option) => !option.startsWith("log_level"));
  if (copied.every((option) => option.startsWith("reactor"))) return copied.length > 0 ? [REACTOR] : [];
  return readerNames(config).filter((name) => name !== EVENT_RETURN);
}
