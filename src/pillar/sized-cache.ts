/** What an entry costs besides its own bytes. */
const ENTRY_BYTES = 256;

/** A map that forgets its oldest entries once they weigh more than `maxBytes`. The newest always stays. */
export class SizedCache<T> {
  readonly #entries = new Map<string, { value: T; bytes: number }>();
  #bytes = 0;
  readonly #maxBytes: number;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  get(key: string): T | undefined {
    return this.#entries.get(key)?.value;
  }

  set(key: string, value: T, valueBytes: number): void {
    const bytes = valueBytes + key.length + ENTRY_BYTES;
    this.delete(key);
    for (const oldest of this.#entries.keys()) {
      if (this.#bytes + bytes <= this.#maxBytes) break;
      this.delete(oldest);
    }
    this.#entries.set(key, { value, bytes });
    this.#bytes += bytes;
  }

  delete(key: string): void {
    this.#bytes -= this.#entries.get(key)?.bytes ?? 0;
    this.#entries.delete(key);
  }
}
