import { explain } from "../jobs/delivery/states.js";

/** What the master says of a target that has not returned. */
export interface ReportedState {
  state: string;
  reason?: string | undefined;
}

/** A target that gave no return. */
export interface Unanswered {
  id: string;
  /** `did-not-run` is certain and final, so the job is safe to repeat there. */
  state: "did-not-run" | "uncertain";
  /** A fixed word for programs, such as `not-connected`. */
  reason: string;
  detail: string;
}

/** Each target is in one of these. `returned` are those that succeeded. */
export interface JobCounts {
  returned: number;
  failed: number;
  running: number;
  waiting: number;
  silent: number;
}

/** The reasons that the master's record does not have. */
const OWN_REASONS = new Map([
  ["no-key", "it has no accepted key"],
  ["not-awaited", "the caller did not wait for it to the end"],
  ["master-away", "the master could not be asked whether it was sent the job"],
  ["return-missed", "the master has had its return, but the job cache does not hold it"],
]);

export const describeReason = (reason: string): string => OWN_REASONS.get(reason) ?? explain(reason);

/** Where each target of one job stands, as far as its caller knows. */
export class JobTargets {
  /** Those from which a return may still come. */
  readonly awaited: Set<string>;
  /** Those of `awaited` that have not been sent the job. */
  readonly waiting: Set<string>;
  /** Those of `waiting` that have been away for so long that nobody expects them back. */
  readonly gone: Set<string>;
  readonly returned = new Set<string>();
  /** For each one that the master has given up, the reason. */
  readonly didNotRun = new Map<string, string>();
  /** When a target was last sent the job, on the clock of `performance.now`. */
  lastSentAt = Number.NEGATIVE_INFINITY;
  /** Whether a target has got the job since the minions were last asked about it. */
  hasUnasked = false;
  /** Those that were asked whether they run the job, and did not say so. */
  #silent = new Set<string>();
  #failed = 0;

  constructor(minions: string[], absent: string[], gone: string[]) {
    this.awaited = new Set(minions);
    this.waiting = new Set([...absent, ...gone].filter((id) => this.awaited.has(id)));
    this.gone = new Set(gone.filter((id) => this.waiting.has(id)));
  }

  get sent(): string[] {
    return [...this.awaited].filter((id) => !this.waiting.has(id));
  }

  get anySent(): boolean {
    return this.awaited.size > this.waiting.size;
  }

  get counts(): JobCounts {
    return {
      returned: this.returned.size - this.#failed,
      failed: this.#failed,
      running: this.awaited.size - this.waiting.size - this.#silent.size,
      waiting: this.waiting.size,
      silent: this.#silent.size + this.didNotRun.size,
    };
  }

  noteReturn(id: string, hasFailed: boolean): void {
    this.#remove(id);
    this.didNotRun.delete(id);
    this.returned.add(id);
    if (hasFailed) this.#failed++;
  }

  noteSilent(ids: string[]): void {
    this.#silent = new Set(ids.filter((id) => this.awaited.has(id) && !this.waiting.has(id)));
  }

  /** For a target that has just been sent the job, or that a syndic or a later round of a batch has named. */
  noteSent(id: string): void {
    if (this.returned.has(id)) return;
    this.#remove(id);
    this.didNotRun.delete(id);
    this.awaited.add(id);
    this.hasUnasked = true;
    this.lastSentAt = performance.now();
  }

  noteState(id: string, { state, reason = "" }: ReportedState): void {
    if (!this.awaited.has(id)) return;
    if (state === "did-not-run") {
      this.#remove(id);
      this.didNotRun.set(id, reason);
    } else if (state === "waiting") {
      this.#silent.delete(id);
      this.waiting.add(id);
    } else if (this.waiting.delete(id)) {
      this.gone.delete(id);
      this.hasUnasked = true;
      if (state === "sent") this.lastSentAt = performance.now();
    }
  }

  #remove(id: string): void {
    for (const set of [this.awaited, this.waiting, this.gone, this.#silent]) set.delete(id);
  }
}
