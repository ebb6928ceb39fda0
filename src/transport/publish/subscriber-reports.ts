import type { Logger } from "../../observability/log.js";
import type { CloseReason } from "./daemon-protocol.js";
import type { Subscriber } from "./port.js";
import type { Roster } from "./roster.js";

const MOST_NAMED = 20;
/** A peer can fall behind at will, so each kind of line is logged for it at most once a minute. */
const REPEAT_AFTER_MS = 60_000;

const MESSAGES = {
  slow: "subscribers are not keeping up with the publish port",
  recovered: "slow subscribers have caught up",
  "pub-hwm": "slow subscribers were disconnected, since their queue was full (pub_hwm)",
  "backlog-bytes": "slow subscribers were disconnected, since they held too much memory (brine.publish.backlog_bytes)",
  timeout: "slow subscribers were disconnected, since they took no data (zmq_heartbeat_timeout)",
  unsubscribed: "minions are not receiving jobs: they are connected to the request port, but not to the publish port",
};
const LOGGED_CLOSES = ["pub-hwm", "backlog-bytes", "timeout"] as const satisfies CloseReason[];

/** `ids` is empty for a subscriber that gave no name, or one that is no accepted minion's. */
interface Peer {
  address: string;
  ids: string[];
}

interface ReportOptions {
  roster: Roster;
  log: Logger;
  /** How long a minion may call in without being subscribed. */
  graceMs: number;
  isAccepted(id: string): boolean;
  /** The minions that ought to be subscribed here, and are not. */
  unsubscribed(): Iterable<[id: string, address: string]>;
}

/** Names the minions that are slow or not subscribed, in the log and for `brine-master status`. */
export class SubscriberReports {
  readonly #options: ReportOptions;
  readonly #loggedAt = new Map<string, number>();
  #absences = new Map<string, Peer & { since: number; reported: boolean }>();

  constructor(options: ReportOptions) {
    this.#options = options;
    const { roster } = options;
    roster.on("slow", (subscribers) => this.#log("slow", this.#describe(subscribers)));
    roster.on("recovered", (subscribers) => this.#log("recovered", this.#describe(subscribers)));
    roster.on("departed", (departures) => {
      for (const kind of LOGGED_CLOSES) {
        const closed = departures.filter(({ reason }) => reason === kind);
        this.#log(kind, this.#describe(closed.map(({ subscriber }) => subscriber)));
      }
    });
  }

  /** Minions that make requests, and have not been subscribed for a good while. */
  get unsubscribed(): Peer[] {
    return [...this.#absences.values()]
      .filter(({ reported }) => reported)
      .map(({ address, ids }) => ({ address, ids }));
  }

  /** The first few of each kind. */
  get named(): { slow: Peer[]; notReceiving: Peer[] } {
    return {
      slow: this.#describe(this.#options.roster.slow.slice(0, MOST_NAMED)),
      notReceiving: this.unsubscribed.slice(0, MOST_NAMED),
    };
  }

  review(): void {
    const now = performance.now();
    for (const [key, at] of this.#loggedAt) if (now - at > REPEAT_AFTER_MS) this.#loggedAt.delete(key);
    const known = this.#absences;
    const found: Peer[] = [];
    this.#absences = new Map();
    for (const [id, address] of this.#options.unsubscribed()) {
      const absence = known.get(id) ?? { address, ids: [id], since: now, reported: false };
      this.#absences.set(id, absence);
      if (absence.reported || now - absence.since <= this.#options.graceMs) continue;
      absence.reported = true;
      found.push({ address, ids: [id] });
    }
    this.#log("unsubscribed", found);
  }

  #describe(subscribers: readonly Subscriber[]): Peer[] {
    return subscribers.map(({ id, address, port, backlogBytes }) => {
      return { address, port, backlogBytes, ids: id !== undefined && this.#options.isAccepted(id) ? [id] : [] };
    });
  }

  #log(kind: keyof typeof MESSAGES, peers: Peer[]): void {
    const keyOf = ({ address, ids }: Peer): string => `${kind} ${ids[0] ?? address}`;
    const fresh = peers.filter((peer) => !this.#loggedAt.has(keyOf(peer)));
    if (fresh.length === 0) return;
    for (const peer of fresh) this.#loggedAt.set(keyOf(peer), performance.now());
    const level = kind === "recovered" ? "info" : "warn";
    this.#options.log[level]({ count: peers.length, peers: fresh.slice(0, MOST_NAMED) }, MESSAGES[kind]);
  }
}
