import { createHash } from "node:crypto";
import type { Subscriber } from "../../transport/publish/port.js";
import { Crypticle } from "../../wire/crypticle.js";
import type { JobRecord, OutgoingJob, Undelivered } from "../publication.js";
import type { Change, Link, NewJob } from "./changes.js";
import type { Job } from "./model.js";
import type { DeliveryRecord, Outcome } from "./record.js";

/** `own` is false for a change that another master made, or this one before it stopped. */
export type Applied = [change: Change, outcome: Outcome, own: boolean];

export interface LogEvents {
  applied: Applied;
  /** The record was read anew, as a member does each time that it joins its cluster. */
  opened: [];
}

/** Puts the changes of the delivery record in one order, keeps them, and makes the writes that they allow. */
export interface DeliveryLog {
  readonly record: DeliveryRecord;
  /** Begins the names of this master's links. */
  readonly owner: string;
  /** Why changes are not being kept, if they are not. It names no minion. */
  readonly fault: string | undefined;
  /** A return may come before the record has its job. */
  readonly lags: boolean;
  /** This master makes no late write for which this is true. Set before `open`. */
  withholds: (job: Job, id: string) => boolean;
  on(event: "applied", listener: (...applied: Applied) => void): unknown;
  on(event: "opened", listener: () => void): unknown;
  /** Takes up what was open before this start. Called once, when the listener is in place. */
  open(): void;
  /** Resolves when the change is applied, or with false if it was not, since it could not be kept. */
  commit(change: Change, options?: { flush: boolean }): Promise<boolean>;
  /** Resolves with whether the record has every change that any master has made so far. A lone master need not wait. */
  sync(): Promise<boolean> | undefined;
  /** Resolves with false if another master has just retried one of these, or that cannot be ruled out. */
  claimRetry(tries: [id: string, jid: string][]): Promise<boolean> | undefined;
  /** Gives a line of a job's stored outcome to the other masters. */
  shareOutcome(jid: string, line: string): void;
  /** For a change that may be lost or late, since it only ever prevents a write. */
  note(change: Extract<Change, { type: "return" | "running" }>): void;
  /** Records a job, and broadcasts it unless it waits. Resolves when it has left or is kept, or with why it is neither. */
  send(job: NewJob, record: JobRecord): Promise<Undelivered | undefined>;
  /** Records new subscribers, writes them what they are owed, and then lets broadcasts reach them. */
  admit(subscribers: readonly Subscriber[], describe: (subscriber: Subscriber) => Link): void;
  /** Writes what is owed to minions that are subscribed here. */
  catchUp(ids: readonly string[]): void;
  /** Writes a ping to the recorded links of these minions. */
  probe(ping: OutgoingJob, ids: readonly string[]): void;
}

export function linkName({ owner }: Pick<DeliveryLog, "owner">, { connection }: Subscriber): string {
  return `${owner}/${connection}`;
}

/** `ids` are the minions that it is written to. By default, its targets. */
export function outgoing({ jid, load, filtered, recipients }: Job, ids?: readonly string[]): OutgoingJob {
  const targets = () => [...recipients].filter(([, each]) => each.isSilent || each.resources).map(([id]) => id);
  return { jid, load: Buffer.from(load, "base64"), onlyFor: filtered ? (ids ?? targets()) : undefined };
}

const keyFingerprints = new WeakMap<Crypticle, string>();

/** Tells secrets apart without revealing them. */
export function fingerprint(secret: Crypticle | Buffer | string): string {
  if (!(secret instanceof Crypticle)) return createHash("sha256").update(secret).digest("base64url").slice(0, 16);
  const known = keyFingerprints.get(secret) ?? fingerprint(`fingerprint of ${secret.keyString}`);
  keyFingerprints.set(secret, known);
  return known;
}

/** Enough of a key's digest to tell it from the one that replaces it. */
export function shortDigest(keyDigest: string): string {
  return keyDigest.slice(0, 22);
}
