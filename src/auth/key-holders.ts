import { type Clock, systemClock } from "../util/clock.js";

/** Once no minion has fetched a new key for this long, the others are taken to be absent. */
const QUIET_MS = 3000;
/** Lets a minion open its job with the key that it has just been sent. */
const GRACE_MS = 300;

/**
 * Who was given one AES key by this master. A minion fetches a key when it meets a job that it cannot read, and loses
 * that job if the key is replaced first, so this also says when a replacement is safe.
 */
export class KeyHolders {
  /** False if others may hold the key too: it is older than this process, or a master that gave it out has gone. */
  complete = false;
  readonly #ids = new Set<string>();
  readonly #awaited: Set<string>;
  readonly #gapMs: number;
  readonly #clock: Clock;
  #rotatedAt = Number.NEGATIVE_INFINITY;
  #firstJobAt: number | undefined;
  #lastFetchAt = Number.NEGATIVE_INFINITY;

  /** `awaited` are the minions that may fetch the key. */
  constructor(awaited: Iterable<string>, gapSeconds: number, clock = systemClock) {
    this.#clock = clock;
    this.#awaited = new Set(awaited);
    this.#gapMs = gapSeconds * 1000;
  }

  /** Removals this soon after a rotation share the next one, unless a job comes between them. */
  get inGap(): boolean {
    return this.#clock.now() - this.#rotatedAt < this.#gapMs;
  }

  /** Minions are fetching this key in order to read a job. That ends one gap after the first job at the latest. */
  get fetching(): boolean {
    const now = this.#clock.now();
    if (this.#firstJobAt === undefined || now - this.#firstJobAt >= this.#gapMs) return false;
    return now - Math.max(this.#firstJobAt, this.#lastFetchAt) < (this.#awaited.size > 0 ? QUIET_MS : GRACE_MS);
  }

  mayInclude(id: string): boolean {
    return !this.complete || this.#ids.has(id);
  }

  noteGrant(id: string): void {
    this.#ids.add(id);
    if (this.#awaited.delete(id)) this.#lastFetchAt = this.#clock.now();
  }

  noteJob(): void {
    this.#firstJobAt ??= this.#clock.now();
  }

  noteRevoked(id: string): void {
    this.#awaited.delete(id);
  }

  /** The holders of the key that replaces this one. */
  next(accepted: ReadonlySet<string>): KeyHolders {
    // Without a job, no minion had a reason to fetch this key.
    const active = this.#firstJobAt === undefined ? [...this.#ids, ...this.#awaited] : [...this.#ids];
    const awaited = this.complete ? active.filter((id) => accepted.has(id)) : accepted;
    const next = new KeyHolders(awaited, this.#gapMs / 1000, this.#clock);
    next.complete = true;
    next.#rotatedAt = this.#clock.now();
    return next;
  }
}
