import type { AccessKeys } from "../auth/access-keys.js";
import type { EventBus } from "../events/bus.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import type { Metrics } from "../observability/metrics.js";
import type { Runtime } from "../observability/runtime.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import type { Dict, Value } from "../python-compat/value.js";
import { withoutNodegroups } from "../targeting/compound.js";
import { soleResourceTerm } from "../targeting/confine.js";
import type { Targets } from "../targeting/targets.js";
import { type Packable, pack } from "../wire/codec.js";
import type { JobCache } from "./cache.js";
import type { ExternalJobCache } from "./external-job-cache.js";
import type { JobSender } from "./publication.js";

/** What a caller may add to the load that minions get. */
const FORWARDED = ["master_id", "id", "ret_config", "metadata", "module_executors", "executor_opts", "ret_kwargs"];
const FILTERED_TARGET_TYPES = new Set(["glob", "pcre", "list"]);

/** A job whose caller has been found to have the right to run it. */
export interface JobOrder {
  fun: Value;
  arg: Packable;
  tgt: Value;
  tgtType: string;
  user: string;
  minions: string[];
  missing?: string[];
  /** The caller's own choice, already checked. */
  jid?: string | undefined;
  /** The returner. */
  ret?: Packable | undefined;
  to?: Packable | undefined;
  /** Salt's `kwargs`, without credentials. A peer's own id goes in `id`. */
  options?: Dict | undefined;
  /** For syndics: what the caller may run. Empty means everything. */
  authList?: Value[] | undefined;
  /** The caller's right depends on the target, so the job must reach none but `minions`. */
  confined?: boolean | undefined;
}

export interface LaunchParts extends Runtime {
  role: JobSender;
  bus: EventBus;
  targets: Targets;
  keys: Pick<MinionKeys, "acceptedIds">;
  data: Pick<MinionDataCache, "resources">;
  jobCache: JobCache;
  externalJobCache: ExternalJobCache | undefined;
}

/** Announces, records and sends a job. `delivery` resolves when the job has left, or with the reason that it never will. */
export async function launchJob(parts: LaunchParts, order: JobOrder) {
  const { config, bus, jobCache, metrics } = parts;
  const { fun, arg, tgt, tgtType: tgt_type, user, minions, missing = [], ret = "", to, options } = order;
  const delimiter = pyStr(options?.get("delimiter") ?? ":");
  const asked = { ...withoutNodegroups(tgt, tgt_type, config.salt.nodegroups), delimiter };
  const sent = order.confined ? parts.targets.confine(asked, fun, minions) : asked;
  const jid = order.jid ?? parts.role.newJid();
  bus.fire(`salt/job/${jid}/new`, { jid, tgt_type, tgt, user, fun, arg, minions, missing });

  // Stock `salt` looks for this record as soon as it has the reply.
  const kwargs = options?.size ? options : undefined;
  const record = pack({ cmd: "publish", tgt, fun, arg, tgt_type, ret, jid, kwargs, user, to });
  const noCache = pyTruthy(options?.get("nocache"));
  if (noCache) jobCache.markNoCache(jid);
  jobCache.saveJob(jid, record, minions);
  await parts.externalJobCache?.saveLoad(jid, record, minions);

  const load: Record<string, Packable | undefined> = { fun, arg, tgt: sent.tgt, jid, ret };
  load.master_id = config.salt.master_id ?? undefined;
  for (const name of FORWARDED) if (options?.has(name)) load[name] = options.get(name);
  if (options?.get("delimiter") !== ":") load.delimiter = options?.get("delimiter");
  if (pyTruthy(options?.get("start_event"))) load.start_event = true;
  Object.assign(load, { tgt_type: sent.tgtType, to, user });
  if (config.salt.order_masters) load.auth_list = order.authList ?? [];
  bus.fire(`salt/job/${jid}/publish`, load);
  const resourceType = soleResourceTerm(asked)?.split(":")[0];
  load.resource_owners = parts.data.resources.owners(minions, parts.keys.acceptedIds, resourceType);

  const counters = jobCounters(metrics);
  counters.jobs.inc();
  counters.targets.inc(minions.length);
  const filtered = config.salt.zmq_filtering && FILTERED_TARGET_TYPES.has(tgt_type);
  // A resource's jobs go to the minion that manages it.
  const receiver = (id: string): string => parts.data.resources.manager(id, parts.keys.acceptedIds) ?? id;
  const onlyFor = filtered ? [...new Set(minions.map(receiver))] : undefined;
  return { jid, delivery: parts.role.send({ jid, load: pack(load), onlyFor }, { jid, record, minions, noCache }) };
}

/** Sends the ping of `ping_on_rotate` after each rotation that this master makes. */
export function pingOnRotation(parts: LaunchParts & { accessKeys: AccessKeys }): void {
  const { bus, keys, accessKeys, log } = parts;
  bus.on("event", ({ tag, data }, scope) => {
    if (tag !== "key" || scope !== "shared" || keys.acceptedIds.size === 0 || !data.includes("rotate_aes_key")) return;
    const order = { fun: "test.ping", arg: [], tgt: "*", tgtType: "glob", user: accessKeys.masterUser };
    launchJob(parts, { ...order, minions: [...keys.acceptedIds] }).catch((error) =>
      log.warn({ err: error }, "could not ping the minions after the rotation"),
    );
  });
}

/** Also called at the start, so that both series exist before the first job. */
export function jobCounters(metrics: Metrics) {
  return {
    jobs: metrics.counter("brine_jobs_total", "Jobs accepted."),
    targets: metrics.counter("brine_job_targets_total", "Minions expected to return, over all jobs."),
  };
}
