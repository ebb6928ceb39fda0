import type { Permissions } from "../acl/permissions.js";
import type { PublisherAcl } from "../acl/publisher.js";
import type { AccessKeys, UserKeys } from "../auth/access-keys.js";
import type { Algorithms } from "../auth/algorithms.js";
import type { DecryptionFailures } from "../auth/decryption-failures.js";
import type { KnownMinions } from "../auth/known-minions.js";
import type { Secrets } from "../auth/secrets.js";
import type { Config } from "../config/config.js";
import type { Control } from "../control/server.js";
import type { EventBus } from "../events/bus.js";
import type { Presence } from "../fleet/presence.js";
import type { JobCache } from "../jobs/cache.js";
import type { Returns } from "../jobs/returns.js";
import type { MasterKey } from "../keys/master-key.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import type { Checks } from "../observability/checks.js";
import type { Logger } from "../observability/log.js";
import type { Metrics } from "../observability/metrics.js";
import type { Refusals } from "../observability/refusals.js";
import type { Dict, Value } from "../python-compat/value.js";
import type { Targets } from "../targeting/targets.js";
import type { Publisher } from "../transport/publish/publisher.js";
import type { Peer } from "../transport/request/connection.js";
import type { RequestListener } from "../transport/request/listener.js";
import type { Duty } from "../util/leadership.js";
import type { Packable } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import type { SaltDialect } from "../workers/dialect.js";
import type { SaltInstall } from "../workers/find-salt.js";
import type { Role } from "./role.js";

export type Phase = "starting" | "ready" | "draining" | "stopped";

export interface ClearRequest {
  readonly load: Fields;
  readonly version: number;
  readonly peer: Peer;
}

export interface MinionRequest {
  readonly load: Fields;
  readonly peer: Peer;
  /**
   * An accepted minion, already checked, and the same as `load.id`; `nonce` and `tok` are gone from the load.
   * It is empty only for the file server's calls and `_master_opts` under protocol 2, which carry no id.
   */
  readonly id: string;
  /** Goes through a list that may be long, and lets other minions in between. */
  each<Item>(items: readonly Item[], visit: (item: Item) => void): null | Promise<null>;
}

/** One msgpack value in pieces, which are encrypted and sent without being joined. */
export class PackedParts {
  constructor(readonly parts: readonly Buffer[]) {}
}

export type MinionReply = Packable | PackedParts;

/** The dispatcher encrypts the reply, and for `_pillar` also signs it. A handler that throws is answered with `""`. */
export type MinionCommand = (request: MinionRequest) => MinionReply | Promise<MinionReply>;
export type ClearCommand = (request: ClearRequest) => Packable | Promise<Packable>;

/** Work that goes to the installed Salt. Loads and results are msgpack. */
export interface Handover {
  /** Never rejects: a failure is a pillar with `_errors`. */
  pillar?(id: string, load: Buffer): Promise<Buffer>;
  files?(cmd: string, load: Buffer): Promise<Buffer>;
  tops?(id: string, load: Buffer): Promise<Buffer>;
  /** `undefined` if the token or password is wrong. */
  eauth?(kwargs: Dict): Promise<{ user: string; permissions: Value[] } | undefined>;
  /** An external job cache, written beside the local one. Neither call rejects. */
  jobCache?: {
    saveLoad(jid: string, load: Buffer, minions: string[]): Promise<void>;
    saveReturn(sender: string, load: Buffer): void;
  };
}

/** What `startMaster` is given. */
export interface Surroundings {
  readonly config: Config;
  readonly log: Logger;
  readonly checks: Checks;
  readonly metrics: Metrics;
  readonly control: Control;
  readonly userKeys: UserKeys;
}

/** The parts of a running master. Each feature adds its commands, checks and metrics to it. */
export interface Master extends Omit<Surroundings, "userKeys"> {
  readonly phase: Phase;
  /** Milliseconds since the epoch. */
  readonly startedAt: number;
  readonly salt: SaltInstall | undefined;
  readonly dialect: SaltDialect;
  readonly refusals: Refusals;

  readonly masterKey: MasterKey;
  readonly algorithms: Algorithms;
  readonly decryptionFailures: DecryptionFailures;
  readonly keys: MinionKeys;
  readonly known: KnownMinions;
  readonly secrets: Secrets;
  readonly accessKeys: AccessKeys;
  readonly presence: Presence;

  readonly bus: EventBus;
  readonly jobCache: JobCache;
  readonly returns: Returns;
  readonly data: MinionDataCache;
  readonly targets: Targets;
  readonly permissions: Permissions;
  readonly publisherAcl: PublisherAcl;

  readonly listener: RequestListener;
  readonly publisher: Publisher;
  readonly role: Role;
  readonly duty: Duty;
  readonly handover: Handover;

  readonly minionCommands: Map<string, MinionCommand>;
  readonly clearCommands: Map<string, ClearCommand>;

  /** Runs first in a stop, while both ports still serve. It must not reject. */
  beforeStop(prepare: () => Promise<void>): void;
  /** Runs after the last request has been answered and before the event bus closes, latest first. */
  onStop(stop: () => unknown): void;
  /** Fails readiness and goes on serving, until `resume`. */
  drain(options?: { force?: boolean }): Promise<void>;
  resume(): void;
  stop(): Promise<void>;
}
