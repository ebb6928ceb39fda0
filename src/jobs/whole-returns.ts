const MAX_BYTES = 256 * 1024 * 1024;
const KEEP_MS = 60_000;

/** Returns that were trimmed on the bus and are not in the job cache, kept briefly for the caller to fetch. */
export class WholeReturns {
  readonly #kept = new Map<string, { data: Buffer; sender: string; expiry: NodeJS.Timeout }>();
  #bytes = 0;

  /** Room is made at the cost of the sender that holds most. The newest return stays, however large it is. */
  keep(jid: string, id: string, data: Buffer, sender: string): void {
    const name = `${jid}/${id}`;
    this.#drop(name);
    while (this.#bytes > MAX_BYTES) this.#drop(this.#oldestOfLargestSender());
    this.#bytes += data.length;
    this.#kept.set(name, { data, sender, expiry: setTimeout(() => this.#drop(name), KEEP_MS).unref() });
  }

  get(jid: string, id: string): Buffer | undefined {
    return this.#kept.get(`${jid}/${id}`)?.data;
  }

  #oldestOfLargestSender(): string {
    const senders = new Map<string, { oldest: string; bytes: number }>();
    for (const [name, { sender, data }] of this.#kept) {
      const { oldest = name, bytes = 0 } = senders.get(sender) ?? {};
      senders.set(sender, { oldest, bytes: bytes + data.length });
    }
    return [...senders.values()].reduce((a, b) => (b.bytes > a.bytes ? b : a)).oldest;
  }

  #drop(name: string): void {
    clearTimeout(this.#kept.get(name)?.expiry);
    this.#bytes -= this.#kept.get(name)?.data.length ?? 0;
    this.#kept.delete(name);
  }
}
