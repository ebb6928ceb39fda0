import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

/** How long work may go on before the event loop gets to its sockets and timers. */
const SLICE_MS = 5;
/** What each account may use in one round. */
const QUANTUM_MS = 1;
/**
 * Work cannot be interrupted, and a new connection needs several turns of the loop before its request is even read.
 * So after a long piece of work, the accounts that have done any rest for a part of its time. Node accepts one
 * connection in each turn, so they rest longer while more are waiting.
 */
const REST = { afterMs: 10, share: 0.25, shareWhileAccepting: 5 };

interface Account {
  creditMs: number;
  costly: boolean;
  waiting: { start(): void; bytes: number }[];
  waitingBytes: number;
}

/**
 * Shares the main thread between accounts by the time that their work takes (deficit round robin), and keeps each turn
 * of the loop short. Node reads every socket that is ready before it does anything else, so a fleet that asks all at
 * once would otherwise keep probes, timers and new connections waiting for seconds.
 */
export class FairScheduler {
  /** The accounts that have waiting work or negative credit, in the order in which they run next. */
  readonly #accounts = new Map<string, Account>();
  #length = 0;
  #draining = false;
  #sliceEnd: number | undefined;
  #restEnd = 0;
  #latestRestEnd = 0;
  /** Connections that were accepted in this turn of the loop or the last. */
  #arrivals = 0;
  /** Whose work is on the stack. */
  #running: string | undefined;
  /** Who pays for the time since `#billedSince`. */
  #billed: string | undefined;
  #billedSince = 0;

  get length(): number {
    return this.#length;
  }

  waitingBytes(name: string): number {
    return this.#accounts.get(name)?.waitingBytes ?? 0;
  }

  noteConnection(): void {
    if (performance.now() >= this.#latestRestEnd) return;
    this.#arrivals += 1;
    setImmediate(() => setImmediate(() => this.#arrivals--));
  }

  /** Does the work now if nobody waits and this turn has time left. Each account's work starts in order of arrival. */
  run<T>(name: string, bytes: number, work: () => T | Promise<T>): T | Promise<T> {
    if (name === this.#running) return work();
    // While earlier work is still billed for its continuations, its cost is unknown, so new work queues.
    const isFree = !this.#draining && this.#billed === this.#running;
    if (isFree && this.#hasTime() && !this.#rests(this.#accounts.get(name))) return this.#runNow(name, work);
    return this.#enqueue(name, bytes, work, "push");
  }

  /** For work that is running and has many items. After each quantum the rest is queued ahead of the account's other work. */
  each<Item>(name: string, items: readonly Item[], visit: (item: Item) => void): null | Promise<null> {
    let next = 0;
    const visitSome = (): null | Promise<null> => {
      for (const until = performance.now() + QUANTUM_MS; next < items.length; ) {
        visit(items[next++] as Item);
        if (next < items.length && performance.now() >= until) return this.#enqueue(name, 0, visitSome, "unshift");
      }
      return null;
    };
    return visitSome();
  }

  #enqueue<T>(name: string, bytes: number, work: () => T | Promise<T>, place: "push" | "unshift"): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const start = (): void => {
        try {
          resolve(work());
        } catch (error) {
          reject(error);
        }
      };
      const account = this.#account(name);
      account.waiting[place]({ start, bytes });
      account.waitingBytes += bytes;
      this.#length += 1;
      if (!this.#draining) void this.#drain();
    });
  }

  #runNow<T>(name: string, work: () => T | Promise<T>): T | Promise<T> {
    let result: T | Promise<T> | undefined;
    this.#bill(name);
    this.#running = name;
    try {
      result = work();
      return result;
    } finally {
      this.#running = undefined;
      if (result instanceof Promise) queueMicrotask(() => process.nextTick(() => this.#bill(undefined)));
      else this.#bill(undefined);
    }
  }

  async #drain(): Promise<void> {
    this.#draining = true;
    let sliceEnd = 0;
    let resting = 0;
    // An account that is set again goes to the end, so this goes round until nothing waits.
    for (const [name, account] of this.#accounts) {
      if (this.#length === 0) break;
      resting = this.#rests(account) ? resting + 1 : 0;
      if (resting === 0) account.creditMs += QUANTUM_MS;
      else if (resting % this.#accounts.size === 0) await sleep(1);
      while (resting === 0 && account.creditMs > 0) {
        const work = account.waiting.shift();
        if (!work) break;
        if (performance.now() >= sliceEnd) {
          await nextTurn();
          sliceEnd = performance.now() + SLICE_MS;
        }
        account.waitingBytes -= work.bytes;
        this.#length -= 1;
        this.#bill(name);
        this.#running = name;
        work.start();
        this.#running = undefined;
        // The account also pays for what the work does after its own awaits.
        await new Promise((resolve) => process.nextTick(resolve));
        this.#bill(undefined);
      }
      this.#accounts.delete(name);
      if (account.waiting.length > 0 || account.creditMs < 0) this.#accounts.set(name, account);
    }
    this.#draining = false;
  }

  /** Charges the time that has passed, and starts the clock for `next`. */
  #bill(next: string | undefined): void {
    const now = performance.now();
    const usedMs = now - this.#billedSince;
    if (this.#billed !== undefined && (this.#draining || usedMs > QUANTUM_MS)) {
      const account = this.#account(this.#billed);
      account.creditMs -= usedMs;
      if (usedMs > REST.afterMs) {
        account.costly = true;
        this.#restEnd = Math.max(this.#restEnd, now + usedMs * REST.share);
        this.#latestRestEnd = Math.max(this.#latestRestEnd, now + usedMs * REST.shareWhileAccepting);
      }
    }
    this.#billed = next;
    this.#billedSince = now;
  }

  #account(name: string): Account {
    let account = this.#accounts.get(name);
    if (!account) {
      account = { creditMs: 0, costly: false, waiting: [], waitingBytes: 0 };
      this.#accounts.set(name, account);
    }
    return account;
  }

  #rests(account: Account | undefined): boolean {
    return account?.costly === true && this.#isRestTime();
  }

  #isRestTime(): boolean {
    return this.#arrivals > 0 || performance.now() < this.#restEnd;
  }

  #hasTime(): boolean {
    if (this.#sliceEnd !== undefined) return performance.now() < this.#sliceEnd;
    this.#sliceEnd = performance.now() + SLICE_MS;
    setImmediate(() => {
      this.#sliceEnd = undefined;
      // Nobody was waiting, so the time that accounts have used is forgotten.
      if (!this.#draining && this.#accounts.size > 0 && !this.#isRestTime()) this.#accounts.clear();
    });
    return true;
  }
}
