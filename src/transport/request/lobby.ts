/** Greetings stand back for at most this long, so that a flood of connections cannot stop them. */
const STAND_BACK_MS = 100;
/** Few, since each greeting brings work to the turns that follow. */
const PER_TURN = 32;
/** Connections that have been closed meanwhile wait here too, so the limit on open ones is no bound. */
const MAX_WAITING = 16_000;

interface Guest {
  greet(): void;
}

/**
 * Connections that are accepted and not yet greeted. Node accepts one in each turn of its loop, and a fleet that
 * connects at once overflows the kernel's queue unless those turns are short. A caller would then wait seconds for TCP's retries.
 */
export class Lobby {
  /** From this host, as stock `salt` is. The newest goes first, in case a proxy here brings the fleet too. */
  readonly #own: Guest[] = [];
  readonly #others: Guest[] = [];
  #hasNewGuest = false;
  #standsBackUntil: number | undefined;

  add(guest: Guest, isFromThisHost: boolean): void {
    const queue = isFromThisHost ? this.#own : this.#others;
    if (queue.push(guest) > MAX_WAITING) queue.shift()?.greet();
    this.#hasNewGuest = true;
    if (this.#standsBackUntil !== undefined) return;
    this.#standsBackUntil = performance.now() + STAND_BACK_MS;
    setImmediate(this.#turn);
  }

  readonly #turn = (): void => {
    const now = performance.now();
    if (!this.#hasNewGuest || now >= (this.#standsBackUntil as number)) {
      for (let greeted = 0; greeted < PER_TURN; greeted++) (this.#own.pop() ?? this.#others.shift())?.greet();
      this.#standsBackUntil = now + STAND_BACK_MS;
    }
    this.#hasNewGuest = false;
    if (this.#own.length + this.#others.length > 0) setImmediate(this.#turn);
    else this.#standsBackUntil = undefined;
  };
}
