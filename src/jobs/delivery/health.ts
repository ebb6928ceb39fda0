import type { Runtime } from "../../observability/runtime.js";
import { sizeOf } from "./limits.js";
import type { DeliveryLog } from "./log.js";

interface Parts extends Runtime {
  role: { delivery: DeliveryLog };
}

export function reportDeliveryHealth({ role, checks, metrics, addStatus }: Parts): void {
  const jobs = (waits: boolean) => [...role.delivery.record.jobs.values()].filter((job) => job.waits === waits);
  const waitingBytes = () => jobs(true).reduce((sum, job) => sum + sizeOf(job), 0);
  metrics.sampleGauge("brine_open_jobs", "Jobs with a silent target, before their deadline.", () => jobs(false).length);
  metrics.sampleGauge("brine_waiting_jobs", "Jobs of --deliver-within that are open.", () => jobs(true).length);
  metrics.sampleGauge("brine_waiting_job_bytes", "What those jobs count against waiting_bytes.", waitingBytes);
  addStatus("delivery", () => ({
    open_jobs: jobs(false).length,
    waiting_jobs: jobs(true).length,
    waiting_bytes: waitingBytes(),
  }));
  const read = () => {
    const { fault } = role.delivery;
    return { ok: !fault, detail: fault ? `jobs run, but none outlives a restart or can wait: ${fault}` : "kept" };
  };
  checks.add({ name: "delivery_record", affects: "nothing", read });
}
