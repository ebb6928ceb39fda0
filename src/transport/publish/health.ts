import { type Runtime, repeat } from "../../observability/runtime.js";
import { CLOSE_REASONS } from "./daemon-protocol.js";
import { FAULT_KINDS } from "./fault.js";
import { UNDELIVERED_REASONS } from "./port.js";
import type { Publisher } from "./publisher.js";
import { SubscriberReports } from "./subscriber-reports.js";

/** A minion signs in before it subscribes, and waits up to 11 s before it subscribes again. */
const ABSENCE = { holds: 2, mostMs: 23_000, reviews: 4, leastPauseMs: 250 };

interface Parts extends Omit<Runtime, "refusals"> {
  publisher: Publisher;
  keys: { readonly acceptedIds: ReadonlySet<string> };
  presence: { unsubscribed(): Iterable<[id: string, address: string]> };
}

/** The publish port in the health checks, the metrics and `brine-master status`. */
export function reportPublishHealth(parts: Parts): void {
  const { config, log, publisher, keys, presence, addStatus } = parts;

  // Even where no job waits for it, a minion needs its time to subscribe.
  const graceMs = Math.min(ABSENCE.mostMs, config.brine.publish.hold_seconds * 1000 * ABSENCE.holds || Infinity);
  const reports = new SubscriberReports({
    roster: publisher.roster,
    log,
    graceMs,
    isAccepted: (id) => keys.acceptedIds.has(id),
    unsubscribed: () => (publisher.holding ? [] : presence.unsubscribed()),
  });
  const pauseMs = Math.max(ABSENCE.leastPauseMs, graceMs / ABSENCE.reviews);
  repeat(parts, { what: "review the subscribers", pauseMs, run: () => reports.review() });
  addChecks(parts, reports);
  addMetrics(parts, reports);

  let restarts = 0;
  let lastFault: string | undefined;
  publisher.on("fault", (fault) => {
    restarts += 1;
    lastFault = `${new Date().toISOString()}: the publish daemon ${fault.message}`;
  });
  addStatus("publish", () => ({
    daemonPid: publisher.daemon?.pid,
    subscribers: publisher.subscriberCount,
    holding: publisher.holding,
    waiting: publisher.queueLength,
    restarts,
    lastFault,
    dropped: publisher.roster.droppedTotal,
    ...reports.named,
  }));
}

function addChecks({ checks, config, publisher }: Parts, reports: SubscriberReports): void {
  checks.add({
    name: "publish_port",
    affects: "readiness",
    read() {
      const { unreadyReason, subscriberCount } = publisher;
      const detail = unreadyReason ?? `accepts and delivers; ${subscriberCount} subscribers`;
      return { ok: unreadyReason === undefined, detail };
    },
  });
  checks.add({
    name: "publish_recovery",
    affects: "liveness",
    read() {
      const { failingForMs } = publisher;
      return {
        ok: failingForMs <= config.brine.publish.recovery_seconds * 1000,
        detail:
          failingForMs > 0 ? `not recovered after ${Math.ceil(failingForMs / 1000)} s` : "nothing to recover from",
      };
    },
  });
  checks.add({
    name: "subscribers",
    affects: "nothing",
    read() {
      const [slow, absent] = [publisher.roster.slow.length, reports.unsubscribed.length];
      return { ok: slow + absent === 0, detail: `${slow} slow; ${absent} minions that call in but are not subscribed` };
    },
  });
}

function addMetrics({ metrics, publisher }: Parts, reports: SubscriberReports): void {
  const gauge = metrics.sampleGauge.bind(metrics);
  gauge("brine_subscribers", "Subscribers on the publish port.", () => publisher.subscriberCount);
  gauge("brine_subscribers_slow", "Subscribers that are not keeping up.", () => publisher.roster.slow.length);
  gauge("brine_subscribers_missing", "Minions that call in but are not subscribed.", () => reports.unsubscribed.length);
  gauge("brine_publish_holding", "1 while jobs wait for a working daemon.", () => Number(publisher.holding));
  gauge("brine_publish_queue_length", "Publications that wait to be sent.", () => publisher.queueLength);
  const daemonBytes = () => publisher.daemon?.rssBytes ?? 0;
  gauge("brine_publish_daemon_memory_bytes", "Resident memory of the publish daemon.", daemonBytes);
  metrics.sampleCounter(
    "brine_publish_drops_total",
    "Publications that still waited for a subscriber when it was closed, once for each.",
    () => publisher.roster.droppedTotal,
  );
  const strays = "Peers of the publish port that were turned away before they subscribed.";
  metrics.sampleCounter("brine_publish_strays_total", strays, () => publisher.roster.straysTotal);

  const closes = metrics.counter("brine_subscriber_closes_total", "Subscribers that were closed, and why.", ["reason"]);
  const restarts = metrics.counter("brine_watchdog_restarts_total", "Publish daemons replaced.", ["reason"]);
  const outcomes = metrics.counter("brine_publications_total", "Publications, sent or why not.", ["outcome"]);
  const latency = metrics.histogram("brine_publish_seconds", "From accepting a publication to seeing it leave.");
  // A series that first appears at 1 shows no increase, and would raise no alert.
  for (const reason of CLOSE_REASONS) closes.labels(reason).inc(0);
  for (const kind of FAULT_KINDS) restarts.labels(kind).inc(0);
  for (const outcome of ["sent", ...UNDELIVERED_REASONS]) outcomes.labels(outcome).inc(0);
  publisher.on("departed", (departures) => {
    for (const { reason } of departures) closes.labels(reason).inc();
  });
  publisher.on("fault", ({ kind }) => restarts.labels(kind).inc());
  publisher.on("delivery", (delivery, waitedMs) => {
    outcomes.labels(delivery.sent ? "sent" : delivery.reason).inc();
    if (delivery.sent) latency.observe(waitedMs / 1000);
  });
}
