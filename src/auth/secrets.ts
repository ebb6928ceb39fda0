import type { AcceptedKey } from "../keys/minion-keys.js";
import type { Crypticle } from "../wire/crypticle.js";

/** The symmetric keys: one master keeps them on its disk, a cluster in its shared log. */
export interface Secrets {
  /** The key of publications, and of requests under protocol 2. */
  readonly shared: Crypticle;
  /** Hands the keys to a minion that is signing in, and returns its session key. */
  grant(key: AcceptedKey): Crypticle;
  /** The session keys that this minion's requests may use now. */
  sessionsOf(key: AcceptedKey): readonly Crypticle[];
  /** Asks for a new shared key. Requests that come close together share one rotation. */
  requestRotation(): void;
}

/** Rotates at once, then at most once in each gap, since every rotation makes the whole fleet sign in. */
export class RotationPacer {
  private rotatedAt = Number.NEGATIVE_INFINITY;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly gapSeconds: number,
    private readonly rotate: () => void,
  ) {}

  get inGap(): boolean {
    return this.waitMs > 0;
  }

  request(): void {
    if (this.timer) return;
    if (this.inGap) this.timer = setTimeout(() => this.now(), this.waitMs);
    else this.now();
  }

  /** Also for a rotation that happened elsewhere. */
  noteRotation(): void {
    this.stop();
    this.rotatedAt = performance.now();
  }

  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  private get waitMs(): number {
    return this.rotatedAt + this.gapSeconds * 1000 - performance.now();
  }

  private now(): void {
    this.noteRotation();
    this.rotate();
  }
}
