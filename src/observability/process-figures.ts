import { connectionLimit, descriptorLimit, openDescriptors } from "../os/descriptors.js";
import type { CheckResult } from "./checks.js";
import type { Runtime } from "./runtime.js";

const TICK_MS = 250;
const TICKS_PER_DESCRIPTOR_COUNT = 8;
const DESCRIPTOR_WARNING_SHARE = 0.9;

const RAISE_DESCRIPTOR_LIMIT = 'raise LimitNOFILE in the unit, or "ulimit -Hn" before the start';

/** Watches this process's descriptors and event loop. The `process_` names are Prometheus's standard ones. */
export function watchProcess({ metrics, checks, log }: Pick<Runtime, "metrics" | "checks" | "log">): void {
  const limit = descriptorLimit();
  metrics.sampleCounter("process_cpu_seconds_total", "CPU time of the main process.", () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  });
  metrics.sampleGauge("process_resident_memory_bytes", "Resident memory of the main process.", process.memoryUsage.rss);
  metrics
    .gauge("process_start_time_seconds", "When the master started.")
    .set(Math.round(performance.timeOrigin / 1000));
  metrics.sampleGauge("process_open_fds", "Open descriptors of the main process.", openDescriptors);
  metrics.gauge("process_max_fds", "The limit on open descriptors.").set(limit);
  metrics.sampleGauge("nodejs_heap_size_used_bytes", "JavaScript heap in use.", () => process.memoryUsage().heapUsed);
  const delay = metrics.histogram("brine_event_loop_delay_seconds", `How late a ${TICK_MS} ms timer fires.`);

  let descriptors = judgeDescriptors(limit);
  checks.add({ name: "descriptors", affects: "nothing", read: () => descriptors });

  let ticks = 0;
  let lastTickAt = performance.now();
  let warned = false;
  setInterval(() => {
    const now = performance.now();
    delay.observe(Math.max(0, now - lastTickAt - TICK_MS) / 1000);
    lastTickAt = now;
    if (++ticks % TICKS_PER_DESCRIPTOR_COUNT !== 0) return;
    descriptors = judgeDescriptors(limit);
    if (!descriptors.ok && !warned) log.warn(descriptors.detail);
    warned = !descriptors.ok;
  }, TICK_MS).unref();
}

function judgeDescriptors(limit: number): CheckResult {
  const open = openDescriptors();
  if (Number.isNaN(open) || limit === Infinity) return { ok: true, detail: "this system does not report them" };
  const detail = `${open} open files, of a limit of ${limit}`;
  if (open < connectionLimit(limit) * DESCRIPTOR_WARNING_SHARE) return { ok: true, detail };
  return { ok: false, detail: `${detail}; ${RAISE_DESCRIPTOR_LIMIT}` };
}

/** Each minion holds one connection to the request port, and a second one while it returns a job. */
export function judgeLimitForFleet(acceptedKeys: number, limit = descriptorLimit()): CheckResult & { fatal: boolean } {
  const room = connectionLimit(limit);
  const facts = `the limit of ${limit} open files leaves room for ${room} connections, and ${acceptedKeys} keys are accepted`;
  const ok = acceptedKeys * 2 <= room;
  const detail = ok ? facts : `${facts}; a busy minion needs two, so ${RAISE_DESCRIPTOR_LIMIT}`;
  return { ok, detail, fatal: acceptedKeys > room };
}
