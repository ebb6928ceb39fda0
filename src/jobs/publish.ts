import { setImmediate as nextTurn } from "node:timers/promises";
import type { Permissions, Rights } from "../acl/permissions.js";
import type { PublisherAcl } from "../acl/publisher.js";
import type { AccessKeys } from "../auth/access-keys.js";
import type { SaltCalls } from "../auth/salt-calls.js";
import { clipped } from "../observability/refusals.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import type { ClearRequest } from "../transport/request/request.js";
import type { Packable } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import type { BatchManager } from "./batches/manager.js";
import { isValidJid } from "./cache-layout.js";
import { type JobOrder, type LaunchParts, launchJob } from "./launch.js";
import { isRelayed, type Syndics } from "./syndics.js";

const CREDENTIALS = ["token", "password", "key", "auth_list"];

const MAX_OPTIONS = 256;
const UNRECORDED = "The job may be run in batches, and cannot be recorded in the job cache";

interface Caller {
  user: string;
  rights: Rights;
}

/** What the caller asked for. `options` is Salt's `kwargs`, without credentials. */
type RequestedJob = Caller & { fun: Value; arg: Value; tgt: Value; tgtType: string; jid?: string; options: Dict };

interface Parts extends LaunchParts {
  permissions: Permissions;
  publisherAcl: PublisherAcl;
  accessKeys: Pick<AccessKeys, "ownerOf">;
  saltCalls: Pick<SaltCalls, "permissions">;
  batches: BatchManager;
  syndics: Syndics;
  managerOf(id: string): string | undefined;
  managerOf(id: string): string | undefined;
}

/** Answers `publish` and `brine_batch`: checks the caller and its rights, resolves the target, and launches the job. */
export async function publish(parts: Parts, request: ClearRequest): Promise<Packable> {
  const { load, peer } = request;
  const caller = await identify(parts, request);
  if (!caller) return deny(parts, request, "Authentication");
  peer.prove();

  const job = readJob(load, caller);
  if (typeof job === "string") return { error: job };
  const order = authorize(parts, job, load.text("user") ?? "");
  if (!order) return deny(parts, request, "Authorization", caller.user);

  // A caller that was kept waiting has hung up and asked again. The loop needs two turns to notice the hang-up.
  await nextTurn();
  await nextTurn();
  if (peer.closed) {
    parts.refusals.refused("caller-gone", "discarded a job whose caller had given up waiting", { user: job.user });
    return null;
  }
  const reason = parts.role.refusalReason ?? order.targetError;
  if (reason) return refuse(parts, load, reason);
  if (order.minions.length === 0 && !parts.config.salt.order_masters) {
    parts.syndics.reportUnsent(load, undefined);
    const error = `Master could not resolve minions for target ${pyStr(job.tgt)}`;
    return { enc: "clear", load: { jid: null, minions: [], error } };
  }
  return load.text("cmd") === "brine_batch" ? startBatch(parts, load, job, order) : send(parts, load, job, order);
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

/** Resolves the target. Undefined if the caller may not run the job on the minions that it selects. */
function authorize(parts: Parts, job: RequestedJob, claimedUser: string) {
  const { user, rights, fun, options } = job;
  if ([claimedUser, user].some((name) => parts.publisherAcl.isBlacklisted(name, fun))) return undefined;
  const delimiter = pyStr(options.get("delimiter") ?? ":");
  const { minions, missing, hosts, refusal } = parts.targets.resolve(job.tgt, job.tgtType, { delimiter, fun });
  const targetError = refusal && parts.refusals.target(refusal, "a job", { user });
  const isAllowed = (on: string[] | "any") => parts.permissions.allowUser(rights, { ...job, minions: on });
  const confined = !isAllowed("any");
  if (confined && !isAllowed([...minions, ...hosts])) return undefined;
  return { ...job, minions, missing, confined, targetError, authList: rights === "all" ? [] : rights };
}

function startBatch(parts: Parts, load: Fields, job: RequestedJob, { minions, missing }: JobOrder): Packable {
  const [settings, jid] = [load.fields("batch"), parts.role.newJid()];
  if (!settings || job.tgtType !== "list")
    return refuse(parts, load, "A batch needs its settings and a list of minions");
  const batch = { ...job, jid, minions: [job.tgt].flat().map(pyStr), ret: load.value("ret") };
  if (!parts.batches.start(batch, settings)) return refuse(parts, load, UNRECORDED);
  return { enc: "clear", load: { jid, minions, missing } };
}

async function send(parts: Parts, load: Fields, job: RequestedJob, order: JobOrder): Promise<Packable> {
  const mayStartBatch = job.tgtType === "list" && !isRelayed(load);
  if (job.jid && mayStartBatch && !parts.batches.expect(job.jid, job.rights)) return refuse(parts, load, UNRECORDED);
  const asSent = { arg: load.raw("arg") ?? [], ret: load.raw("ret"), to: load.raw("to") };
  const { jid, delivery } = await launchJob(parts, { ...order, ...asSent });
  // Stock `salt` repeats a request that is kept waiting, so it hears only of a job that was turned away at once.
  const awaits = pyTruthy(load.value("await_delivery"));
  const failure = await (awaits ? delivery : Promise.race([delivery, nextTurn()]));
  if (failure && failure.reason !== "uncertain") return refusal(`job ${jid} never left the master (${failure.detail})`);
  if (failure && awaits) {
    return { error: { name: "Uncertain", message: `job ${jid} may not have left the master (${failure.detail})` } };
  }
  const held = (!awaits && parts.role.holdReason !== undefined) || undefined;
  const { minions, missing } = order;
  const resources = minions.filter((id) => parts.managerOf(id) !== undefined);
  const managers = resources.length > 0 ? new Map(resources.map((id) => [id, parts.managerOf(id) ?? id])) : undefined;
  return { enc: "clear", load: { jid, minions, missing, managers, held, syndics: parts.syndics.describe() } };
}

function deny(parts: Parts, { load, peer }: ClearRequest, kind: "Authentication" | "Authorization", user?: string) {
  const facts = {
    user: clipped(user ?? load.text("user") ?? ""),
    fun: clipped(load.text("fun")),
    address: peer.address,
  };
  parts.refusals.refused(kind.toLowerCase(), `refused a job: ${kind.toLowerCase()} failed`, facts);
  const error = { name: `${kind}Error`, message: `${kind} error occurred.` };
  if (kind === "Authorization") parts.syndics.reportUnsent(load, error.message);
  return { error };
}

function refuse({ log, syndics }: Parts, load: Fields, reason: string): Packable {
  log.warn({ fun: clipped(load.text("fun")), why: reason }, "a job was not sent");
  syndics.reportUnsent(load, reason);
  return refusal(reason);
}

/** Stock `salt` prints an error and exits 0, unless the error is empty. Only Brine's client reads `reason`. */
function refusal(reason: string): Packable {
  return { error: "", reason };
}

/** By token, then by password, then by key file, as in Salt. */
async function identify(parts: Parts, { load }: ClearRequest): Promise<Caller | undefined> {
  const kwargs = load.fields("kwargs", MAX_OPTIONS);
  if (kwargs?.has("token") || kwargs?.has("eauth")) {
    const login = await parts.saltCalls.permissions(credentialsIn(kwargs));
    return login && { user: login.user, rights: login.permissions };
  }
  const owner = parts.accessKeys.ownerOf(load.text("key"));
  if (!owner) return undefined;
  const user = load.text("user") ?? owner.user;
  // A syndic relays with the master's key, and says what the user above may do.
  const relayed = owner.isMaster ? kwargs?.value("auth_list") : undefined;
  if (Array.isArray(relayed) && relayed.length > 0) return { user, rights: relayed };
  if (Array.isArray(relayed)) return { user, rights: "all" };
  const rights = parts.publisherAcl.rightsOf({ owner: owner.user, isMasters: owner.isMaster }, user);
  return rights && { user, rights };
}

/** Log-in modules take words and numbers. Lists and maps from an unauthenticated peer are not worth decoding. */
function credentialsIn(kwargs: Fields): Dict {
  const credentials: Dict = new Map();
  for (const name of kwargs.names()) {
    credentials.set(name, kwargs.text(name) ?? kwargs.bytes(name) ?? kwargs.integer(name) ?? null);
  }
  return credentials;
}
