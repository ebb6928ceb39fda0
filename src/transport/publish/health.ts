import type { Runtime } from "../../observability/runtime.js";
import { FAULT_KINDS } from "./fault.js";
import type { Publisher } from "./publisher.js";
import { UNDELIVERED_REASONS } from "./queue.js";
import { SubscriberReports } from "./subscriber-reports.js";

interface Parts extends Omit<Runtime, "refusals" | "onStop"> {
  publisher: Publisher;
  presence: { idsAt(address: string): string[]; addresses(): Set<string> };
  role: { readonly minionsMaySubscribeElsewhere: boolean };
}

/** The publish port in the health checks, the metrics and `brine-master status`. */
export function reportPublishHealth(parts: Parts): void {
  const { config, log, publisher, presence, role, addStatus } = parts;

  const reports = new SubscriberReports({
    roster: publisher.roster,
    log,
    holdMs: config.brine.publish.hold_seconds * 1000,
    idsAt: (address) => presence.idsAt(address),
    expectedAddresses: () => (role.minionsMaySubscribeElsewhere || publisher.holding ? [] : presence.addresses()),
  });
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
    slow: reports.named(reports.slow),
    notReceiving: reports.named(reports.unsubscribed),
  }));
}

function addChecks({ checks, config, publisher }: Parts, reports: SubscriberReports): void {
  checks.add({
    name: "publish_port",
    affects: "readiness",
    read() {
      const { unreadyReason, holdReason } = publisher;
      // Ready while holding, or a load balancer would keep away the very minions that are awaited.
      const state = holdReason ? `holding jobs: ${holdReason}` : `${publisher.subscriberCount} subscribers`;
      return { ok: unreadyReason === undefined, detail: unreadyReason ?? `accepts and delivers; ${state}` };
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
      const [slow, absent] = [reports.slow.length, reports.unsubscribed.length];
      return { ok: slow + absent === 0, detail: `${slow} slow; ${absent} addresses with minions but no subscriber` };
    },
  });
}

function addMetrics({ metrics, publisher }: Parts, reports: SubscriberReports): void {
  const gauge = metrics.sampleGauge.bind(metrics);
  gauge("brine_subscribers", "Subscribers on the publish port.", () => publisher.subscriberCount);
  gauge("brine_subscribers_slow", "Subscribers that are not keeping up.", () => reports.slow.length);
  gauge("brine_subscribers_missing", "Addresses with minions but no subscriber.", () => reports.unsubscribed.length);
  gauge("brine_publish_holding", "1 while jobs wait for a daemon or its subscribers.", () => Number(publisher.holding));
  gauge("brine_publish_queue_length", "Publications that wait to be sent.", () => publisher.queueLength);
  const daemonBytes = () => publisher.daemon?.rssBytes ?? 0;
  gauge("brine_publish_daemon_memory_bytes", "Resident memory of the publish daemon.", daemonBytes);
  metrics.sampleCounter(
    "brine_publish_drops_total",
    "Publications lost to slow subscribers, once for each; an estimate.",
    () => publisher.roster.droppedTotal,
  );

  const restarts = metrics.counter("brine_watchdog_restarts_total", "Publish daemons replaced.", ["reason"]);
  const outcomes = metrics.counter("brine_publications_total", "Publications, sent or why not.", ["outcome"]);
  const latency = metrics.histogram("brine_publish_seconds", "From accepting a publication to seeing it leave.");
  // A series that first appears at 1 shows no increase, and would raise no alert.
  for (const kind of FAULT_KINDS) restarts.labels(kind).inc(0);
  for (const outcome of ["sent", ...UNDELIVERED_REASONS]) outcomes.labels(outcome).inc(0);
  publisher.on("fault", ({ kind }) => restarts.labels(kind).inc());
  publisher.on("delivery", (delivery, waitedMs) => {
    outcomes.labels(delivery.sent ? "sent" : delivery.reason).inc();
    if (delivery.sent) latency.observe(waitedMs / 1000);
  });
}
