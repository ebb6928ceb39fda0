import type { CloseReason } from "./daemon-protocol.js";

/** A connection that has subscribed. It is one object for its whole life, and never the watchdog or a probe. */
export interface Subscriber {
  /** Never used again in this process. */
  readonly connection: number;
  /** The name that it gave. Nothing on this port is authenticated, so this is a claim, and may be no minion's id. */
  readonly id: string | undefined;
  readonly address: string;
  readonly port: number;
  readonly topics: readonly string[];
  /** Once it is admitted, it is written every broadcast with a higher sequence. */
  readonly admittedAfter: number | undefined;
  readonly closed: boolean;
  /** What it had not taken when the daemon last looked, in the kernel and in the daemon. */
  readonly backlogBytes: number;
  readonly slow: boolean;
}

export interface Departure {
  subscriber: Subscriber;
  reason: CloseReason;
  /** No byte of a publication with a higher sequence went to this connection. */
  lastWritten: number;
}

export const UNDELIVERED_REASONS = ["expired", "uncertain", "queue-full", "stopping", "failed"] as const;
export type Undelivered = { sent: false; reason: (typeof UNDELIVERED_REASONS)[number] | "withdrawn"; detail: string };

/** Only an "uncertain" publication may have reached a minion without being `sent`. */
export type Delivery = { sent: true } | Undelivered;

export interface Publication {
  /** Names it in the log: a job id, for example. */
  label: string;
  /** Roughly how much memory it takes while it waits. */
  sizeBytes?: number;
  /** Under `zmq_filtering`, the only minions that need it. */
  onlyFor?: readonly string[] | undefined;
  /** Only these connections, admitted or not. It is read after `beforeWrite`. Without it, this is a broadcast. */
  to?: Iterable<Subscriber>;
  /**
   * Numbers, encrypts and signs it. Called at release, in order.
   * Called again only if the first result provably never left, so that it goes out under the key of that time.
   */
  seal(): Promise<Buffer>;
  /** Called after each `seal`, before any byte is written. The sequence rises with each call. `false` withdraws it. */
  beforeWrite?(sequence: number): boolean;
}

/** Lets new subscribers join the broadcasts. */
export interface Admission {
  subscribers: readonly Subscriber[];
  /** What to write to them first, each with its `to`. No broadcast leaves between this call and their admission. */
  missed?(): Iterable<Publication>;
  /** Called with those that are still open, if any is. They get every broadcast with a sequence above `after`. */
  beforeAdmit?(subscribers: readonly Subscriber[], after: number): void;
}

/** The publish port as the rest of the master sees it. Nothing outside this folder knows how it is served. */
export interface PublishPort {
  /** Why the port cannot be called working just now, if it cannot. */
  readonly unreadyReason: string | undefined;
  readonly subscriberCount: number;
  readonly subscribers: Iterable<Subscriber>;
  subscribersNamed(id: string): readonly Subscriber[];
  /** Resolves when the publication has left the port, or never will. */
  submit(publication: Publication): Promise<Delivery>;
  /** From now on, a new subscriber gets no broadcast until `admit`. Otherwise it is admitted at once. */
  requireAdmission(): void;
  admit(admission: Admission): void;
  /** Keeps publications in the queue, under its limits, until this is called with `undefined`. */
  pauseFor(reason: string | undefined): void;
  /** Sends what can be sent at once, then closes every subscriber's connection. */
  dropSubscribers(): Promise<void>;
  on(event: "subscribed", listener: (subscribers: readonly Subscriber[]) => void): unknown;
  on(event: "departed", listener: (departures: readonly Departure[]) => void): unknown;
  /** The port has failed, and every subscriber has to connect again. */
  on(event: "fault", listener: () => void): unknown;
}
