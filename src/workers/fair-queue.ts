export interface Queued {
  readonly caller: string;
  readonly request: Buffer;
}

interface QueueLimits {
  readonly items: number;
  readonly itemsPerCaller: number;
  readonly bytes: number;
}

/** Serves callers round-robin, and each caller's items in their order. */
export class FairQueue<T extends Queued> {
  readonly #byCaller = new Map<string, Set<T>>();
  #size = 0;
  #bytes = 0;
  readonly #limits: QueueLimits;

  constructor(limits: QueueLimits) {
    this.#limits = limits;
  }

  get size(): number {
    return this.#size;
  }

  /** `false` if there is no room. */
  add(item: T): boolean {
    const items = this.#byCaller.get(item.caller) ?? new Set();
    const limits = this.#limits;
    if (this.#size >= limits.items || items.size >= limits.itemsPerCaller || this.#bytes >= limits.bytes) return false;
    this.#byCaller.set(item.caller, items.add(item));
    this.#size += 1;
    this.#bytes += item.request.length;
    return true;
  }

  /** The next item, among the callers that `isEligible` accepts. */
  peek(isEligible: (caller: string) => boolean = () => true): T | undefined {
    for (const [caller, [first]] of this.#byCaller) if (isEligible(caller)) return first;
    return undefined;
  }

  /** Also sends the item's caller to the back. */
  remove(item: T): boolean {
    const items = this.#byCaller.get(item.caller);
    if (!items?.delete(item)) return false;
    this.#byCaller.delete(item.caller);
    if (items.size > 0) this.#byCaller.set(item.caller, items);
    this.#size -= 1;
    this.#bytes -= item.request.length;
    return true;
  }
}
