const MAX_BYTES = 256 * 1024 * 1024;
const KEEP_MS = 60_000;

/** Returns that were trimmed on the bus and are not in the job cache, kept briefly for the caller to fetch. */
export class WholeReturns {
  private readonly kept = new Map<string, Buffer>();
  private bytes = 0;

  keep(jid: string, id: string, data: Buffer): void {
    const name = `${jid}/${id}`;
    this.drop(name);
    for (const oldest of this.kept.keys()) if (this.bytes + data.length > MAX_BYTES) this.drop(oldest);
    this.kept.set(name, data);
    this.bytes += data.length;
    setTimeout(() => this.drop(name), KEEP_MS).unref();
  }

  get(jid: string, id: string): Buffer | undefined {
    return this.kept.get(`${jid}/${id}`);
  }

  private drop(name: string): void {
    this.bytes -= this.kept.get(name)?.length ?? 0;
    this.kept.delete(name);
  }
}
