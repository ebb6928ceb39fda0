import type { Admission, Publication, Subscriber } from "./port.js";
import { PublicationQueue } from "./queue.js";

interface OutboxOptions {
  limits: ConstructorParameters<typeof PublicationQueue>[0];
  /** Adds a missed publication to `queue`, and follows it up like any other. */
  enqueue(queue: PublicationQueue, publication: Publication): void;
}

export const isOpen = ({ closed }: Subscriber): boolean => !closed;

/** Decides what goes to the daemon next: a queued publication, one that new subscribers missed, or their admission. */
export class Outbox {
  readonly queue: PublicationQueue;
  /** What the first of the admissions still has to write. */
  readonly #missed: PublicationQueue;
  readonly #admissions: Admission[] = [];
  readonly #enqueue: OutboxOptions["enqueue"];
  #isCatchingUp = false;
  #isQueuesTurn = false;

  constructor({ limits, enqueue }: OutboxOptions) {
    this.queue = new PublicationQueue(limits);
    this.#missed = new PublicationQueue({ ...limits, maxLength: Infinity, maxBytes: Infinity });
    this.#enqueue = enqueue;
  }

  get hasWork(): boolean {
    return !this.queue.pauseReason && this.queue.length + this.#admissions.length > 0;
  }

  add(admission: Admission): void {
    this.#admissions.push(admission);
  }

  /** Calls `admit` for each admission that is due, and gives the queue whose first publication goes next. */
  next(admit: (admission: Admission) => void): PublicationQueue {
    for (let [admission] = this.#admissions; admission; [admission] = this.#admissions) {
      // Subscribers that keep coming back for missed jobs must not hold up the jobs of those that stayed.
      if (this.#isQueuesTurn && this.queue.first()) break;
      if (!admission.subscribers.some(isOpen)) this.withdrawMissed();
      else if (!this.#isCatchingUp)
        for (const missed of admission.missed?.() ?? []) this.#enqueue(this.#missed, missed);
      this.#isQueuesTurn = this.#isCatchingUp && !this.#missed.first();
      this.#isCatchingUp = this.#missed.first() !== undefined;
      if (this.#isCatchingUp) return this.#missed;
      this.#admissions.shift();
      admit(admission);
    }
    this.#isQueuesTurn = false;
    return this.queue;
  }

  withdrawMissed(): void {
    this.#missed.refuseAll({ sent: false, reason: "withdrawn", detail: "its subscribers have gone" });
  }
}
