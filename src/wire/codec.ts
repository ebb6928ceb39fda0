import { isUtf8 } from "node:buffer";
import { type Dict, Ext, integer, PyFloat, type Value } from "../python-compat/value.js";
import { Cursor, DEFAULT_NESTING, Kind, MsgpackError } from "./scan.js";

/** One whole msgpack value, already checked, that `pack` copies instead of encoding. */
export class Raw {
  constructor(readonly bytes: Buffer) {}
}

/** Bytes in a reusable buffer. Only the consumer that has copied them releases it; if none does, it is collected. */
export class PooledRaw extends Raw {
  #giveBack: ((memory: ArrayBufferLike) => void) | undefined;

  constructor(bytes: Buffer, giveBack: (memory: ArrayBufferLike) => void) {
    super(bytes);
    this.#giveBack = giveBack;
  }

  /** Memory that has been to another thread comes back as a new object. */
  release(memory = this.bytes.buffer): void {
    this.#giveBack?.(memory);
    this.#giveBack = undefined;
  }
}

/** In a plain object, entries that are `undefined` are left out. A `number` with a fraction is a float. */
export type Packable =
  | Value
  | Raw
  | readonly Packable[]
  | ReadonlyMap<Packable, Packable>
  | { readonly [key: string]: Packable | undefined };

/** Salt writes bytes as `str` on the network and in its caches, and as `bin` on the event bus. */
export type Dialect = "network" | "bus";

/** Decodes one value as Salt does: `str` and `bin` alike become text where they are valid UTF-8. */
export function unpack(bytes: Buffer, maxValues = Number.POSITIVE_INFINITY): Value {
  const cursor = new Cursor(bytes);
  if (bytes.length > maxValues && new Cursor(bytes).skip() > maxValues) {
    throw new MsgpackError(`msgpack holds more than ${maxValues} values`, "decoded_values");
  }
  const value = readValue(cursor, 0);
  cursor.expectEnd();
  return value;
}

/** The content of the `str` or `bin` that the cursor just passed. */
export function textOrBytes({ bytes, contentAt, at }: Cursor): string | Buffer {
  const text = bytes.toString("utf8", contentAt, at);
  if (!text.includes("\ufffd")) return text;
  const content = bytes.subarray(contentAt, at);
  return isUtf8(content) ? text : content;
}

function readValue(cursor: Cursor, depth: number): Value {
  cursor.step();
  const { kind, size, bytes, contentAt } = cursor;
  if (kind === Kind.str || kind === Kind.bin) return textOrBytes(cursor);
  if (kind === Kind.scalar) return readScalar(cursor);
  if (kind === Kind.ext) return new Ext(bytes.readInt8(contentAt), bytes.subarray(contentAt + 1, cursor.at));
  if (depth >= DEFAULT_NESTING) throw new MsgpackError("msgpack is nested too deeply", "nesting");
  if (kind === Kind.array) {
    const items: Value[] = [];
    for (let i = 0; i < size; i++) items.push(readValue(cursor, depth + 1));
    return items;
  }
  const entries: Dict = new Map();
  for (let i = 0; i < size; i++) entries.set(readValue(cursor, depth + 1), readValue(cursor, depth + 1));
  return entries;
}

function readScalar({ tag, bytes, contentAt, size }: Cursor): Value {
  if (tag < 0x80) return tag;
  if (tag >= 0xe0) return tag - 0x100;
  if (tag === 0xc0) return null;
  if (tag <= 0xc3) return tag === 0xc3;
  if (tag === 0xca) return new PyFloat(bytes.readFloatBE(contentAt));
  if (tag === 0xcb) return new PyFloat(bytes.readDoubleBE(contentAt));
  if (tag === 0xcf) return integer(bytes.readBigUInt64BE(contentAt));
  if (tag === 0xd3) return integer(bytes.readBigInt64BE(contentAt));
  return tag < 0xcf ? bytes.readUIntBE(contentAt, size) : bytes.readIntBE(contentAt, size);
}

/** The header of a `str` of this length, for content that is sent after it without being copied. */
export function strHeader(length: number): Buffer {
  const header = Buffer.allocUnsafe(5);
  header.writeUInt32BE(length, header.writeUInt8(0xdb));
  return header;
}

export function pack(value: Packable, dialect: Dialect = "network"): Buffer {
  const writer = new Writer(dialect);
  writer.value(value);
  return writer.buffer.subarray(0, writer.at);
}

/** What Python's msgpack writes by default for the value in `bytes`, made without decoding it. */
export function repack(bytes: Buffer): Buffer {
  const writer = new Writer("bus");
  for (const cursor = new Cursor(bytes); cursor.at < bytes.length; ) {
    const start = cursor.at;
    cursor.step();
    if (cursor.kind === Kind.str || cursor.kind === Kind.bin) writer.value(textOrBytes(cursor));
    else writer.copy(bytes.subarray(start, cursor.at));
  }
  return writer.buffer.subarray(0, writer.at);
}

const FIXED_EXT_SIZES = [1, 2, 4, 8, 16];

class Writer {
  buffer = Buffer.allocUnsafe(512);
  at = 0;
  readonly #dialect: Dialect;

  constructor(dialect: Dialect) {
    this.#dialect = dialect;
  }

  value(value: Packable): void {
    if (typeof value === "string") this.#text(value);
    else if (value instanceof Raw) this.#raw(value.bytes);
    else if (typeof value === "number") this.#number(value);
    else if (typeof value === "boolean") this.#header(value ? 0xc3 : 0xc2);
    else if (typeof value === "bigint") this.#wideInteger(value);
    else if (value === null) this.#header(0xc0);
    else if (value instanceof PyFloat) this.#float(value.value);
    else if (Buffer.isBuffer(value)) this.#bytes(value);
    else if (value instanceof Ext) this.#ext(value);
    else if (value instanceof Map) this.#entries(value.size, value);
    else if (Array.isArray(value)) {
      this.#sized(value.length, 0x90, 16, 0xdc);
      for (const item of value) this.value(item);
    } else {
      const entries = Object.entries(value).filter((entry): entry is [string, Packable] => entry[1] !== undefined);
      this.#entries(entries.length, entries);
    }
  }

  #entries(count: number, entries: Iterable<[Packable, Packable]>): void {
    this.#sized(count, 0x80, 16, 0xde);
    for (const [key, item] of entries) {
      this.value(key);
      this.value(item);
    }
  }

  #text(text: string): void {
    if (text.length < 32 && this.#shortAscii(text)) return;
    const length = Buffer.byteLength(text);
    if (this.#dialect === "bus" && length >= 32 && length < 0x100) this.#header(0xd9, 1, length);
    else this.#sized(length, 0xa0, 32, 0xda);
    this.#reserve(length);
    this.at += this.buffer.write(text, this.at);
  }

  /** For keys and ids, two calls into Node cost more than this loop. False, with nothing added, if it is not ASCII. */
  #shortAscii(text: string): boolean {
    this.#reserve(1 + text.length);
    const { buffer, at } = this;
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      if (code > 0x7f) return false;
      buffer[at + 1 + index] = code;
    }
    buffer[at] = 0xa0 | text.length;
    this.at = at + 1 + text.length;
    return true;
  }

  #bytes(bytes: Buffer): void {
    if (this.#dialect === "network") this.#sized(bytes.length, 0xa0, 32, 0xda);
    else if (bytes.length < 0x100) this.#header(0xc4, 1, bytes.length);
    else this.#sized(bytes.length, 0, 0, 0xc5);
    this.copy(bytes);
  }

  /** Readers of the bus take `str` for text, so bytes that arrived as `str` become `bin` there. */
  #raw(bytes: Buffer): void {
    let copiedTo = 0;
    for (const cursor = new Cursor(bytes); this.#dialect === "bus" && cursor.at < bytes.length; ) {
      const start = cursor.at;
      cursor.step();
      if (cursor.kind !== Kind.str || isText(bytes, cursor.contentAt, cursor.at)) continue;
      this.copy(bytes.subarray(copiedTo, start));
      this.#bytes(bytes.subarray(cursor.contentAt, cursor.at));
      copiedTo = cursor.at;
    }
    this.copy(copiedTo === 0 ? bytes : bytes.subarray(copiedTo));
  }

  #ext({ type, data }: Ext): void {
    const fixed = FIXED_EXT_SIZES.indexOf(data.length);
    if (fixed >= 0) this.#header(0xd4 + fixed);
    else if (data.length < 0x100) this.#header(0xc7, 1, data.length);
    else this.#sized(data.length, 0, 0, 0xc8);
    this.#header(type & 0xff);
    this.copy(data);
  }

  #number(value: number): void {
    if (!Number.isSafeInteger(value)) this.#float(value);
    else if (value >= 2 ** 32 || value < -(2 ** 31)) this.#wideInteger(BigInt(value));
    else if (value >= -32 && value < 0x80) this.#header(value & 0xff);
    else if (value >= 0x100) this.#sized(value, 0, 0, 0xcd);
    else if (value > 0) this.#header(0xcc, 1, value);
    else if (value >= -0x80) this.#header(0xd0, 1, value & 0xff);
    else if (value >= -0x8000) this.#header(0xd1, 2, value & 0xffff);
    else this.#header(0xd2, 4, value >>> 0);
  }

  #wideInteger(value: bigint): void {
    // Salt sends what msgpack cannot hold as decimal text.
    if (value >= 2n ** 64n || value < -(2n ** 63n)) this.#text(value.toString());
    else if (value < 2n ** 32n && value >= -(2n ** 31n)) this.#number(Number(value));
    else {
      this.#header(value < 0n ? 0xd3 : 0xcf);
      this.at = this.buffer.writeBigUInt64BE(BigInt.asUintN(64, value), this.at);
    }
  }

  #float(value: number): void {
    this.#header(0xcb);
    this.at = this.buffer.writeDoubleBE(value, this.at);
  }

  /** The short form holds sizes below `shortLimit`; the 32-bit tag follows the 16-bit one. */
  #sized(size: number, shortTag: number, shortLimit: number, tag16: number): void {
    if (size < shortLimit) this.#header(shortTag | size);
    else if (size < 0x10000) this.#header(tag16, 2, size);
    else this.#header(tag16 + 1, 4, size);
  }

  /** Leaves room for the eight bytes of the widest number. */
  #header(tag: number, width = 0, number = 0): void {
    this.#reserve(9);
    this.buffer[this.at++] = tag;
    if (width > 0) this.at = this.buffer.writeUIntBE(number, this.at, width);
  }

  copy(bytes: Buffer): void {
    this.#reserve(bytes.length);
    this.buffer.set(bytes, this.at);
    this.at += bytes.length;
  }

  #reserve(length: number): void {
    if (this.at + length <= this.buffer.length) return;
    const larger = Buffer.allocUnsafe(Math.max(this.buffer.length * 2, this.at + length + 1024));
    this.buffer.copy(larger, 0, 0, this.at);
    this.buffer = larger;
  }
}

function isText(bytes: Buffer, from: number, to: number): boolean {
  // Most strings are short and ASCII, and a loop over those is cheaper than a native call.
  if (to - from <= 64) while (from < to && (bytes[from] as number) < 0x80) from++;
  return from === to || isUtf8(bytes.subarray(from, to));
}
