import type { Grant } from "../acl/grants.js";
import type { AccessKeys } from "../auth/access-keys.js";
import type { EventBus } from "../events/bus.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import type { Actor } from "../observability/audit.js";
import type { Metrics } from "../observability/metrics.js";
import type { Runtime } from "../observability/runtime.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import type { Dict, Value } from "../python-compat/value.js";
import { withoutNodegroups } from "../targeting/compound.js";
import { soleResourceTerm } from "../targeting/confine.js";
import { loggedTarget } from "../targeting/logged.js";
import type { Targets } from "../targeting/targets.js";
import { type Packable, pack, unpack } from "../wire/codec.js";
import type { JobCache } from "./cache.js";
import type { Deliveries } from "./delivery/deliveries.js";
import { boundedDeadline } from "./delivery/limits.js";
import { ID_TARGET_TYPES } from "./delivery/retry.js";
import type { ExternalJobCache } from "./external-job-cache.js";
import type { JobSender } from "./publication.js";

/** What a caller may add to the load that minions get. */
const FORWARDED = ["master_id", "id", "ret_config", "metadata", "module_executors", "executor_opts", "ret_kwargs"];

/** A job whose caller has been found to have the right to run it. */
export interface JobOrder {
  fun: Value;
  arg: Packable;
  tgt: Value;
  tgtType: string;
  user: string;
  /** By this, the user's rights are checked again before the job is sent to a minion late. */
  grant?: Grant | undefined;
  /** Who asked, for the audit log. A peer's job runs under the master's user. */
  actor: Actor;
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
  /** The job is not first sent to any minion later than this. By default, when stock `salt` would have given up. */
  deadlineMs?: number | undefined;
  /** It waits on disk for minions that are absent, until the deadline. */
  waits?: boolean | undefined;
  /** It is one round of a batch that this master runs. */
  isRound?: true | undefined;
  /** The caller's connection. Stock `salt` closes it and asks again when it is kept waiting. */
  peer?: { readonly closed: boolean } | undefined;
  /** Minions that miss it are neither announced nor counted. */
  quiet?: boolean | undefined;
}

export interface LaunchParts extends Runtime {
  role: JobSender;
  bus: EventBus;
  targets: Targets;
  keys: Pick<MinionKeys, "acceptedIds">;
  data: Pick<MinionDataCache, "resources">;
  jobCache: JobCache;
  deliveries: Deliveries;
  externalJobCache: ExternalJobCache | undefined;
}

/** Announces, records and sends a job. */
export async function launchJob(parts: LaunchParts, order: JobOrder) {
  const { config, bus, jobCache, metrics } = parts;
  const { fun, arg, tgt, tgtType: tgt_type, user, minions, missing = [], ret = "", to, options } = order;
  const delimiter = pyStr(options?.get("delimiter") ?? ":");
  const asked = { ...withoutNodegroups(tgt, tgt_type, config.salt.nodegroups), delimiter };
  const sent = order.confined ? parts.targets.confine(asked, fun, minions) : asked;
  const jid = order.jid ?? parts.role.newJid();
  auditJob(parts, order, jid);
  bus.fire(`salt/job/${jid}/new`, { jid, tgt_type, tgt, user, fun, arg, minions, missing });

  // Stock `salt` looks for this record as soon as it has the reply.
  const kwargs = options?.size ? options : undefined;
  const record = pack({
    cmd: "publish",
    tgt,
    fun,
    arg,
    tgt_type,
    ret,
    jid,
    kwargs,
    user,
    to,
    brine_batch: order.isRound,
  });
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
  const asksAbout = fun === "saltutil.find_job" ? firstArgument(arg) : undefined;
  const { deadlineMs, waits = false, quiet = fun === "saltutil.find_job" } = order;
  const facts = {
    ...{ jid, fun: functionNames(fun), user, grant: order.grant, load: pack(load), asksAbout, waits, quiet },
    deadlineMs: waits || deadlineMs === undefined ? deadlineMs : boundedDeadline(deadlineMs),
    filtered: config.salt.zmq_filtering && ID_TARGET_TYPES.has(tgt_type),
    mayMatchAny: !ID_TARGET_TYPES.has(sent.tgtType),
  };
  return { jid, ...parts.deliveries.send(facts, { jid, record, minions, noCache }, order.peer?.closed ?? false) };
}

export function auditJob({ audit }: Pick<Runtime, "audit">, order: JobOrder, jid: string): void {
  const { actor, tgt, tgtType, fun, arg, minions } = order;
  const facts = { target_type: tgtType, minions: minions.length, arguments: () => pyStr(unpack(pack(arg))) };
  audit.record({ event: "job", ...actor, target: loggedTarget(tgt, tgtType), jid, fun: functionNames(fun), ...facts });
}

export function functionNames(fun: Value): string {
  return [fun].flat().map(pyStr).join(",");
}

function firstArgument(arg: Packable): string | undefined {
  const [first] = [unpack(pack(arg))].flat();
  return first === undefined ? undefined : pyStr(first);
}

/** Sends the ping of `ping_on_rotate` after each rotation that this master makes. */
export function pingOnRotation(parts: LaunchParts & { accessKeys: AccessKeys }): void {
  const { bus, keys, accessKeys, log } = parts;
  bus.on("event", ({ tag, data }, scope) => {
    if (tag !== "key" || scope !== "shared" || keys.acceptedIds.size === 0 || !data.includes("rotate_aes_key")) return;
    const order = { fun: "test.ping", arg: [], tgt: "*", tgtType: "glob", user: accessKeys.masterUser };
    const actor = { user: null, source: "ping_on_rotate" };
    launchJob(parts, { ...order, actor, minions: [...keys.acceptedIds], quiet: true }).catch((error) =>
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
