// Tells the CLIs who is there, and what the master knows about a minion that is silent.

import { statSync } from "node:fs";
import type { EventBus } from "../events/bus.js";
import type { Presence, SignInRefusal, Unsubscription } from "../fleet/presence.js";
import type { Sightings } from "../fleet/sightings.js";
import type { JobCache } from "../jobs/cache.js";
import { isKeyFileName } from "../keys/folders.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import type { Runtime } from "../observability/runtime.js";
import { toPlain, type Value } from "../python-compat/value.js";
import { Targets } from "../targeting/targets.js";
import type { PublishPort, Subscriber } from "../transport/publish/port.js";
import { inTimeSlices } from "../util/time-slices.js";
import { unpack } from "../wire/codec.js";
import type { SaltDialect } from "../workers/dialect.js";

export interface Diagnosis {
  id: string;
  /** A fixed word for scripts, such as `key-pending`. */
  reason: string;
  /** For people. It does not name the minion, so that minions with the same problem can be grouped. */
  detail: string;
  /** The minion is not subscribed, while others are: what Salt calls "Not connected". */
  offline?: boolean;
}

export interface WhyParts extends Pick<Runtime, "config"> {
  /** Milliseconds since the epoch. */
  startedAt: number;
  dialect: Pick<SaltDialect, "minimumAuthVersion">;
  keys: MinionKeys;
  presence: Presence;
  sightings: Pick<Sightings, "connection">;
  targets: Pick<Targets, "resolve">;
  data: MinionDataCache;
  jobCache: Pick<JobCache, "job">;
  bus: EventBus;
  managerOf(id: string): string | undefined;
  publisher: Pick<PublishPort, "unreadyReason" | "subscriberCount" | "subscribersNamed">;
  role: { readonly holdReason: string | undefined };
}

type Finding = Omit<Diagnosis, "id">;

type UndeliveredJob = { jid: string; detail: string; at: number };

const timeOf = (epochMs: number): string => new Date(epochMs).toISOString().replace(/T(.*)\.\d+Z/, " $1 UTC");

const ENDINGS: Record<Unsubscription["reason"], string> = {
  closed: "was closed from its side",
  timeout: "was closed for taking no data (zmq_heartbeat_timeout)",
  "pub-hwm": "was closed for falling behind (pub_hwm)",
  "backlog-bytes": "was closed for falling behind (brine.publish.backlog_bytes)",
  protocol: "was closed for breaking the protocol",
  misnamed: "was closed since it may have been another minion's",
  dropped: "was closed by this master",
  "daemon-ended": "ended with the publish daemon",
};

function refusalFinding({ reason, version, detail, at }: SignInRefusal, parts: WhyParts): Finding {
  const causes = {
    "protocol-version": `it speaks protocol ${version} and minimum_auth_version is ${parts.dialect.minimumAuthVersion}; upgrade it`,
    "protocol-downgrade": `it spoke protocol ${version} with a key that has used protocol 3; upgrade it, or delete and accept its key`,
    "max-minions": `max_minions (${parts.config.salt.max_minions}) was reached`,
    algorithm: detail,
    decryption: detail,
  };
  return { reason, detail: `refused at ${timeOf(at)}: ${causes[reason]}` };
}

/** Diagnoses many minions from one snapshot of the master's state. */
class Diagnoser {
  readonly #namelessAt: Set<string>;
  readonly #denied: Set<string>;
  readonly #missedJob: Set<Value>;
  readonly #parts: WhyParts;
  readonly #undelivered: UndeliveredJob | undefined;

  constructor(parts: WhyParts, undelivered: UndeliveredJob | undefined) {
    this.#parts = parts;
    this.#undelivered = undelivered;
    this.#namelessAt = parts.presence.namelessAddresses();
    this.#denied = new Set(parts.keys.folders.list("denied"));
    const minions = undelivered && parts.jobCache.job(undelivered.jid)?.get("Minions");
    this.#missedJob = new Set(Array.isArray(minions) ? minions : []);
  }

  *diagnose(ids: string[]): Generator<void, Diagnosis[]> {
    const diagnoses: Diagnosis[] = [];
    for (const id of ids) {
      const manager = this.#parts.managerOf(id);
      const finding = this.#admission(manager ?? id) ?? this.#connections(manager ?? id);
      if (manager !== undefined) finding.detail = `a resource of the minion ${manager}: ${finding.detail}`;
      yield void diagnoses.push({ id, ...finding });
    }
    return diagnoses;
  }

  #admission(id: string): Finding | undefined {
    const { keys, presence } = this.#parts;
    if (keys.rejectedIds.has(id)) {
      return { reason: "key-rejected", detail: 'its key is rejected; "brine-key --include-rejected -a" accepts it' };
    }
    const refusal = presence.isConnected(id) ? undefined : presence.lastRefusal(id);
    if (refusal) return refusalFinding(refusal, this.#parts);
    if (keys.pendingIds.has(id))
      return { reason: "key-pending", detail: 'its key is pending; "brine-key -a" accepts it' };
    const deniedAt = this.#deniedAt(id);
    if (deniedAt !== undefined) {
      const cause = 'another host has the same id, or this one has a new key; compare them with "brine-key -f"';
      const detail = `a different key for this id was denied at ${timeOf(deniedAt)}: ${cause}`;
      return { reason: "key-denied", detail };
    }
    if (keys.acceptedIds.has(id)) return undefined;
    return { reason: "no-key", detail: "the master has no key for this id, in any state" };
  }

  /** A denied key stays on disk for good, so it counts only if the accepted one has not been heard from since. */
  #deniedAt(id: string): number | undefined {
    const { keys, presence } = this.#parts;
    if (!this.#denied.has(id) || !isKeyFileName(id) || presence.isConnected(id)) return undefined;
    const deniedAt = statSync(keys.folders.path("denied", id), { throwIfNoEntry: false })?.mtimeMs ?? 0;
    const mattersAfter = keys.acceptedIds.has(id) ? (presence.get(id)?.lastSeenAt ?? this.#parts.startedAt) : 0;
    return deniedAt > mattersAfter ? deniedAt : undefined;
  }

  #connections(id: string): Finding {
    const { presence, publisher, role } = this.#parts;
    const sighting = presence.get(id);
    const subscribers = publisher.subscribersNamed(id);
    const isHere = subscribers.length > 0 || sighting?.connected === true;
    if (subscribers.length === 0 && (presence.subscribedElsewhere.has(id) || (!isHere && presence.isConnected(id)))) {
      return { reason: "elsewhere", detail: "it is connected to another master of the cluster, which knows more" };
    }
    const departure = isHere ? undefined : this.#departure(id);
    if (departure) return departure;
    const undelivered = this.#undelivered;
    if (undelivered && this.#missedJob.has(id) && undelivered.at > (sighting?.lastSeenAt ?? 0)) {
      return { reason: "undelivered", detail: `job ${undelivered.jid} was undelivered (${undelivered.detail})` };
    }
    if (!isHere) return this.#remembered(id);
    const delay = publisher.unreadyReason ?? role.holdReason;
    if (delay) return { reason: "jobs-held", detail: `the master is not sending jobs just now: ${delay}` };
    return subscribers.length > 0 ? this.#subscribed(id, subscribers) : this.#notSubscribed(id);
  }

  #departure(id: string): Finding | undefined {
    const { presence } = this.#parts;
    const sighting = presence.get(id);
    const request = sighting && { address: sighting.address, at: sighting.disconnectedAt ?? sighting.lastSeenAt };
    const subscription = presence.lastUnsubscription(id);
    const last = request && request.at > (subscription?.at ?? 0) ? request : subscription;
    if (!last) return undefined;
    const how = subscription?.reason === "closed" ? "" : this.#ending(id);
    const detail = `disconnected at ${timeOf(last.at)}, from ${last.address}${how}`;
    return { reason: "disconnected", detail, offline: this.#isOffline(last.address) };
  }

  /** From before this master started, or from another member of its cluster. */
  #remembered(id: string): Finding {
    const seen = this.#parts.sightings.connection(id);
    if (seen?.disconnectedAt) {
      const detail = `disconnected at ${timeOf(seen.disconnectedAt)}, from ${seen.address}`;
      return { reason: "disconnected", detail, offline: this.#isOffline(seen.address) };
    }
    const last = seen ? `; last seen at ${timeOf(seen.lastSeenAt)}, from ${seen.address}` : "";
    return {
      reason: "not-seen",
      detail: `not seen since the master started at ${timeOf(this.#parts.startedAt)}${last}`,
    };
  }

  #subscribed(id: string, subscribers: readonly Subscriber[]): Finding {
    // Of two connections with one name, the older is most likely left over.
    const { address, backlogBytes } = subscribers.at(-1) as Subscriber;
    if (backlogBytes > 0) {
      return { reason: "backed-up", detail: `backed up: it has not taken ${backlogBytes} bytes sent to ${address}` };
    }
    const sighting = this.#parts.presence.get(id);
    const state = sighting?.connected ? "connected and subscribed" : `subscribed from ${address}`;
    const heard = sighting
      ? `last heard at ${timeOf(sighting.lastSeenAt)}`
      : "with no request since the master started";
    return { reason: "connected", detail: `${state}, ${heard}; if it is silent, the master cannot tell why` };
  }

  /** For a minion that calls in. */
  #notSubscribed(id: string): Finding {
    const { config, presence } = this.#parts;
    const { address = "" } = presence.get(id) ?? {};
    const port = `port ${config.salt.publish_port}`;
    if (this.#namelessAt.has(address)) {
      const detail = `cannot tell: it calls in from ${address}, where a subscriber on ${port} gave no name`;
      return { reason: "unknown", detail };
    }
    const detail = `it calls in from ${address}, but is not subscribed on ${port}${this.#ending(id)}; check firewalls on the way to that port`;
    return { reason: "not-subscribed", detail, offline: this.#isOffline(address) };
  }

  #ending(id: string): string {
    const last = this.#parts.presence.lastUnsubscription(id);
    return last ? `; its subscription ${ENDINGS[last.reason]} at ${timeOf(last.at)}` : "";
  }

  #isOffline(address: string): boolean {
    return this.#parts.publisher.subscriberCount > 0 && !this.#namelessAt.has(address);
  }
}

/** The ids that a target means, with those that it would mean if they had been let in. */
function idsOf(parts: WhyParts, { tgt, tgtType, delimiter }: Record<string, unknown>): string[] {
  const { config, data, keys } = parts;
  const target = Array.isArray(tgt) ? tgt.map(String) : String(tgt);
  const options = { delimiter: typeof delimiter === "string" ? delimiter : undefined };
  const accepted = parts.targets.resolve(target, String(tgtType), options);
  if (accepted.refusal) throw accepted.refusal;
  // A minion that is refused before its key is stored is found only by its exact id.
  const named = typeof target === "string" && parts.presence.lastRefusal(target) ? [target] : [];
  const others = new Set([...keys.pendingIds, ...keys.rejectedIds, ...keys.folders.list("denied"), ...named]);
  const unaccepted = new Targets({ config, data, accepted: () => others });
  const waiting = unaccepted.resolve(target, String(tgtType), { ...options, greedy: false });
  return [...new Set([...accepted.minions, ...accepted.missing, ...waiting.minions])].sort();
}

/** Gives the handler of the control command `why`. */
export function answerWhy(parts: WhyParts): (args: Record<string, unknown>) => Promise<Diagnosis[]> {
  const { bus } = parts;
  let lastUndelivered: UndeliveredJob | undefined;
  bus.on("event", ({ tag, data }) => {
    if (!tag.endsWith("/undelivered") || !/^salt\/job\/[^/]+\/undelivered$/.test(tag)) return;
    const { jid, detail } = toPlain(unpack(data)) as Record<string, unknown>;
    lastUndelivered = { jid: String(jid), detail: String(detail), at: Date.now() };
  });

  return async (args) => {
    const ids = Array.isArray(args.ids) ? args.ids.map(String) : idsOf(parts, args);
    // A caller that asks by ids has followed its own job, and an older one would only mislead it.
    return inTimeSlices(new Diagnoser(parts, args.ids ? undefined : lastUndelivered).diagnose(ids));
  };
}
