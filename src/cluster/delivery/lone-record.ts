import { Journal } from "../../jobs/delivery/journal.js";
import { DeliveryRecord } from "../../jobs/delivery/record.js";
import { attempting } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";

/**
 * Ends the delivery record that a member kept as a lone master. Were it to run alone again, that record would have
 * missed every job and sign-in since, and could send a job twice.
 */
export function dropLoneRecord({ config, log }: Pick<Runtime, "config" | "log">): void {
  const journal = new Journal(config.salt, "");
  const attempt = attempting(log, `cannot end the delivery record ${journal.path}`);
  attempt(() => {
    const { snapshot, changes = [] } = journal.read() ?? {};
    const record = new DeliveryRecord(snapshot);
    for (const change of changes) record.apply(change);
    const jids = [...record.jobs.values()].filter(({ waits }) => waits).map(({ jid }) => jid);
    if (jids.length > 0) log.warn({ jids }, "jobs that waited before this master joined the cluster will not be sent");
  });
  attempt(() => journal.remove());
}
