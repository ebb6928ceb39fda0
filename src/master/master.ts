import { Permissions } from "../acl/permissions.js";
import { PublisherAcl } from "../acl/publisher.js";
import { AccessKeys } from "../auth/access-keys.js";
import { Algorithms } from "../auth/algorithms.js";
import { DecryptionFailures } from "../auth/decryption-failures.js";
import { KnownMinions } from "../auth/known-minions.js";
import type { Secrets } from "../auth/secrets.js";
import type { Config } from "../config/config.js";
import { requireSupportedOptions, reviewOptions } from "../config/review.js";
import type { Control } from "../control/server.js";
import { EventBus } from "../events/bus.js";
import { EventSockets } from "../events/sockets.js";
import { Presence } from "../fleet/presence.js";
import { JobCache } from "../jobs/cache.js";
import { Returns } from "../jobs/returns.js";
import { loadMasterKey, type MasterKey } from "../keys/master-key.js";
import { MinionKeys } from "../keys/minion-keys.js";
import { MinionDataCache } from "../minion-data/cache.js";
import type { Checks } from "../observability/checks.js";
import type { Logger } from "../observability/log.js";
import type { Metrics } from "../observability/metrics.js";
import { Refusals } from "../observability/refusals.js";
import { Dispatcher } from "../requests/dispatch.js";
import { Targets } from "../targeting/targets.js";
import { bareHost, bindOrExplain, endpointsOf } from "../transport/bind/bind.js";
import { Publisher } from "../transport/publish/publisher.js";
import { RequestListener } from "../transport/request/listener.js";
import { Duty } from "../util/leadership.js";
import { type SaltDialect, saltDialect } from "../workers/dialect.js";
import { findSalt, type SaltInstall } from "../workers/find-salt.js";
import { followSalt, untestedRelease } from "../workers/installed-salt.js";
import { requireSalt } from "../workers/needs.js";
import type { ClearCommand, Handover, Master, MinionCommand, Phase, Surroundings } from "./context.js";
import { installFeatures } from "./features.js";
import { Lone } from "./lone.js";
import type { Role } from "./role.js";

const FINISH_REQUESTS_MS = 10_000;
const FLUSH_EVENTS_MS = 2000;

/** Checks the config, reads the keys, binds both ports and serves. If it rejects, nothing is left running. */
export async function startMaster(surroundings: Surroundings): Promise<Master> {
  const { config: written, log, control } = surroundings;
  const review = reviewOptions(written);
  requireSupportedOptions(review);
  for (const warning of review.warnings) log.warn(warning);
  const salt = findSalt(written);
  const config = followSalt(written, salt, { remember: true, warn: (message) => log.warn(message) });
  const untested = untestedRelease(salt);
  if (untested) control.addStatus("salt_untested", () => untested);
  requireSalt(config, salt);
  const OwnRole = config.brine.cluster.nats.length > 0 ? (await import("../cluster/member.js")).Member : Lone;
  const master = new RunningMaster({ ...surroundings, config }, salt, OwnRole);
  try {
    await master.start();
  } catch (error) {
    await master.stop();
    throw error;
  }
  return master;
}

class RunningMaster implements Master {
  phase: Phase = "starting";
  readonly startedAt = Date.now();
  readonly config: Config;
  readonly log: Logger;
  readonly checks: Checks;
  readonly metrics: Metrics;
  readonly control: Control;
  readonly dialect: SaltDialect;
  readonly refusals: Refusals;
  readonly masterKey: MasterKey;
  readonly algorithms: Algorithms;
  readonly decryptionFailures: DecryptionFailures;
  readonly keys: MinionKeys;
  readonly known: KnownMinions;
  readonly secrets: Secrets;
  readonly accessKeys: AccessKeys;
  readonly presence = new Presence();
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
  readonly handover: Handover = {};
  readonly minionCommands = new Map<string, MinionCommand>();
  readonly clearCommands = new Map<string, ClearCommand>();
  private readonly eventSockets: EventSockets;
  private readonly stops: (() => unknown)[] = [];
  private readonly preparations: (() => Promise<void>)[] = [];
  private stopping: Promise<void> | undefined;

  constructor(
    { config, log, checks, metrics, control, userKeys }: Surroundings,
    readonly salt: SaltInstall | undefined,
    OwnRole: new (master: Master) => Role,
  ) {
    this.config = config;
    this.log = log;
    this.checks = checks;
    this.metrics = metrics;
    this.control = control;
    const { cachedir, max_event_size, loop_interval } = config.salt;
    this.dialect = saltDialect(config, salt);
    this.refusals = new Refusals(log, metrics);
    this.bus = new EventBus(max_event_size, salt && salt.major < 3008 ? "" : "+00:00");
    this.eventSockets = new EventSockets({ ...this, framing: this.dialect.eventFraming });
    this.jobCache = new JobCache(this);
    this.returns = new Returns(this);
    this.data = new MinionDataCache({ cachedir, layout: this.dialect.cacheLayout, log });

    this.masterKey = loadMasterKey(config, log);
    this.algorithms = new Algorithms(config, this.dialect, this.masterKey.privateKey);
    for (const warning of this.algorithms.warnings) log.warn(warning);
    this.decryptionFailures = new DecryptionFailures(this);
    this.keys = new MinionKeys(config.salt, log);
    this.keys.start(loop_interval);
    this.known = new KnownMinions(cachedir, log);
    this.targets = new Targets({ config, accepted: () => this.keys.acceptedIds, data: this.data });
    this.permissions = new Permissions(this);
    this.publisherAcl = new PublisherAcl(config, this.permissions);
    this.accessKeys = new AccessKeys(config, userKeys);

    this.duty = new Duty(OwnRole === Lone);
    this.role = new OwnRole(this);
    this.secrets = this.role.secrets;
    this.publisher = new Publisher({
      config,
      log,
      expectedSubscribers: this.role.awaitedAtStart,
      fleetSize: () => this.keys.acceptedIds.size,
    });
    this.listener = new RequestListener(this, new Dispatcher(this));
  }

  async start(): Promise<void> {
    const { config, log } = this;
    if (this.dialect.minimumAuthVersion < 3) {
      log.warn("protocol 2 is allowed, under which any minion can speak for another that has never used protocol 3");
    }
    const { request, publish } = endpointsOf(config);
    // The publish daemon boots while the rest is set up.
    const publishing = bindOrExplain({ ...publish, log }, () => this.publisher.start());
    const serving = (async () => {
      await this.eventSockets.listen();
      await installFeatures(this);
      await this.role.start();
      await bindOrExplain({ ...request, log }, () => this.listener.listen(bareHost(request.host)));
      await this.listener.listenLocally();
    })();
    for (const outcome of await Promise.allSettled([serving, publishing])) {
      if (outcome.status === "rejected") throw outcome.reason;
    }
    this.phase = "ready";
  }

  beforeStop(prepare: () => Promise<void>): void {
    this.preparations.push(prepare);
  }

  onStop(stop: () => unknown): void {
    this.stops.unshift(stop);
  }

  drain({ force = false } = {}): Promise<void> {
    return this.role.drain(force, () => {
      if (this.phase === "ready") this.phase = "draining";
    });
  }

  resume(): void {
    if (this.phase === "draining" && !this.stopping) this.phase = "ready";
    this.role.resume();
  }

  stop(): Promise<void> {
    if (!this.stopping) this.phase = "draining";
    this.stopping ??= this.stopInOrder();
    return this.stopping;
  }

  private async stopInOrder(): Promise<void> {
    for (const prepare of this.preparations) await prepare();
    await this.role.leave();
    await this.listener.stop(AbortSignal.timeout(FINISH_REQUESTS_MS));
    await this.publisher.stop();
    for (const stop of this.stops) {
      try {
        await stop();
      } catch (error) {
        this.log.error({ err: error }, "a part of the master did not stop cleanly");
      }
    }
    await this.role.close();
    await this.eventSockets.stop(AbortSignal.timeout(FLUSH_EVENTS_MS));
    this.keys.stop();
    this.known.close();
    this.phase = "stopped";
  }
}
