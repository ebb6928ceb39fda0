import type { Secrets } from "../auth/secrets.js";
import type { Peer } from "../transport/request/connection.js";

/** A job that has been authorised and recorded. */
export interface OutgoingJob {
  readonly jid: string;
  /** The msgpack map that minions get, apart from its serial. */
  readonly load: Buffer;
  /** Under `zmq_filtering`, the only minions that need it. */
  readonly onlyFor: readonly string[] | undefined;
}

/** A job as the job cache keeps it. */
export interface JobRecord {
  readonly jid: string;
  readonly record: Buffer;
  readonly minions: string[];
  readonly noCache: boolean;
}

export interface Undelivered {
  readonly reason: string;
  readonly detail: string;
}

/** All that differs between a lone master and a member of a cluster. */
export interface Role {
  readonly secrets: Secrets;
  /** How many subscribers this master's own publish port waits for after the start. */
  readonly awaitedAtStart: number;
  /** How many subscribers the next start should wait for. */
  readonly expectedSubscribers: number;
  /** Why a job that is accepted now would wait, if it would. */
  readonly holdReason: string | undefined;
  /** Why this master may not start jobs or runners just now, if it may not. */
  readonly objection: string | undefined;

  /** Called once the command tables are filled. */
  start(): Promise<void>;
  newJid(): string;
  /** Resolves when the job has left. One that does not is also reported by the event `salt/job/<jid>/undelivered`. */
  send(job: OutgoingJob, record: JobRecord): Promise<Undelivered | undefined>;
  /** `event` is the return's event before trimming. */
  shareReturn(jid: string, id: string, event: Buffer): void;
  /** `undefined` if a minion's request can be judged now. Otherwise it resolves when it can, or the peer has gone. */
  awaitStep(peer: Peer): Promise<void> | undefined;
  /** Resolves when what the key folders say of these ids holds on every master that is ready. */
  keysInForce(ids: string[]): Promise<void>;
  /** Calls `failReadiness` when it is time to. Rejects if draining would be unwise and is not forced. */
  drain(force: boolean, failReadiness: () => void): Promise<void>;
  resume(): void;
  /** The first step of a stop, while the ports still serve. */
  leave(): Promise<void>;
  /** The last step of a stop. */
  close(): Promise<void>;
}
