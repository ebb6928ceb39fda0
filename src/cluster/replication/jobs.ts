import type { OutgoingJob, PublicationParts, Undelivered } from "../../jobs/publication.js";
import { publicationOf, reportUndelivered } from "../../jobs/publication.js";
import { throttled } from "../../observability/log.js";
import { PublicationQueue, type Waiting } from "../../transport/publish/queue.js";
import type { ClusterSecrets } from "./secrets.js";

/** A job's serial is its beat's place in the journal times this, plus its place in the beat. */
const JOBS_PER_BEAT = 64;
const BYTES_PER_BEAT = 384 * 1024;

type Queued = { job: OutgoingJob; sizeBytes: number };
type Parts = PublicationParts & { secrets: ClusterSecrets; name: string };

/** Jobs on their way from this member into the journal, and from the journal to this member's publish port. */
export class ClusterJobs {
  readonly #queue: PublicationQueue<Queued>;
  #inFlight: Waiting<Queued>[] = [];
  readonly #logUndelivered;
  /** Set once a stopping member has released its minions. Other members send the later jobs. */
  portIsClosed = false;
  readonly #parts: Parts;

  constructor(parts: Parts, whyWaiting: () => string) {
    this.#parts = parts;
    const { queue_length, backlog_bytes, expire_seconds } = parts.config.brine.publish;
    const limits = { maxLength: queue_length, maxBytes: backlog_bytes, maxWaitMs: expire_seconds * 1000 };
    this.#queue = new PublicationQueue({ ...limits, whyWaiting });
    this.#logUndelivered = throttled(parts.log, "error");
  }

  get waiting(): number {
    return this.#queue.length + this.#inFlight.length;
  }

  /** Whether the next beat would have jobs to carry. */
  get unwritten(): boolean {
    return this.#queue.length > 0 && this.#inFlight.length === 0;
  }

  async add(job: OutgoingJob): Promise<Undelivered | undefined> {
    const delivery = await this.#queue.add({ job, sizeBytes: job.load.length });
    if (delivery.sent) return undefined;
    this.#report(job, delivery);
    return delivery;
  }

  take(): OutgoingJob[] {
    for (let bytes = 0; this.#inFlight.length < JOBS_PER_BEAT && bytes < BYTES_PER_BEAT && this.#queue.first(); ) {
      const waiting = this.#queue.shift() as Waiting<Queued>;
      this.#inFlight.push(waiting);
      bytes += waiting.publication.sizeBytes;
    }
    return this.#inFlight.map(({ publication }) => publication.job);
  }

  settle(written: boolean): void {
    const taken = this.#inFlight.splice(0);
    if (written) for (const waiting of taken) waiting.resolve({ sent: true });
    else this.#queue.putBack(taken);
  }

  /** Called when a session ends, after which no beat can confirm these jobs. */
  giveUpInFlight(): void {
    const detail = "NATS did not confirm it; it is not sent again, since minions may have it";
    for (const waiting of this.#inFlight.splice(0)) waiting.resolve({ sent: false, reason: "uncertain", detail });
  }

  refuseWaiting(): void {
    this.#queue.refuseAll({ sent: false, reason: "stopping", detail: "the master stopped before it could send it" });
  }

  receive(jobs: OutgoingJob[], seq: number, fresh: boolean): void {
    const parts = this.#parts;
    if (this.portIsClosed) return;
    // Other members may have sent it, so whatever went wrong here, the job's fate is uncertain.
    const missed = (why: string) => ({ reason: "uncertain", detail: `${parts.name} did not send it: ${why}` }) as const;
    for (const [index, job] of jobs.entries()) {
      if (fresh) {
        const publication = publicationOf(parts, job, parts.secrets, () => seq * JOBS_PER_BEAT + index);
        void parts.publisher.submit(publication).then((delivery) => {
          if (!delivery.sent) reportUndelivered(parts.bus, job.jid, missed(delivery.detail));
        });
      } else if (parts.publisher.subscriberCount > 0) {
        this.#report(job, missed("it came from NATS too late"));
        reportUndelivered(parts.bus, job.jid, missed("it came from NATS too late"));
      }
    }
  }

  #report({ jid }: OutgoingJob, { reason, detail }: { reason: string; detail: string }): void {
    const { log, metrics } = this.#parts;
    const facts = { publication: jid, reason, detail };
    if (reason === "queue-full") this.#logUndelivered(reason, facts, "a publication was not delivered");
    else log.error(facts, "a publication was not delivered");
    metrics.counter("brine_publications_total", "Publications, sent or why not.", ["outcome"]).labels(reason).inc();
  }
}
