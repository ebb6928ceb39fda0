// Turns an order into a job for the delivery record: who must get it, until when, and who is worth waiting for.
import { randomUUID } from "node:crypto";
import type { Config } from "../../config/config.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import type { PublishPort } from "../../transport/publish/port.js";
import type { JobFacts, NewJob } from "./changes.js";
import { MIN_DEADLINE_MS } from "./limits.js";
import { shortDigest } from "./log.js";
import type { DeliveryRecord } from "./record.js";
import type { StandIns } from "./stand-ins.js";

/** Stock `salt` says that a minion did not return after 15 s. */
const STOCK_DEADLINE_MS = 13_000;
/** The part of `gather_job_timeout` in which a job may still be sent after a `find_job`: 8 s of 10. */
const SHARE_OF_GATHER = 0.8;

/** A job that has been authorised, announced and put in the job cache. */
export interface Order
  extends Pick<JobFacts, "jid" | "fun" | "user" | "grant" | "filtered" | "mayMatchAny" | "waits" | "quiet"> {
  load: Buffer;
  /** The caller's own, counted from now. */
  deadlineMs: number | undefined;
  /** For `saltutil.find_job`, the jid that it asks about. */
  asksAbout: string | undefined;
}

/** What a caller is told at once, so that it can decide whom to wait for. */
export interface Prospects {
  deadlineMs: number;
  /** Targets that are not subscribed, but were lately. */
  dropped: string[];
  gone: string[];
  /** The resources among the targets, each with the minion that manages it. */
  resources: JobFacts["resources"];
}

interface Parts {
  config: Config;
  keys: Pick<MinionKeys, "accepted" | "acceptedIds">;
  publisher: Pick<PublishPort, "subscribersNamed">;
  record: DeliveryRecord;
  standIns: StandIns;
  managerOf(id: string): string | undefined;
}

/** How long after a `find_job` its caller still waits, with a margin. */
export function gatherMs({ salt }: Config): number {
  return Math.max(MIN_DEADLINE_MS, salt.gather_job_timeout * 1000 * SHARE_OF_GATHER);
}

export function describeJob(
  parts: Parts,
  { load, deadlineMs, asksAbout, ...order }: Order,
  targets: readonly string[],
) {
  const { config, keys, managerOf, publisher, record, standIns } = parts;
  const acceptedAt = Date.now();
  // Most targets are here, and one look-up says all that is needed of those.
  const isHere = (id: string) => {
    const minion = record.minions.get(id);
    return minion?.isAccepted === true && minion.links.size > 0;
  };
  const notHere = targets.filter((id) => !isHere(id));
  const keyless = new Set(notHere.filter((id) => !keys.acceptedIds.has(id)));
  const minions = keyless.size === 0 ? targets : targets.filter((id) => !keyless.has(id));
  const resources = [...keyless].flatMap((id) => {
    const manager = managerOf(id);
    return manager === undefined ? [] : [[id, manager] as const];
  });
  const managers = resources.map(([, manager]) => manager);
  const withManagers = (ids: readonly string[]) => (managers.length === 0 ? ids : [...new Set([...ids, ...managers])]);
  const receivers = withManagers(minions);
  const absent = withManagers(notHere).filter((id) => !keyless.has(id) && !record.minions.get(id)?.links.size);
  const proxied = new Set(standIns.proxied(absent));
  const syndics = standIns.syndics().filter((id) => !order.waits || receivers.includes(id));
  const deltaproxies = proxied.size > 0 && !order.waits ? standIns.deltaproxies() : [];

  const holdMs = Math.min(config.brine.publish.hold_seconds * 1000, asksAbout ? gatherMs(config) : Infinity);
  const job: NewJob = {
    ...order,
    ...{ ref: randomUUID(), load: load.toString("base64"), acceptedAt, minions, resources },
    deadline: acceptedAt + (deadlineMs ?? (asksAbout ? gatherMs(config) : Math.max(holdMs, STOCK_DEADLINE_MS))),
    holdUntil: deadlineMs === undefined ? acceptedAt + holdMs : undefined,
    relays: order.waits ? [] : [...syndics, ...deltaproxies],
    relayed: syndics.length > 0,
    keyDigests: order.waits ? receivers.map((id) => [id, shortDigest(keys.accepted(id)?.digest ?? "")]) : undefined,
  };

  const mayHaveStandIn = (id: string) =>
    record.hasNamelessLinks || proxied.has(id) || (job.relayed && record.minions.get(id)?.route !== "own");
  const since = acceptedAt - config.brine.publish.absent_seconds * 1000;
  const isExpected = (id: string) =>
    (record.expected.get(id) ?? 0) > since || publisher.subscribersNamed(id).length > 0;
  const withResources = (ids: string[]) => {
    const chosen = new Set(ids);
    return ids.length === 0 ? [] : targets.filter((id) => chosen.has(managerOf(id) ?? id));
  };
  const dropped = withResources(absent.filter(isExpected));
  return { job, dropped, gone: withResources(absent.filter((id) => !isExpected(id) && !mayHaveStandIn(id))) };
}
