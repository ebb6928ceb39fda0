/** Bytes that are not one whole msgpack value, or one past a limit, which `limit` then names. */
export class MsgpackError extends Error {
  override readonly name = "MsgpackError";

  constructor(
    message: string,
    readonly limit?: "nesting" | "decoded_values",
  ) {
    super(message);
  }
}

/** Salt's own reader gives up a little past this depth. */
export const DEFAULT_NESTING = 1024;

export const Kind = { scalar: 0, str: 1, bin: 2, ext: 3, array: 4, map: 5 } as const;

/** Walks msgpack one header at a time and allocates nothing, so a length that lies costs nothing either. */
export class Cursor {
  /** The first byte of the last header read. */
  tag = 0;
  kind: number = Kind.scalar;
  /** Items of an array, entries of a map, otherwise bytes of content. */
  size = 0;
  /** Where the content of the last value starts. */
  contentAt = 0;

  constructor(
    readonly bytes: Buffer,
    public at = 0,
  ) {}

  /** Reads one header, and moves past the content too unless the value is an array or a map. */
  step(): void {
    const tag = this.bytes[this.at++];
    if (tag === undefined) throw new MsgpackError("msgpack ends early");
    this.tag = tag;
    if (tag < 0x80 || tag >= 0xe0) this.#found(Kind.scalar, 0);
    else if (tag < 0x90) this.#found(Kind.map, tag & 0x0f);
    else if (tag < 0xa0) this.#found(Kind.array, tag & 0x0f);
    else if (tag < 0xc0) this.#found(Kind.str, tag & 0x1f);
    else if (tag === 0xc1) throw new MsgpackError("msgpack holds the unused byte c1");
    else if (tag <= 0xc3) this.#found(Kind.scalar, 0);
    else if (tag <= 0xc6) this.#found(Kind.bin, this.#length(1 << (tag - 0xc4)));
    else if (tag <= 0xc9) this.#found(Kind.ext, this.#length(1 << (tag - 0xc7)) + 1);
    else if (tag <= 0xcb) this.#found(Kind.scalar, 4 << (tag - 0xca));
    else if (tag <= 0xd3) this.#found(Kind.scalar, 1 << (tag & 3));
    else if (tag <= 0xd8) this.#found(Kind.ext, (1 << (tag - 0xd4)) + 1);
    else if (tag <= 0xdb) this.#found(Kind.str, this.#length(1 << (tag - 0xd9)));
    else this.#found(tag <= 0xdd ? Kind.array : Kind.map, this.#length(2 << (tag & 1)));
  }

  /** Moves past one whole value, and returns how many values it is made of. */
  skip(maxNesting = DEFAULT_NESTING): number {
    this.step();
    if (this.kind < Kind.array) return 1;
    const outer: number[] = [];
    let remaining = 0;
    for (let values = 1; ; values++) {
      if (this.kind >= Kind.array) {
        if (outer.length >= maxNesting) throw new MsgpackError("msgpack is nested too deeply", "nesting");
        outer.push(remaining);
        remaining = this.kind === Kind.map ? this.size * 2 : this.size;
      }
      while (remaining === 0) {
        remaining = outer.pop() ?? 0;
        if (outer.length === 0) return values;
      }
      remaining -= 1;
      this.step();
    }
  }

  expectEnd(): void {
    if (this.at !== this.bytes.length) throw new MsgpackError("bytes follow the msgpack value");
  }

  #length(width: number): number {
    if (this.at + width > this.bytes.length) throw new MsgpackError("msgpack ends early");
    let length = 0;
    for (const end = this.at + width; this.at < end; ) length = length * 256 + (this.bytes[this.at++] as number);
    return length;
  }

  #found(kind: number, size: number): void {
    // Every item takes at least a byte, so this bounds arrays and maps as well.
    if (size > this.bytes.length - this.at) throw new MsgpackError("msgpack ends early");
    this.kind = kind;
    this.size = size;
    this.contentAt = this.at;
    if (kind < Kind.array) this.at += size;
  }
}
