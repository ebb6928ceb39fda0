import { setImmediate as nextTurn } from "node:timers/promises";
import type { Permissions } from "../acl/permissions.js";
import { clipped } from "../observability/refusals.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import type { ClearRequest } from "../transport/request/request.js";
import { type Packable, pack } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import type { BatchManager, ListJob } from "./batches/manager.js";
import { readSettings } from "./batches/settings.js";
import { isValidJid } from "./cache-layout.js";
import { type Caller, type CallerParts, deny, identify, maySee, refusal } from "./callers.js";
import { readDeadline } from "./delivery/limits.js";
import type { DeliveryLog } from "./delivery/log.js";
import { noteRetry, planRetry } from "./delivery/retry.js";
import { auditJob, type JobOrder, type LaunchParts, launchJob } from "./launch.js";
import { isRelayed, type Syndics } from "./syndics.js";

const CREDENTIALS = ["token", "password", "key", "auth_list"];

const RETRY_UNRECORDED = "the retry cannot be recorded in the job cache, so a second one could run the job twice";
const RETRY_TAKEN = "another member of the cluster has just retried this job, or NATS is too slow to rule that out";
const BATCH_ELSEWHERE = "only the master that ran a batch knows its size and limits, so retry it there";
const NOT_IN_BATCHES = "a batch can be neither a retry nor a job that waits";
const UNRECORDED = "The job may be run in batches, and cannot be recorded in the job cache";

/** What the caller asked for. `options` is Salt's `kwargs`, without credentials. */
type RequestedJob = Caller & { fun: Value; arg: Value; tgt: Value; tgtType: string; jid?: string; options: Dict };

interface Parts extends LaunchParts, CallerParts {
  role: LaunchParts["role"] & { readonly delivery: Pick<DeliveryLog, "claimRetry"> };
  permissions: Permissions;
  batches: BatchManager;
  syndics: Syndics;
  managerOf(id: string): string | undefined;
}

/**
 * Answers `publish`, `brine_publish` and `brine_batch`: checks the caller and its rights, resolves the target, and
 * launches the job.
 */
export async function publish(parts: Parts, request: ClearRequest): Promise<Packable> {
  const { load, peer } = request;
  const caller = await identify(parts, request);
  if (!caller) return deny(parts, request, "Authentication");
  peer.prove();

  // A caller that was kept waiting has hung up and asked again. The loop needs two turns to notice the hang-up.
  await nextTurn();
  await nextTurn();
  if (peer.closed) {
    parts.refusals.refused("caller-gone", "discarded a job whose caller had given up waiting", { user: caller.user });
    return null;
  }

  // A lone master awaits nothing from here to the launch, so two retries of one job cannot both take the same minions.
  const retryOf = load.has("retry_of") ? (load.text("retry_of") ?? "") : undefined;
  const batchRetry = isValidJid(retryOf) ? parts.batches.planRetry(retryOf) : undefined;
  if (isValidJid(retryOf) && !batchRetry && parts.batches.isBatch(retryOf)) return refuse(parts, load, BATCH_ELSEWHERE);
  const jobRetry = isValidJid(retryOf) && !batchRetry ? planRetry(parts, retryOf) : undefined;
  const retry = batchRetry ?? jobRetry;
  if (retryOf !== undefined && !retry) return refuse(parts, load, `the job cache has no job ${clipped(retryOf)}`);
  const job = retry ? { ...caller, ...retry.job } : readJob(load, caller);
  if (typeof job === "string") return { error: job };
  // The returns of a retry show the first job's arguments.
  const isOwn = retryOf === undefined ? mayUseJid(parts, job) : maySee(caller, () => userOf(parts, retryOf));
  const order = isOwn && authorize(parts, job, request);
  if (!order) return deny(parts, request, "Authorization", caller.user);

  const deadline = readDeadline(load);
  if (typeof deadline === "string") return refuse(parts, load, deadline);
  const reason = parts.role.refusalReason ?? order.targetError;
  if (reason) return refuse(parts, load, reason);
  if (order.minions.length === 0 && (retry || deadline.waits || !parts.config.salt.order_masters)) {
    parts.syndics.reportUnsent(load, undefined);
    const error = `Master could not resolve minions for target ${pyStr(job.tgt)}`;
    return { enc: "clear", load: { jid: null, minions: [], error } };
  }
  if (load.text("cmd") === "brine_batch") {
    const settings = load.fields("batch");
    if (retry || deadline.waits) return refuse(parts, load, NOT_IN_BATCHES);
    if (!settings || job.tgtType !== "list")
      return refuse(parts, load, "A batch needs its settings and a list of minions");
    const batch = { ...job, jid: parts.role.newJid(), minions: [job.tgt].flat().map(pyStr), ret: load.value("ret") };
    return startBatch(parts, load, batch, readSettings(settings), order);
  }
  if (batchRetry && deadline.waits) return refuse(parts, load, NOT_IN_BATCHES);
  if (retry) {
    const claim = parts.role.delivery.claimRetry(order.minions.map((id) => [id, retry.lastTries.get(id) ?? ""]));
    if (claim && !(await claim)) return refuse(parts, load, RETRY_TAKEN);
    const jid = parts.role.newJid();
    if (!noteRetry(parts, retry, order.minions, jid)) return refuse(parts, load, RETRY_UNRECORDED);
    if (batchRetry) return startBatch(parts, load, { ...order, jid }, batchRetry.settings, order);
    // A minion that the master does not expect to match may still do so, and no retry is noted for it.
    return send(parts, load, { ...order, ...jobRetry?.targetFor(order.minions), ...deadline, jid });
  }
  const mayStartBatch = job.tgtType === "list" && !isRelayed(load);
  if (order.jid && mayStartBatch && !parts.batches.expect(order.jid, caller)) return refuse(parts, load, UNRECORDED);
  const asSent = { arg: load.raw("arg") ?? [], ret: load.raw("ret"), to: load.raw("to") };
  return send(parts, load, { ...order, ...deadline, ...asSent });
}

/** The job, or what is wrong with the request. */
function readJob(load: Fields, caller: Caller): RequestedJob | string {
  const [fun, tgt, kwargs] = [load.value("fun"), load.value("tgt"), load.value("kwargs")];
  const jid = pyTruthy(load.value("jid")) ? pyStr(load.value("jid") ?? null) : undefined;
  if (fun === undefined || tgt === undefined) return "The job has no function or no target";
  if (jid !== undefined && !isValidJid(jid)) return "The job's jid is not valid";
  const options: Dict = isDict(kwargs) ? kwargs : new Map();
  for (const name of CREDENTIALS) options.delete(name);
  return { ...caller, fun, arg: load.value("arg") ?? [], tgt, tgtType: load.text("tgt_type") ?? "glob", jid, options };
}

function userOf({ deliveries, batches }: Parts, jid: string): string | undefined {
  return deliveries.userOf(jid) ?? batches.describe(jid)?.user;
}

/** Each round of a batch has the same jid. Any other job would replace the stored one, which a retry sends. */
function mayUseJid(parts: Parts, { jid, user, rights, fun, arg }: RequestedJob): boolean {
  if (jid === undefined || rights === "all") return true;
  const stored = parts.jobCache.job(jid);
  const isSameCall =
    stored?.get("cmd") !== "publish" ||
    pack({ fun: stored.get("fun"), arg: stored.get("arg") }).equals(pack({ fun, arg }));
  return isSameCall && (userOf(parts, jid) ?? user) === user;
}

/** Resolves the target. Undefined if the caller may not run the job on the minions that it selects. */
function authorize(parts: Parts, job: RequestedJob, { load, peer }: ClearRequest) {
  const { user, rights, fun, options } = job;
  if ([load.text("user") ?? "", user].some((name) => parts.publisherAcl.isBlacklisted(name, fun))) return undefined;
  const delimiter = pyStr(options.get("delimiter") ?? ":");
  const { minions, missing, hosts, refusal } = parts.targets.resolve(job.tgt, job.tgtType, { delimiter, fun });
  const targetError = refusal && parts.refusals.target(refusal, "a job", { user });
  const isAllowed = (on: string[] | "any") => parts.permissions.allowUser(rights, { ...job, minions: on });
  const confined = !isAllowed("any");
  if (confined && !isAllowed([...minions, ...hosts])) return undefined;
  const actor = { user, source: peer.address };
  return { ...job, actor, peer, minions, missing, confined, targetError, authList: rights === "all" ? [] : rights };
}

function startBatch(parts: Parts, load: Fields, batch: ListJob, settings: Dict, order: JobOrder): Packable {
  if (!parts.batches.start(batch, settings)) return refuse(parts, load, UNRECORDED);
  auditJob(parts, order, batch.jid);
  return { enc: "clear", load: { jid: batch.jid, minions: order.minions, missing: order.missing } };
}

async function send(parts: Parts, load: Fields, order: JobOrder): Promise<Packable> {
  const { jid, delivery, deadlineMs, dropped, gone, resources } = await launchJob(parts, order);
  // Stock `salt` repeats a request that is kept waiting, so it hears only of a job that was turned away at once.
  const awaits = order.waits || pyTruthy(load.value("await_delivery"));
  const failure = await (awaits ? delivery : Promise.race([delivery, nextTurn()]));
  if (failure && failure.reason !== "uncertain") return refusal(`job ${jid} never left the master (${failure.detail})`);
  if (failure && awaits) {
    return { error: { name: "Uncertain", message: `job ${jid} may not have left the master (${failure.detail})` } };
  }
  const held = (!awaits && parts.role.holdReason !== undefined) || undefined;
  const { minions, missing } = order;
  const managers = resources.length > 0 ? new Map(resources) : undefined;
  const unlessEmpty = (ids: string[]) => (ids.length > 0 ? ids : undefined);
  const prospects = { deadline_ms: deadlineMs, dropped: unlessEmpty(dropped), gone: unlessEmpty(gone) };
  const fun = load.has("retry_of") ? order.fun : undefined;
  const syndics = parts.syndics.describe();
  return { enc: "clear", load: { jid, minions, missing, managers, held, syndics, fun, ...prospects } };
}

function refuse({ log, syndics }: Parts, load: Fields, reason: string): Packable {
  log.warn({ fun: clipped(load.text("fun")), why: reason }, "a job was not sent");
  syndics.reportUnsent(load, reason);
  return refusal(reason);
}
