import { lstatSync, mkdirSync, readFileSync } from "node:fs";
import type { Permissions } from "../acl/permissions.js";
import type { PublisherAcl } from "../acl/publisher.js";
import type { AccessKeys } from "../auth/access-keys.js";
import { attempting } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { pyStr } from "../python-compat/builtins.js";
import { MatchError } from "../python-compat/match-error.js";
import { withTimeLimit } from "../python-compat/time-limit.js";
import { dict, toPlain } from "../python-compat/value.js";
import { withoutNodegroups } from "../targeting/compound.js";
import { splitWords } from "../targeting/nodegroups.js";
import { patternRefusal } from "../targeting/pillar-guesses.js";
import type { MinionHandlers, MinionRequest } from "../transport/request/request.js";
import { unlessMissing } from "../util/errors.js";
import { type Packable, pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { parseInput } from "../yaml/arguments.js";
import { isValidJid } from "./cache-layout.js";
import type { CacheQuota } from "./cache-quota.js";
import { jobFacts } from "./callers.js";
import { type JobOrder, type LaunchParts, launchJob } from "./launch.js";
import { returnReaders } from "./return-readers.js";

/** A minion gives up on a request after a minute. */
const MAX_WAIT_SECONDS = 55;
const MAX_WAITING_JOBS = 256;
const MAX_ARGUMENT_PARSING_MS = 1000;

interface Parts extends LaunchParts {
  permissions: Permissions;
  publisherAcl: PublisherAcl;
  accessKeys: Pick<AccessKeys, "masterUser">;
  quota: CacheQuota;
}

/** Minions that publish jobs to other minions, as far as the `peer` option lets them. */
export function peerCommands(parts: Parts) {
  const { config, jobCache } = parts;
  // Here Salt records which minion published a job, and so may read its returns.
  const publishers = `${config.salt.cachedir}/publish_auth`;
  const attempt = attempting(parts.log, "cannot record a peer's job; it gets no returns", "warn");
  const readers = returnReaders(parts.bus);
  const secondsToWait = (load: Fields) =>
    Number(toPlain(load.value("timeout") ?? load.value("tmo") ?? config.salt.timeout));

  /** The return events that came before all of `expected` had answered, or the time was up. */
  const collect = (jid: string, expected: readonly string[], timeoutMs: number) =>
    new Promise<Map<string, Fields>>((resolve) => {
      const [silent, returns] = [new Set(expected), new Map<string, Fields>()];
      const finish = (): void => {
        clearTimeout(timer);
        readers.delete(jid);
        resolve(returns);
      };
      const timer = setTimeout(finish, Math.max(0, timeoutMs)).unref();
      readers.set(jid, (id, data) => {
        const event = silent.delete(id) ? Fields.parse(data) : undefined;
        if (event) returns.set(id, event);
        if (silent.size === 0) finish();
      });
    });

  return {
    async minion_pub(request) {
      const order = authorizedOrder(parts, request);
      if (!order) return {};
      if (order.minions.length === 0 && !config.salt.order_masters) return { jid: 0, minions: [] };
      const seconds = Math.min(secondsToWait(request.load), MAX_WAIT_SECONDS);
      const { jid } = await launchJob(parts, {
        ...order,
        deadlineMs: Number.isNaN(seconds) ? undefined : seconds * 1000,
      });
      const record = () => {
        mkdirSync(publishers, { recursive: true });
        writeAtomic(`${publishers}/${jid}`, request.id);
      };
      // The job has left by now, so a failure here must not look to the minion like a refusal.
      attempt(record, { id: request.id, jid });
      return { jid, minions: order.minions };
    },

    pub_ret({ id, load }) {
      const jid = pyStr(load.value("jid") ?? null);
      const path = `${publishers}/${jid}`;
      if (!isValidJid(jid) || unlessMissing(() => lstatSync(path).isFile() && readFileSync(path, "utf8")) !== id)
        return {};
      const returns = [...jobCache.returns(jid)];
      return new Map(returns.map(([from, each]) => [from, { ret: each.get("return") ?? null, out: each.get("out") }]));
    },

    async minion_publish(request) {
      const { load } = request;
      const seconds = Math.min(secondsToWait(load), MAX_WAIT_SECONDS);
      const order = authorizedOrder(parts, request);
      if (!order || order.minions.length === 0 || Number.isNaN(seconds)) return {};
      if (readers.size >= MAX_WAITING_JOBS) {
        parts.refusals.refused("peer-busy", "refused a peer's job: too many others are waiting", { id: request.id });
        return {};
      }
      const { jid } = await launchJob(parts, { ...order, deadlineMs: seconds * 1000 });
      const returns = await collect(jid, order.minions, seconds * 1000);
      const isFull = load.text("form") === "full";
      const reply = new Map([...returns].map(([from, event]) => [from, isFull ? fullReturn(event) : returnOf(event)]));
      return isFull ? reply.set("__jid__", jid) : reply;
    },
  } satisfies MinionHandlers;
}

function returnOf(event: Fields): Packable {
  return event.raw("return") ?? null;
}

function fullReturn(event: Fields): Packable {
  const whole = event.toMap().set("ret", returnOf(event));
  whole.delete("return");
  return whole;
}

function authorizedOrder(parts: Parts, request: MinionRequest): JobOrder | undefined {
  let outcome: JobOrder | string;
  try {
    outcome = orderOrRefusal(parts, request);
  } catch (error) {
    if (!(error instanceof MatchError)) throw error;
    outcome = error.message;
  }
  if (typeof outcome !== "string") {
    const recordBytes = pack([request.load.toMap(), outcome.minions]).length;
    return parts.quota.takeJob(request.id, recordBytes) ? outcome : undefined;
  }
  const facts = { id: request.id, ...jobFacts(request.load) };
  parts.refusals.refused("peer", `refused a peer's job: ${outcome}`, facts);
  return undefined;
}

function orderOrRefusal(parts: Parts, { id, load }: MinionRequest): JobOrder | string {
  const { config, permissions, publisherAcl, accessKeys } = parts;
  const granted = permissions.grantedToMinion(config.salt.peer, id);
  if (granted.length === 0) return "the peer option gives this minion no rights";
  const [names, given, target] = [load.text("fun"), load.value("arg"), load.value("tgt")];
  if (names === undefined || !Array.isArray(given) || target === undefined) return "the request is incomplete";
  const functions = names.split(",");
  if (functions.some((name) => name.startsWith("publish"))) return "a published job may not publish";
  const fun = functions.length > 1 ? functions : names;
  const args = functions.length > 1 ? given.map((each) => splitWords(pyStr(each))) : given;
  const user = accessKeys.masterUser;
  if (publisherAcl.isBlacklisted(user, fun)) return "it is on publisher_acl_blacklist";

  const type = (load.text("tgt_type") ?? "glob").replace(/^node.*/s, "nodegroup");
  // The minions would read it as a pattern, even where it only spells out a value.
  if (type === "pillar_pcre") throw patternRefusal();
  const { minions, missing, hosts, refusal } = parts.targets.resolve(target, type, { fun, writtenBy: id });
  if (refusal) return parts.refusals.target(refusal, "a peer's target", { id });
  const isAllowed = (on: string[] | "any") => permissions.allow(granted, { fun, arg: args, minions: on });
  const confined = !isAllowed("any");
  if (confined && !isAllowed([...minions, ...hosts])) return "the peer option does not allow it";

  const { tgt, tgtType } = withoutNodegroups(target, type, config.salt.nodegroups);
  const noParse = load.value("no_parse");
  const unparsed = Array.isArray(noParse) ? noParse.map(pyStr) : [];
  const arg = withTimeLimit(MAX_ARGUMENT_PARSING_MS, () => parseInput(args, unparsed));
  const ret = [load.text("ret"), config.salt.ext_job_cache].filter(Boolean).join(",");
  // Syndics enforce the same rights on the minions that only they know.
  const rights = { authList: granted, confined };
  const actor = { user: null, source: id };
  return { fun, arg, tgt, tgtType, user, actor, minions, missing, ret, options: dict({ id }), ...rights };
}
