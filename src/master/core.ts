import { Grants } from "../acl/grants.js";
import { Permissions } from "../acl/permissions.js";
import { PublisherAcl } from "../acl/publisher.js";
import { AccessKeys, type UserKeys } from "../auth/access-keys.js";
import { Algorithms } from "../auth/algorithms.js";
import { DecryptionFailures } from "../auth/decryption-failures.js";
import { KnownMinions } from "../auth/known-minions.js";
import { EventBus } from "../events/bus.js";
import { EventSockets } from "../events/sockets.js";
import { PushedFiles } from "../files/pushed-files.js";
import { Outcomes } from "../fleet/outcomes.js";
import { Presence } from "../fleet/presence.js";
import { Sightings } from "../fleet/sightings.js";
import { FleetStore } from "../fleet/store.js";
import { JobCache } from "../jobs/cache.js";
import { CacheQuota } from "../jobs/cache-quota.js";
import { Deliveries } from "../jobs/delivery/deliveries.js";
import { ReturnStore } from "../jobs/return-store.js";
import { RunningRunners } from "../jobs/running-runners.js";
import { loadMasterKey } from "../keys/master-key.js";
import { MinionKeys } from "../keys/minion-keys.js";
import { MinionDataCache } from "../minion-data/cache.js";
import type { Runtime } from "../observability/runtime.js";
import { Targets } from "../targeting/targets.js";
import { Publisher } from "../transport/publish/publisher.js";
import { Leadership } from "../util/leadership.js";
import { saltDialect } from "../workers/dialect.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { Lone } from "./lone.js";
import type { Role } from "./role.js";

export type Core = Awaited<ReturnType<typeof createCore>>;

/** Builds the parts that the handlers share, each from those above it. It opens no port and starts no process. */
export async function createCore(runtime: Runtime, salt: SaltInstall | undefined, userKeys: UserKeys) {
  const { config, log } = runtime;
  const { cachedir, max_event_size, loop_interval, keep_jobs_seconds } = config.salt;
  const isClustered = config.brine.cluster.nats.length > 0;
  // A lone master never loads the NATS client.
  const OwnRole = isClustered ? (await import("../cluster/member.js")).Member : Lone;

  const dialect = saltDialect(config, salt);
  if (dialect.minimumAuthVersion < 3) {
    log.warn("protocol 2 is allowed, under which any minion can speak for another that has never used protocol 3");
  }
  const bus = new EventBus(max_event_size, salt && salt.major < 3008 ? "" : "+00:00");
  const eventSockets = new EventSockets({ ...runtime, bus, framing: dialect.eventFraming });
  const jobCache = new JobCache(runtime);
  const bytesPerDay = config.brine.storage.minion_job_bytes;
  const quota = new CacheQuota({ keepSeconds: keep_jobs_seconds, bytesPerDay, cachedir, log });
  const hasKey = (id: string): boolean => keys.acceptedIds.has(id);
  const data = new MinionDataCache({ cachedir, layout: dialect.cacheLayout, log, hasKey });

  const masterKey = loadMasterKey(config, log);
  const algorithms = new Algorithms(config, dialect, masterKey.privateKey);
  for (const warning of algorithms.warnings) log.warn(warning);
  const keys = new MinionKeys(config.salt, log);
  keys.start(loop_interval);
  const known = new KnownMinions(cachedir, log);
  const publisher = new Publisher({ config, log });
  const presence = new Presence({ publisher, keys });
  keys.on("revoked", ({ id }) => presence.forget(id));
  const fleet = new FleetStore(cachedir, log);
  const outcomes = new Outcomes({ ...runtime, keys, data, fleet });

  const managerOf = (id: string) => data.resources.manager(id, keys.acceptedIds);
  const targets = new Targets({ config, accepted: () => keys.acceptedIds, data });
  const permissions = new Permissions({ config, log, salt, targets });
  const publisherAcl = new PublisherAcl(config, permissions);

  const parts = {
    ...runtime,
    ...{ salt, dialect, bus, eventSockets, jobCache, quota, data, masterKey, algorithms, keys, known, presence },
    ...{ managerOf, targets, permissions, publisherAcl, publisher },
    ...{ fleet, outcomes, sightings: new Sightings({ keys, presence, publisher, data, fleet }) },
    startedAt: Date.now(),
    decryptionFailures: new DecryptionFailures({ ...runtime, bus, presence }),
    returnStore: new ReturnStore({ bus, jobCache, quota, managerOf, outcomes }),
    pushedFiles: new PushedFiles(config),
    grants: new Grants({ config, permissions, publisherAcl }),
    accessKeys: new AccessKeys(runtime, userKeys),
    runners: new RunningRunners({ ...runtime, bus, jobCache }),
    leadership: new Leadership(!isClustered),
  };
  const onRotation = () => void bus.fire("key", { rotate_aes_key: true });
  const role: Role = new OwnRole({ ...parts, onRotation });
  return { ...parts, role, secrets: role.secrets, deliveries: new Deliveries({ ...parts, role }) };
}
