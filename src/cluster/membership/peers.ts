import { EventEmitter } from "node:events";
import type { Clock } from "../../util/clock.js";
import type { KeyReport } from "../replication/rotation.js";

/** A member that has gone is shown in `status`, and keeps others from draining, for this long. */
const REMEMBER_GONE_MS = 3_600_000;

/** A member's own state, sent in every beat. The field names are part of format 1. */
export interface MemberState {
  name: string;
  /** Goes into its jids. 0 until it has picked one. */
  number: number;
  /** It is synced with the cluster. */
  inStep: boolean;
  ready: boolean;
  /** It is draining or stopping. */
  out: boolean;
  left: boolean;
  subscribers: number;
  /** The journal entry since which it claims to be the leader, or 0. */
  dutySince: number;
  hasData: boolean;
  /** The host and port of its health port. */
  healthAt?: string | undefined;
  /** Always empty. A member of Brine 0.1 fails on a beat without it. */
  holds: never[];
  /** Both are missing from a member that runs Brine 0.1. */
  key?: KeyReport;
  keepsRecord?: true;
}

export interface PeerMember {
  boot: string;
  report: MemberState;
  /** Its last beat, and when that was read here. */
  beat: number;
  heardAt: number;
  /** By boot, the last beat that it had read of each member. */
  heard: Record<string, number>;
}

/** The other members, as the journal has shown them. */
export class PeerMembers extends EventEmitter<{ joined: [PeerMember]; gone: [PeerMember] }> {
  readonly #present = new Map<string, PeerMember>();
  readonly #goneAt = new Map<string, number>();
  readonly #clock: Clock;

  constructor(clock: Clock) {
    super();
    this.#clock = clock;
  }

  get all(): PeerMember[] {
    return [...this.#present.values()];
  }

  has(boot: string): boolean {
    return this.#present.has(boot);
  }

  /** The names of those that stopped or fell silent lately, and are not back. */
  get gone(): string[] {
    for (const [name, at] of this.#goneAt) if (this.#clock.now() - at > REMEMBER_GONE_MS) this.#goneAt.delete(name);
    return [...this.#goneAt.keys()].filter((name) => !this.all.some(({ report }) => report.name === name));
  }

  note(peer: PeerMember): void {
    const isNew = !this.#present.has(peer.boot);
    this.#present.set(peer.boot, peer);
    if (peer.report.left) this.remove(peer);
    else if (isNew) this.emit("joined", peer);
  }

  remove(peer: PeerMember): void {
    this.#present.delete(peer.boot);
    this.#goneAt.set(peer.report.name, this.#clock.now());
    this.emit("gone", peer);
  }
}
