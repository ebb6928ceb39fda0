import { EventEmitter } from "node:events";
import type { NewJob } from "../../jobs/delivery/changes.js";
import type { Applied, DeliveryLog } from "../../jobs/delivery/log.js";
import { DeliveryRecord } from "../../jobs/delivery/record.js";
import type { JobRecord, OutgoingJob, Undelivered } from "../../jobs/publication.js";
import type { PublishPort, Subscriber } from "../../transport/publish/port.js";

interface Parts {
  publisher: Pick<PublishPort, "admit">;
  send(job: OutgoingJob, record: JobRecord): Promise<Undelivered | undefined>;
}

/** A member broadcasts jobs and catches nobody up, since another member may have written them. */
export class BroadcastLog extends EventEmitter<{ applied: Applied }> implements DeliveryLog {
  /** Other members' subscribers are not known, so any minion may be one. */
  readonly record = new DeliveryRecord([{ links: [["cluster/0", null]], expected: [] }]);
  readonly owner = "cluster";
  readonly fault = undefined;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    super();
    this.#parts = parts;
  }

  async send(job: NewJob, record: JobRecord): Promise<Undelivered | undefined> {
    if (job.waits) return { reason: "failed", detail: "a cluster keeps no jobs for absent minions" };
    const onlyFor = job.filtered ? [...job.minions, ...job.resources.map(([, manager]) => manager)] : undefined;
    return this.#parts.send({ jid: job.jid, load: Buffer.from(job.load, "base64"), onlyFor }, record);
  }

  admit(subscribers: readonly Subscriber[]): void {
    this.#parts.publisher.admit({ subscribers });
  }

  async commit(): Promise<boolean> {
    return true;
  }

  open(): void {}
  note(): void {}
  catchUp(): void {}
  probe(): void {}
}
