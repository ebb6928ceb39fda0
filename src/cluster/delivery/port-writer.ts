import pLimit from "p-limit";
import type { Config } from "../../config/config.js";
import type { OutgoingJob } from "../../jobs/publication.js";
import type { Publication, PublishPort, Subscriber } from "../../transport/publish/port.js";
import type { Clock } from "../../util/clock.js";

/** A serial is a place in the journal times this, plus a count. So it rises also for a minion that changes members. */
const SERIALS_PER_ENTRY = 2 ** 20;
const MAX_SUBMITTED = 32;
/** `hold_seconds` may leave no time for latecomers, which is no reason to keep a job from the others. */
const LEAST_BROADCAST_MS = 4000;

export interface WriterParts {
  config: Config;
  clock: Clock;
  publisher: Pick<PublishPort, "submit" | "admit">;
  publicationOf(job: OutgoingJob, nextSerial: () => number): Publication;
}

/**
 * Makes this member's share of the writes that the journal has recorded, in its order. A job reaches no connection that
 * the record did not have at that job's place.
 */
export class PortWriter {
  /** How far the journal has been applied. */
  position = 0;
  /** By link name. */
  readonly #recorded = new Map<string, Subscriber>();
  /** Connections that the port has admitted and the record has dropped. A broadcast has to go around them. */
  readonly #strays = new Set<Subscriber>();
  readonly #inOrder = pLimit(1);
  readonly #submitted = new Set<Promise<unknown>>();
  #serial = 0;
  readonly #parts: WriterParts;
  readonly #onFailure: () => void;

  /** `onFailure` says that a write which is on record was not made. */
  constructor(parts: WriterParts, onFailure: () => void) {
    this.#parts = parts;
    this.#onFailure = onFailure;
  }

  add(links: readonly (readonly [name: string, Subscriber])[]): void {
    for (const [name, subscriber] of links) {
      this.#recorded.set(name, subscriber);
      this.#strays.delete(subscriber);
    }
    void this.#inOrder(async () => {
      // The port lets an admission overtake the broadcasts in its queue.
      await Promise.all(this.#submitted);
      const subscribers = links.map(([, each]) => each).filter(({ admittedAfter }) => admittedAfter === undefined);
      if (subscribers.length > 0) this.#parts.publisher.admit({ subscribers });
    });
  }

  has(name: string): boolean {
    return this.#recorded.has(name);
  }

  remove(name: string): void {
    this.#recorded.delete(name);
  }

  removeAll(): void {
    for (const subscriber of this.#recorded.values()) this.#strays.add(subscriber);
    this.#recorded.clear();
  }

  /** For another journal, whose places count from 1 again under another AES key. */
  restartSerials(): void {
    this.position = 0;
    this.#serial = 0;
  }

  /**
   * The wait for the journal and the wait for the port share one `expire_seconds`. After that the minions here count
   * as having missed the job, and the record decides whether they still get it.
   */
  broadcast(job: OutgoingJob, { acceptedAt, deadline }: { acceptedAt: number; deadline: number }): void {
    for (const stray of this.#strays) if (stray.closed) this.#strays.delete(stray);
    const expiresAt = acceptedAt + this.#parts.config.brine.publish.expire_seconds * 1000;
    const times = { deadline: Math.max(deadline, acceptedAt + LEAST_BROADCAST_MS), expiresAt };
    this.#submit(job, times, this.#strays.size > 0 ? [...this.#recorded.values()] : undefined);
  }

  /** Writes to those of `links` that are here. */
  write(job: () => OutgoingJob, deadline: number, links: readonly string[]): void {
    const to = links.flatMap((name) => this.#recorded.get(name) ?? []);
    if (to.length > 0) this.#submit(job(), { deadline, expiresAt: deadline }, to);
  }

  /** Resolves when every write so far has left the port, or failed. */
  async flushed(): Promise<void> {
    await this.#inOrder(() => Promise.all(this.#submitted));
  }

  #submit(
    job: OutgoingJob,
    { deadline, expiresAt }: { deadline: number; expiresAt: number },
    to: Subscriber[] | undefined,
  ): void {
    const { config, clock, publisher, publicationOf } = this.#parts;
    const isInTime = (): boolean => {
      const now = clock.wall();
      if (now >= expiresAt && now < deadline) this.#onFailure();
      return now < Math.min(expiresAt, deadline);
    };
    let wasHandedOver = false;
    // A second hand-over follows the death of the daemon, and with it of every connection that the write was for.
    const beforeWrite = (): boolean => {
      const isFirst = !wasHandedOver;
      wasHandedOver = true;
      return isFirst && isInTime();
    };
    void this.#inOrder(async () => {
      // The journal can bring more at once than the port's queue takes.
      if (this.#submitted.size >= Math.min(MAX_SUBMITTED, config.brine.publish.queue_length))
        await Promise.race(this.#submitted);
      if (!isInTime()) return;
      const publication = { ...publicationOf(job, () => this.#nextSerial()), beforeWrite, ...(to && { to }) };
      const done: Promise<unknown> = publisher.submit(publication).then((delivery) => {
        this.#submitted.delete(done);
        if (!delivery.sent && delivery.reason !== "withdrawn") this.#onFailure();
      });
      this.#submitted.add(done);
    });
  }

  #nextSerial(): number {
    this.#serial = Math.max(this.#serial + 1, this.position * SERIALS_PER_ENTRY);
    return this.#serial;
  }
}
