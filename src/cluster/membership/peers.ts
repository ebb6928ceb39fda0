import { EventEmitter } from "node:events";
import type { KeyReport } from "../replication/rotation.js";

/** Shown in `status`, and counted as out for a drain, for this long. */
const REMEMBER_GONE_MS = 3_600_000;

/** Jobs wait until the cluster has `total` subscribers again, or the time is up. */
export interface Hold {
  id: string;
  total: number;
  leftMs: number;
}

/** What a member says of itself in every beat. */
export interface Report {
  name: string;
  /** Goes into its jids. 0 until it has picked one. */
  number: number;
  inStep: boolean;
  ready: boolean;
  /** It is draining or stopping. */
  out: boolean;
  left: boolean;
  subscribers: number;
  /** Where in the journal it claimed the work that must happen once, or 0. */
  dutySince: number;
  hasData: boolean;
  holds: Hold[];
  /** Missing from a member that runs Brine 0.1. */
  key?: KeyReport;
}

export interface Fellow {
  boot: string;
  report: Report;
  /** Its last beat, and when that was read here. */
  beat: number;
  heardAt: number;
  /** By boot, the last beat that it had read of each member. */
  heard: Record<string, number>;
}

/** The other members, as the journal has shown them. */
export class Members extends EventEmitter<{ joined: [Fellow]; gone: [Fellow] }> {
  readonly #present = new Map<string, Fellow>();
  readonly #goneAt = new Map<string, number>();

  get all(): Fellow[] {
    return [...this.#present.values()];
  }

  has(boot: string): boolean {
    return this.#present.has(boot);
  }

  /** The names of those that stopped or fell silent lately, and are not back. */
  get gone(): string[] {
    for (const [name, at] of this.#goneAt) if (performance.now() - at > REMEMBER_GONE_MS) this.#goneAt.delete(name);
    return [...this.#goneAt.keys()].filter((name) => !this.all.some(({ report }) => report.name === name));
  }

  note(fellow: Fellow): void {
    const isNew = !this.#present.has(fellow.boot);
    this.#present.set(fellow.boot, fellow);
    if (fellow.report.left) this.remove(fellow);
    else if (isNew) this.emit("joined", fellow);
  }

  remove(fellow: Fellow): void {
    this.#present.delete(fellow.boot);
    this.#goneAt.set(fellow.report.name, performance.now());
    this.emit("gone", fellow);
  }
}
