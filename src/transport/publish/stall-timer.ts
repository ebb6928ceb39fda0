import { type Inspection, inspect } from "../../os/proc.js";
import { Fault, type FaultKind } from "./fault.js";

/** A daemon that uses more of a core than this is working, not stuck. */
const BUSY_CPU_SHARE = 0.1;
/** One round of writes to a large fleet can take seconds, and the watchdog's subscriber may be the last in it. */
const BUSY_MS_PER_CONNECTION = 3;
const TICKS_PER_LIMIT = 12;

/** Something that the daemon must do in time. `failure` completes "the publish daemon has ..." if it does not. */
export interface Deadline {
  kind: FaultKind;
  failure: string;
  /** Time that it may take before the limit starts to run. */
  graceMs?: number;
}

interface StallTimerOptions {
  limitMs: number;
  pid: number | undefined;
  /** The daemon has more descriptors open than a moment ago. */
  onGrowth(): void;
  onTick(tickMs: number): void;
  onOverdue(fault: Fault): void;
}

/**
 * Deadlines that blame the daemon only for its own delay. Time is counted in ticks of a timer, not by the clock:
 * a master that is busy or suspended counts fewer ticks, and reads its sockets between any two.
 */
export class StallTimer {
  readonly #options: StallTimerOptions;
  readonly #clocks = new Map<Deadline, { waitedMs: number; excusedMs: number }>();
  readonly #tickMs: number;
  readonly #timer: NodeJS.Timeout;
  #lastSeen: Inspection | undefined;

  constructor(options: StallTimerOptions) {
    this.#options = options;
    this.#tickMs = Math.min(250, options.limitMs / TICKS_PER_LIMIT);
    this.#timer = setInterval(() => this.#tick(), this.#tickMs);
  }

  /** Starts the deadline's clock, or starts it again. */
  expect(deadline: Deadline): void {
    this.#clocks.set(deadline, { waitedMs: -(deadline.graceMs ?? 0), excusedMs: 0 });
  }

  /** Starts the clock again after progress, if it is running. */
  extend(deadline: Deadline): void {
    if (this.#clocks.has(deadline)) this.expect(deadline);
  }

  settle(deadline: Deadline): void {
    this.#clocks.delete(deadline);
  }

  /** A deadline that has used half of its time: enough to fail readiness, not yet to kill. */
  get late(): Deadline | undefined {
    return [...this.#clocks].find(([, { waitedMs }]) => waitedMs > this.#options.limitMs / 2)?.[0];
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#clocks.clear();
  }

  #tick(): void {
    const { limitMs, onOverdue, onTick } = this.#options;
    const allowanceMs = this.#busyAllowanceMs();
    for (const [deadline, clock] of this.#clocks) {
      if (clock.excusedMs + this.#tickMs <= allowanceMs) clock.excusedMs += this.#tickMs;
      else clock.waitedMs += this.#tickMs;
      if (clock.waitedMs <= limitMs) continue;
      const { kind, failure, graceMs = 0 } = deadline;
      this.expect(deadline);
      onOverdue(new Fault(kind, `has ${failure} for ${Math.round(limitMs + graceMs + clock.excusedMs) / 1000} s`));
    }
    onTick(this.#tickMs);
  }

  /** How much longer the daemon may take in all, if it is at work just now. */
  #busyAllowanceMs(): number {
    const keptWaiting = [...this.#clocks.values()].some(({ waitedMs }) => waitedMs > 0);
    const before = this.#lastSeen;
    const now = keptWaiting ? inspect(this.#options.pid) : undefined;
    this.#lastSeen = now;
    if (!before || !now) return 0;
    if (now.descriptors > before.descriptors) this.#options.onGrowth();
    const busy = now.runnable || now.cpuMs - before.cpuMs > this.#tickMs * BUSY_CPU_SHARE;
    return busy ? now.descriptors * BUSY_MS_PER_CONNECTION : 0;
  }
}
