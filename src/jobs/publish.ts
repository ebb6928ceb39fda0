import { setImmediate as nextTurn } from "node:timers/promises";
import type { Permissions } from "../acl/permissions.js";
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
import { isValidJid } from "./cache.js";
import type { LaunchParts } from "./launch.js";
import { launchJob } from "./launch.js";
import type { Undelivered } from "./publication.js";
import { isRelayed, type Syndics } from "./syndics.js";

const CREDENTIALS = ["token", "password", "key", "auth_list"];

const MAX_OPTIONS = 256;
const UNRECORDED = "The job may be run in batches, and cannot be recorded in the job cache";

interface Caller {
  user: string;
  rights: "all" | Value[];
}

interface Parts extends LaunchParts {
  permissions: Permissions;
  publisherAcl: PublisherAcl;
  accessKeys: Pick<AccessKeys, "ownerOf">;
  saltCalls: Pick<SaltCalls, "permissions">;
  batches: BatchManager;
  syndics: Syndics;
  managerOf(id: string): string | undefined;
}

/** Answers `publish` and `brine_batch`: checks the caller and its rights, resolves the target, and launches the job. */
export async function publish(parts: Parts, request: ClearRequest): Promise<Packable> {
  const { load, peer } = request;
  const { config, refusals, targets, permissions, publisherAcl, batches, syndics } = parts;
  const claimedUser = load.text("user") ?? "";
  const refuse = (kind: "Authentication" | "Authorization", user = claimedUser): Packable => {
    const facts = { user: clipped(user), fun: clipped(load.text("fun")), address: peer.address };
    refusals.refused(kind.toLowerCase(), `refused a job: ${kind.toLowerCase()} failed`, facts);
    const error = { name: `${kind}Error`, message: `${kind} error occurred.` };
    if (kind === "Authorization") syndics.reportUnsent(load, error.message);
    return { error };
  };
  const caller = await identify(parts, request);
  if (!caller) return refuse("Authentication");
  peer.prove();

  const { user, rights } = caller;
  const [fun, tgt, kwargs] = [load.value("fun"), load.value("tgt"), load.value("kwargs")];
  const jid = pyTruthy(load.value("jid")) ? pyStr(load.value("jid") ?? null) : undefined;
  const arg = load.raw("arg") ?? [];
  if (fun === undefined || tgt === undefined) return { error: "The job has no function or no target" };
  if (jid !== undefined && !isValidJid(jid)) return { error: "The job's jid is not valid" };
  if (publisherAcl.isBlacklisted(claimedUser, fun) || publisherAcl.isBlacklisted(user, fun)) {
    return refuse("Authorization", user);
  }
  const options: Dict = isDict(kwargs) ? kwargs : new Map();
  for (const name of CREDENTIALS) options.delete(name);
  const tgtType = load.text("tgt_type") ?? "glob";
  const delimiter = pyStr(options.get("delimiter") ?? ":");
  const { minions, missing, hosts, refusal } = targets.resolve(tgt, tgtType, { delimiter, fun });
  const fault = refusal && refusals.target(refusal, "a job", { user });
  const isAllowed = (on: string[] | "any") =>
    rights === "all" || permissions.allowUser(rights, { fun, arg: load.value("arg") ?? [], minions: on });
  const confined = !isAllowed("any");
  if (confined && !isAllowed([...minions, ...hosts])) return refuse("Authorization", user);
  if (parts.role.objection) return { error: parts.role.objection };
  if (refusal || (minions.length === 0 && !config.salt.order_masters)) {
    const error = fault ?? `Master could not resolve minions for target ${pyStr(tgt)}`;
    syndics.reportUnsent(load, fault);
    // Callers read an error only beside the load. The one inside it means that nothing matched.
    return { enc: "clear", load: { jid: null, minions: [], error }, error: fault };
  }

  // A caller that was kept waiting has hung up and asked again. Two turns of the loop bring that news in.
  await nextTurn();
  await nextTurn();
  if (peer.closed) {
    refusals.refused("caller-gone", "discarded a job whose caller had given up waiting", { user });
    return null;
  }
  const { objection } = parts.role;
  if (objection) {
    syndics.reportUnsent(load, objection);
    return { error: objection };
  }
  if (load.text("cmd") === "brine_batch") {
    const job = {
      fun,
      arg: load.value("arg") ?? [],
      minions: [tgt].flat().map(pyStr),
      user,
      rights,
      ret: load.value("ret"),
      options,
    };
    const [settings, batchJid] = [load.fields("batch"), parts.role.newJid()];
    if (!settings || tgtType !== "list") return { error: "A batch needs its settings and a list of minions" };
    if (!batches.start({ ...job, jid: batchJid }, settings)) return { error: UNRECORDED };
    return { enc: "clear", load: { jid: batchJid, minions, missing } };
  }
  if (jid !== undefined && tgtType === "list" && !isRelayed(load) && !batches.expect(jid, rights))
    return { error: UNRECORDED };
  const authList = rights === "all" ? [] : rights;
  const order = { fun, arg, tgt, tgtType, user, minions, missing, jid, options, authList, confined };
  let onDelivery: (failure: Undelivered | undefined) => void = () => {};
  const delivery = new Promise<Undelivered | undefined>((resolve) => {
    onDelivery = resolve;
  });
  const sentAs = await launchJob(parts, { ...order, ret: load.raw("ret"), to: load.raw("to"), onDelivery });
  // Stock `salt` repeats a request that is kept waiting, so it hears only of a job that was turned away at once.
  const awaits = pyTruthy(load.value("await_delivery"));
  const failure = await (awaits ? delivery : Promise.race([delivery, nextTurn()]));
  if (failure?.reason === "uncertain" && awaits) {
    return { error: { name: "Uncertain", message: `job ${sentAs} may not have left the master (${failure.detail})` } };
  }
  if (failure && failure.reason !== "uncertain")
    return { error: `job ${sentAs} never left the master (${failure.detail})` };
  const held = (!awaits && parts.role.holdReason !== undefined) || undefined;
  const resources = minions.filter((id) => parts.managerOf(id) !== undefined);
  const managers = resources.length > 0 ? new Map(resources.map((id) => [id, parts.managerOf(id) ?? id])) : undefined;
  return { enc: "clear", load: { jid: sentAs, minions, missing, managers, held, syndics: syndics.describe() } };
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

/** Log-in modules take words and numbers. Lists and maps from a stranger are not worth decoding. */
function credentialsIn(kwargs: Fields): Dict {
  const credentials: Dict = new Map();
  for (const name of kwargs.names()) {
    credentials.set(name, kwargs.text(name) ?? kwargs.bytes(name) ?? kwargs.integer(name) ?? null);
  }
  return credentials;
}
