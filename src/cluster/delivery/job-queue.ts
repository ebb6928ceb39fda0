import type { Config } from "../../config/config.js";
import type { NewJob } from "../../jobs/delivery/changes.js";
import type { Undelivered } from "../../jobs/publication.js";
import { type ThrottledLog, throttled } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import type { Clock } from "../../util/clock.js";
import type { Entry } from "./entries.js";
import type { Fate } from "./proposals.js";

export interface QueueParts extends Pick<Runtime, "log" | "metrics"> {
  config: Config;
  clock: Clock;
  whyWaiting(): string;
}

type Propose = (entry: Entry, timeoutMs: number) => Promise<Fate>;

/** The jobs that this member has accepted and the journal does not have yet, within the limits of `brine.publish`. */
export class JobQueue {
  length = 0;
  isStopping = false;
  #bytes = 0;
  readonly #warn: ThrottledLog;
  readonly #parts: QueueParts;
  readonly #propose: Propose;

  constructor(parts: QueueParts, propose: Propose) {
    this.#parts = parts;
    this.#propose = propose;
    this.#warn = throttled(parts.log, "error");
  }

  /** Resolves when the journal has the job, or with why it does not. */
  async send(job: NewJob): Promise<Undelivered | undefined> {
    const { config, clock, whyWaiting } = this.#parts;
    const { queue_length, backlog_bytes, expire_seconds } = config.brine.publish;
    const bytes = Buffer.byteLength(job.load, "base64");
    const isTooLarge = this.length > 0 && this.#bytes + bytes > backlog_bytes;
    if (isTooLarge || this.length >= queue_length) {
      const limit = `brine.publish.${isTooLarge ? "backlog_bytes" : "queue_length"}`;
      return this.#fail(job, "queue-full", `${this.length} publications already wait (${limit}): ${whyWaiting()}`);
    }
    const timeoutMs = Math.min(expire_seconds * 1000, job.deadline - clock.wall());
    const entries: Entry[] = [{ type: "job", job }];
    if (!job.waits) entries.push({ type: "broadcast", ref: job.ref });
    this.length += 1;
    this.#bytes += bytes;
    const fates = await Promise.all(entries.map((entry) => this.#propose(entry, timeoutMs)));
    this.length -= 1;
    this.#bytes -= bytes;
    if (fates.every((fate) => fate === "applied")) return undefined;
    if (!fates.includes("dropped")) {
      return this.#fail(job, "uncertain", "NATS did not confirm it, and minions may have it");
    }
    if (this.isStopping) return this.#fail(job, "stopping", "the master stopped before it could send it");
    return this.#fail(job, "expired", `waited ${Math.round(timeoutMs / 1000)} s: ${whyWaiting()}`);
  }

  #fail({ jid }: NewJob, reason: string, detail: string): Undelivered {
    const { metrics } = this.#parts;
    this.#warn(reason, { publication: jid, reason, detail }, "a publication was not delivered");
    metrics.counter("brine_publications_total", "Publications, sent or why not.", ["outcome"]).labels(reason).inc();
    return { reason, detail };
  }
}
