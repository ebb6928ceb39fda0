import type { Logger } from "../../observability/log.js";
import { CHANGES, type Findings, type Roster, type Subscriber } from "./roster.js";

const MOST_NAMED = 20;
/** A peer can fall behind at will, so each kind of line is logged for an address at most once in this time. */
const REPEAT_AFTER_MS = 60_000;
/** A minion signs in before it subscribes, and waits up to 11 s before it subscribes again. */
const SUBSCRIBE_MARGIN = 2;

const MESSAGES = {
  slow: "subscribers are not keeping up with the publish port",
  dropping: "publications are being dropped for subscribers whose queue is full (pub_hwm)",
  recovered: "slow subscribers have caught up",
  closed: "slow subscribers were disconnected, and lost what was queued for them",
  unnamed: "publications were dropped for subscribers that have since caught up or left (pub_hwm)",
  unsubscribed: "minions are not receiving jobs: they are connected to the request port, but not to the publish port",
};

interface ReportOptions {
  roster: Roster;
  log: Logger;
  holdMs: number;
  /** The minions that may be the subscriber at an address. */
  idsAt(address: string): string[];
  /** The addresses of the minions that ought to be subscribed here. */
  expectedAddresses(): Iterable<string>;
}

/** Adds minion ids to the addresses that the roster finds, for the log and for `brine-master status`. */
export class SubscriberReports {
  readonly #options: ReportOptions;
  readonly #loggedAt = new Map<string, number>();
  #absences = new Map<string, { since: number; reported: boolean }>();

  constructor(options: ReportOptions) {
    this.#options = options;
    options.roster.on("surveyed", (findings) => this.#review(findings));
  }

  get slow(): Subscriber[] {
    return this.#options.roster.subscribers.filter(({ slow }) => slow);
  }

  /** Addresses from which minions make requests, and nothing has subscribed for a good while. */
  get unsubscribed(): { address: string }[] {
    return [...this.#absences].filter(([, { reported }]) => reported).map(([address]) => ({ address }));
  }

  /** The first few, each with the ids at its address. */
  named<T extends { address: string }>(peers: T[]): (T & { ids: string[] })[] {
    return peers.slice(0, MOST_NAMED).map((peer) => ({
      ...peer,
      ids: this.#options.idsAt(peer.address).slice(0, MOST_NAMED),
    }));
  }

  #review(findings: Findings): void {
    const now = performance.now();
    for (const [key, at] of this.#loggedAt) if (now - at > REPEAT_AFTER_MS) this.#loggedAt.delete(key);
    for (const change of CHANGES) this.#log(change, findings[change]);
    if (findings.unnamedDrops > 0 && this.#shouldLog("unnamed")) {
      this.#options.log.warn({ droppedAtLeast: findings.unnamedDrops }, MESSAGES.unnamed);
    }
    if (findings.tableRead) this.#log("unsubscribed", this.#newlyUnsubscribed(now));
  }

  #newlyUnsubscribed(now: number): { address: string }[] {
    const { roster, holdMs, expectedAddresses } = this.#options;
    const subscribed = new Set(roster.subscribers.map(({ address }) => address));
    const known = this.#absences;
    const found: { address: string }[] = [];
    this.#absences = new Map();
    for (const address of expectedAddresses()) {
      if (subscribed.has(address)) continue;
      const absence = known.get(address) ?? { since: now, reported: false };
      this.#absences.set(address, absence);
      if (absence.reported) continue;
      absence.reported = now - absence.since > holdMs * SUBSCRIBE_MARGIN;
      if (absence.reported) found.push({ address });
      else roster.surveySoon();
    }
    return found;
  }

  #log(kind: keyof typeof MESSAGES, peers: { address: string }[]): void {
    const fresh = peers.filter(({ address }) => this.#shouldLog(`${kind} ${address}`));
    if (fresh.length === 0) return;
    const level = kind === "recovered" ? "info" : "warn";
    this.#options.log[level]({ count: peers.length, peers: this.named(fresh) }, MESSAGES[kind]);
  }

  #shouldLog(key: string): boolean {
    if (this.#loggedAt.has(key)) return false;
    this.#loggedAt.set(key, performance.now());
    return true;
  }
}
