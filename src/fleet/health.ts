import type { Master } from "../master/context.js";
import { judgeLimitForFleet, watchProcess } from "../observability/process-figures.js";
import { descriptorLimit } from "../os/descriptors.js";
import { RequestProbe } from "../requests/probe.js";
import { BrineError } from "../util/errors.js";

/** Called once both ports are bound, since it starts to probe one of them. */
export function installHealth(master: Master): void {
  const { config, log, checks, metrics, control } = master;
  watchProcess(metrics, checks, log);
  countMinions(master);

  const probe = new RequestProbe(config, log);
  checks.add({ name: "request_port", affects: "readiness", read: () => probe.read() });
  master.onStop(() => probe.stop());
  void probe.run();
  exportChecks(master);

  control.handle("drain", async ({ force }) => {
    await master.drain({ force: force === true });
    log.warn('draining: readiness fails until "brine-master resume"');
    return { phase: master.phase };
  });
  control.handle("resume", () => {
    master.resume();
    if (master.phase !== "ready") {
      throw new BrineError("MASTER_STOPPING", "the master is stopping, and cannot resume", {
        remedy: "Start it again once it has stopped.",
      });
    }
    log.warn("resumed");
    return { phase: master.phase };
  });
}

/** Lets an alert rule see what a probe sees. Every check has been added by now. */
function exportChecks({ checks, metrics }: Master): void {
  metrics.gauge("brine_ready", "1 while /readyz gives 200.").collect(() => Number(checks.readiness().ok));
  const passing = metrics.gauge("brine_check_ok", "1 while a health check passes.", ["check", "affects"]);
  for (const { name, affects } of checks.readiness().checks) {
    passing.labels(name, affects).collect(() => Number(checks.passes(name)));
  }
}

function countMinions({ keys, presence, metrics, checks, control, log }: Master): void {
  const counts = () => ({
    accepted: keys.acceptedIds.size,
    pending: keys.pendingIds.size,
    connected: presence.connectedCount,
  });
  control.addStatus("minions", counts);
  metrics.gauge("brine_minions_accepted", "Accepted keys.").collect(() => keys.acceptedIds.size);
  metrics.gauge("brine_minions_pending", "Keys that wait to be accepted.").collect(() => keys.pendingIds.size);
  metrics
    .gauge("brine_minions_connected", "Minions with an authenticated connection to the request port.")
    .collect(() => presence.connectedCount);

  const limit = descriptorLimit();
  const read = () => judgeLimitForFleet(keys.acceptedIds.size, limit);
  checks.add({ name: "fleet_size", affects: "nothing", read });
  if (!read().ok) log.warn(read().detail);
}
