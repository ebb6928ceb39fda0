import { setImmediate as nextTurn } from "node:timers/promises";
import { isValidJid } from "../../jobs/cache.js";
import { clipped } from "../../refusals.js";
import type { Packable } from "../../wire/codec.js";
import type { Fields } from "../../wire/fields.js";
import { pyStr, pyTruthy } from "../../wire/python.js";
import { type Dict, isDict, type Value } from "../../wire/value.js";
import type { ClearRequest, Master } from "../context.js";
import { launchJob } from "../launch.js";

const CREDENTIALS = ["token", "password", "key", "auth_list"];
const MAX_ECHO_BYTES = 4096;
const MAX_OPTIONS = 256;

interface Caller {
  user: string;
  rights: "all" | Value[];
}

export function installPublish(master: Master): void {
  master.metrics.counter("brine_jobs_total", "Jobs accepted.");
  master.metrics.counter("brine_job_targets_total", "Minions expected to return, over all jobs.");
  master.clearCommands.set("ping", ({ load }) => (load.byteLength <= MAX_ECHO_BYTES ? load.toMap() : {}));
  master.clearCommands.set("publish", (request) => publish(master, request));
}

async function publish(master: Master, request: ClearRequest): Promise<Packable> {
  const { load, peer } = request;
  const { config, refusals, targets, permissions, publisherAcl } = master;
  const claimedUser = load.text("user") ?? "";
  const refuse = (kind: "Authentication" | "Authorization", user = claimedUser): Packable => {
    const facts = { user: clipped(user), fun: clipped(load.text("fun")), address: peer.address };
    refusals.refused(kind.toLowerCase(), `refused a job: ${kind.toLowerCase()} failed`, facts);
    return { error: { name: `${kind}Error`, message: `${kind} error occurred.` } };
  };
  const caller = await identify(master, request);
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
  if (refusal || (minions.length === 0 && !config.salt.order_masters)) {
    const error = fault ?? `Master could not resolve minions for target ${pyStr(tgt)}`;
    return { enc: "clear", load: { jid: null, minions: [], error } };
  }

  // A caller that was kept waiting has hung up and asked again. Two turns of the loop bring that news in.
  await nextTurn();
  await nextTurn();
  if (peer.closed) {
    refusals.refused("caller-gone", "discarded a job whose caller had given up waiting", { user });
    return null;
  }
  const { objection } = master.role;
  if (objection) return { error: objection };
  const authList = rights === "all" ? [] : rights;
  const order = { fun, arg, tgt, tgtType, user, minions, missing, jid, options, authList, confined };
  const sentAs = await launchJob(master, { ...order, ret: load.raw("ret"), to: load.raw("to") });
  return {
    enc: "clear",
    load: { jid: sentAs, minions, missing, held: master.role.holdReason !== undefined || undefined },
  };
}

/** By token, then by password, then by key file, as in Salt. */
async function identify(master: Master, { load }: ClearRequest): Promise<Caller | undefined> {
  const kwargs = load.fields("kwargs", MAX_OPTIONS);
  if (kwargs?.has("token") || kwargs?.has("eauth")) {
    const login = await master.handover.eauth?.(credentialsIn(kwargs));
    return login && { user: login.user, rights: login.permissions };
  }
  const owner = master.accessKeys.ownerOf(load.text("key"));
  if (!owner) return undefined;
  const user = load.text("user") ?? owner.user;
  // A syndic relays with the master's key, and says what the user above may do.
  const relayed = owner.isMaster ? kwargs?.value("auth_list") : undefined;
  if (Array.isArray(relayed) && relayed.length > 0) return { user, rights: relayed };
  if (Array.isArray(relayed)) return { user, rights: "all" };
  const rights = master.publisherAcl.rightsOf({ owner: owner.user, isMasters: owner.isMaster }, user);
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
