import type { Delivery, Publication } from "./queue.js";
import type { Subscriber } from "./roster.js";

/** The publish port as the rest of the master sees it. Nothing outside this folder knows how it is served. */
export interface PublishPort {
  /** Why the port cannot be called working just now, if it cannot. Holding jobs is no such reason. */
  readonly unreadyReason: string | undefined;
  /** Why publications wait, if they do. */
  readonly holdReason: string | undefined;
  readonly subscriberCount: number;
  /** How many subscribers the next start should wait for. */
  readonly expectedSubscribers: number;
  /** Resolves when the publication has left the port, or never will. */
  submit(publication: Publication): Promise<Delivery>;
  /** Keeps publications in the queue, under its limits, until this is called with `undefined`. */
  pauseFor(reason: string | undefined): void;
  /** Reads the kernel's socket table for who is connected now. */
  subscribers(): Promise<readonly Subscriber[]>;
  /** Sends what can be sent at once, then closes every subscriber's connection and awaits none of them back. */
  dropSubscribers(): Promise<void>;
  /** The subscribers that are missing have gone elsewhere, so publications need not wait for them. */
  expectNoMore(): void;
  /** The port has failed, and every subscriber has to connect again. */
  on(event: "fault", listener: () => void): unknown;
}
