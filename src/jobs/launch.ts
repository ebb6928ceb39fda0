import type { Master } from "../master/context.js";
import type { Undelivered } from "../master/role.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import type { Dict, Value } from "../python-compat/value.js";
import { withoutNodegroups } from "../targeting/compound.js";
import { soleResourceTerm } from "../targeting/confine.js";
import { type Packable, pack } from "../wire/codec.js";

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
  /** Called when the job has left this master, or with the reason that it never will. */
  onDelivery?: ((failure: Undelivered | undefined) => void) | undefined;
  /** For syndics: what the caller may run. Empty means everything. */
  authList?: Value[] | undefined;
  /** The caller's right depends on the target, so the job must reach none but `minions`. */
  confined?: boolean | undefined;
}

/** Announces, records and sends a job, and returns its jid. */
export async function launchJob(master: Master, order: JobOrder): Promise<string> {
  const { config, bus, jobCache, metrics } = master;
  const { fun, arg, tgt, tgtType: tgt_type, user, minions, missing = [], ret = "", to, options } = order;
  const delimiter = pyStr(options?.get("delimiter") ?? ":");
  const asked = { ...withoutNodegroups(tgt, tgt_type, config.salt.nodegroups), delimiter };
  const sent = order.confined ? master.targets.confine(asked, fun, minions) : asked;
  const jid = order.jid ?? master.role.newJid();
  bus.fire(`salt/job/${jid}/new`, { jid, tgt_type, tgt, user, fun, arg, minions, missing });

  // Stock `salt` looks for this record as soon as it has the reply.
  const kwargs = options?.size ? options : undefined;
  const record = pack({ cmd: "publish", tgt, fun, arg, tgt_type, ret, jid, kwargs, user, to });
  const noCache = pyTruthy(options?.get("nocache"));
  if (noCache) jobCache.markNoCache(jid);
  jobCache.saveJob(jid, record, minions);
  await master.handover.jobCache?.saveLoad(jid, record, minions);

  const load: Record<string, Packable | undefined> = { fun, arg, tgt: sent.tgt, jid, ret };
  load.master_id = config.salt.master_id ?? undefined;
  for (const name of FORWARDED) if (options?.has(name)) load[name] = options.get(name);
  if (options?.get("delimiter") !== ":") load.delimiter = options?.get("delimiter");
  if (pyTruthy(options?.get("start_event"))) load.start_event = true;
  Object.assign(load, { tgt_type: sent.tgtType, to, user });
  if (config.salt.order_masters) load.auth_list = order.authList ?? [];
  bus.fire(`salt/job/${jid}/publish`, load);
  const resourceType = soleResourceTerm(asked)?.split(":")[0];
  load.resource_owners = master.data.resources.owners(minions, master.keys.acceptedIds, resourceType);

  metrics.counter("brine_jobs_total", "Jobs accepted.").inc();
  metrics.counter("brine_job_targets_total", "Minions expected to return, over all jobs.").inc(minions.length);
  const filtered = config.salt.zmq_filtering && FILTERED_TARGET_TYPES.has(tgt_type);
  // A resource's jobs go to the minion that manages it.
  const receiver = (id: string): string => master.data.resources.manager(id, master.keys.acceptedIds) ?? id;
  const onlyFor = filtered ? [...new Set(minions.map(receiver))] : undefined;
  void master.role.send({ jid, load: pack(load), onlyFor }, { jid, record, minions, noCache }).then(order.onDelivery);
  return jid;
}
