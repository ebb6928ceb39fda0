import type { Delivery, Publication, Undelivered } from "./port.js";

export type { Delivery, Publication };

export interface Waiting<P = Publication> {
  publication: P;
  expiresAt: number;
  outcome: Promise<Delivery>;
  resolve(delivery: Delivery): void;
}

interface QueueOptions {
  maxLength: number;
  maxBytes: number;
  maxWaitMs: number;
  whyWaiting(): string;
}

/** Publications that no daemon has been given yet, oldest first. */
export class PublicationQueue<P extends Pick<Publication, "sizeBytes"> = Publication> {
  /** While this is set, nothing may be sealed. */
  pauseReason: string | undefined;
  readonly #options: QueueOptions;
  readonly #waiting: Waiting<P>[] = [];
  #bytes = 0;
  #expiry: NodeJS.Timeout | undefined;

  constructor(options: QueueOptions) {
    this.#options = options;
  }

  get length(): number {
    return this.#waiting.length;
  }

  /** The oldest that may still be sent. */
  first(): Waiting<P> | undefined {
    const { maxWaitMs, whyWaiting } = this.#options;
    while (this.#waiting[0] && this.#waiting[0].expiresAt <= performance.now()) {
      this.shift()?.resolve({
        sent: false,
        reason: "expired",
        detail: `waited ${maxWaitMs / 1000} s: ${whyWaiting()}`,
      });
    }
    return this.#waiting[0];
  }

  add(publication: P): Promise<Delivery> {
    const { maxLength, maxBytes, maxWaitMs, whyWaiting } = this.#options;
    const tooLarge = this.length > 0 && this.#bytes + (publication.sizeBytes ?? 0) > maxBytes;
    if (tooLarge || this.length >= maxLength) {
      const limit = tooLarge ? "backlog_bytes" : "queue_length";
      const detail = `${this.length} publications already wait (brine.publish.${limit}): ${whyWaiting()}`;
      return Promise.resolve({ sent: false, reason: "queue-full", detail });
    }
    let resolve!: Waiting["resolve"];
    const outcome = new Promise<Delivery>((settle) => {
      resolve = settle;
    });
    this.#waiting.push({ publication, expiresAt: performance.now() + maxWaitMs, outcome, resolve });
    this.#bytes += publication.sizeBytes ?? 0;
    this.#expiry ??= this.#armExpiry();
    return outcome;
  }

  shift(): Waiting<P> | undefined {
    const waiting = this.#waiting.shift();
    this.#bytes -= waiting?.publication.sizeBytes ?? 0;
    return waiting;
  }

  /** Returns publications to the front, with the deadlines that they had. */
  putBack(returned: Waiting<P>[]): void {
    this.#waiting.unshift(...returned);
    for (const { publication } of returned) this.#bytes += publication.sizeBytes ?? 0;
    clearTimeout(this.#expiry);
    this.#expiry = this.#armExpiry();
  }

  refuseAll(delivery: Undelivered): void {
    clearTimeout(this.#expiry);
    this.#expiry = undefined;
    while (this.length > 0) this.shift()?.resolve(delivery);
  }

  #armExpiry(): NodeJS.Timeout | undefined {
    const first = this.first();
    if (!first) return undefined;
    const waitMs = Math.max(1, first.expiresAt - performance.now());
    return setTimeout(() => {
      this.#expiry = this.#armExpiry();
    }, waitMs);
  }
}
