const MAX_BYTES = 256 * 1024 * 1024;
const KEEP_MS = 60_000;

interface Holder {
  bytes: number;
  /** Oldest first. */
  readonly names: Set<string>;
}

/** Returns that were trimmed on the bus and are not in the job cache, kept briefly for the caller to fetch. */
export class WholeReturns {
  readonly #kept = new Map<string, { data: Buffer; sender: string; expiry: NodeJS.Timeout }>();
  readonly #holders = new Map<string, Holder>();
  #bytes = 0;

  /** Room is made at the cost of the sender that holds most. The newest return stays, however large it is. */
  keep(jid: string, id: string, data: Buffer, sender: string): void {
    const name = `${jid}/${id}`;
    this.#drop(name);
    while (this.#bytes > MAX_BYTES) {
      const [oldest = ""] = [...this.#holders.values()].reduce((a, b) => (b.bytes > a.bytes ? b : a)).names;
      this.#drop(oldest);
    }
    const holder = this.#holders.get(sender) ?? { bytes: 0, names: new Set() };
    this.#holders.set(sender, holder);
    holder.names.add(name);
    holder.bytes += data.length;
    this.#bytes += data.length;
    this.#kept.set(name, { data, sender, expiry: setTimeout(() => this.#drop(name), KEEP_MS).unref() });
  }

  get(jid: string, id: string): Buffer | undefined {
    return this.#kept.get(`${jid}/${id}`)?.data;
  }

  #drop(name: string): void {
    const kept = this.#kept.get(name);
    const holder = kept && this.#holders.get(kept.sender);
    if (!kept || !holder) return;
    clearTimeout(kept.expiry);
    this.#kept.delete(name);
    this.#bytes -= kept.data.length;
    holder.bytes -= kept.data.length;
    holder.names.delete(name);
    if (holder.names.size === 0) this.#holders.delete(kept.sender);
  }
}
