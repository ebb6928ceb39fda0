import type { Value } from "../python-compat/value.js";
import { pack, Raw, textOrBytes, unpack } from "../wire/codec.js";
import { Fields, MAX_DECODED_VALUES } from "../wire/fields.js";
import { Cursor, Kind, MsgpackError } from "../wire/scan.js";

const MAX_KEYS = 0xffff;
const MAX_KEYS_PER_DOCUMENT = 2000;
const MAX_VALUES_PER_KEY = 255;
const MAX_POOL_BYTES = 8 * 1024 * 1024;
/** Roughly what one pooled key or value costs on top of its bytes. */
const ENTRY_OVERHEAD_BYTES = 150;

const SLOT_BYTES = 6;
const LENGTH_BYTES = 4;

/** Decides on one field, given its value's msgpack. */
type FieldTest = (key: string, value: Buffer) => boolean;

/** One minion's grains, pillar or mine: a msgpack map that is decoded only as far as it is asked for. */
export interface Document {
  /** The msgpack of one value. */
  field(key: string): Buffer | undefined;
  /** Those of `keys` that it has, in one pass however many are asked for. */
  fields(keys: ReadonlySet<string>): [key: string, value: Buffer][];
  /** Whether any field passes; undefined if that cannot be told field by field, as when a key is not text. */
  someField(test: FieldTest): boolean | undefined;
  bytes(): Buffer;
}

/** Tests a value that many documents share only once. */
export function onceIfShared(test: FieldTest): FieldTest {
  const verdicts = new Map<Buffer, boolean>();
  return (key, value) => {
    // A shared value is always the same `Buffer`, with memory of its own. Any other is a new slice each time.
    if (value.byteOffset !== 0) return test(key, value);
    let verdict = verdicts.get(value);
    if (verdict === undefined) {
      verdict = test(key, value);
      verdicts.set(value, verdict);
    }
    return verdict;
  };
}

export function decodeBounded(bytes: Buffer | undefined): Value | undefined {
  return bytes && unlessTooLarge(() => unpack(bytes, MAX_DECODED_VALUES));
}

/** Data too large to decode counts as absent, so that one minion's data cannot fail a search of all. */
function unlessTooLarge<Result>(decode: () => Result): Result | undefined {
  try {
    return decode();
  } catch (error) {
    if (error instanceof MsgpackError) return undefined;
    throw error;
  }
}

interface PooledKey {
  name: string;
  index: number;
  values: Buffer[];
  valueIndexes: Map<string, number>;
  /** Where the key was last found. Minions of one kind list their keys in one order. */
  likelySlot: number;
}

interface Slot {
  key: PooledKey;
  valueIndex: number | undefined;
  start: number;
  end: number;
}

/**
 * Most of a minion's data is the same on many others, so keys, and the first values seen under each, are kept once.
 * The pool never shrinks. When it is full, documents hold their own bytes.
 */
export class DocumentPool {
  readonly keys: PooledKey[] = [];
  readonly keysByName = new Map<string, PooledKey>();
  readonly #keysByBytes = new Map<string, PooledKey>();
  #freeBytes = MAX_POOL_BYTES;

  /** Undefined unless `bytes` hold a map. The document does not keep `bytes`, which may be part of a large request. */
  document(bytes: Buffer): Document | undefined {
    const cursor = new Cursor(bytes);
    cursor.step();
    if (cursor.kind !== Kind.map) return undefined;
    const slots = cursor.size <= MAX_KEYS_PER_DOCUMENT && bytes.length <= MAX_POOL_BYTES && this.#slots(cursor);
    if (slots) return new PooledDocument(this, slots.length, layOut(slots, bytes));
    new Cursor(bytes).skip();
    return new PlainDocument(ownCopy(bytes));
  }

  #slots(cursor: Cursor): Slot[] | undefined {
    // Slices of one string make far cheaper map keys than a conversion for each field.
    const text = cursor.bytes.toString("latin1");
    const slots: Slot[] = [];
    for (let remaining = cursor.size; remaining > 0; remaining--) {
      cursor.step();
      if (cursor.kind !== Kind.str && cursor.kind !== Kind.bin) return undefined;
      const key = this.#keysByBytes.get(text.slice(cursor.contentAt, cursor.at)) ?? this.#addKey(cursor);
      const isRepeated = key && slots[key.likelySlot]?.key === key;
      if (!key || isRepeated) return undefined;
      key.likelySlot = slots.length;
      const start = cursor.at;
      cursor.skip();
      const end = cursor.at;
      const valueIndex = key.valueIndexes.get(text.slice(start, end)) ?? this.#addValue(key, cursor, start);
      slots.push({ key, valueIndex, start, end });
    }
    cursor.expectEnd();
    return slots;
  }

  #addKey(cursor: Cursor): PooledKey | undefined {
    const name = textOrBytes(cursor);
    if (typeof name !== "string" || this.keys.length >= MAX_KEYS || !this.#spend(2 * cursor.size)) return undefined;
    const key = { name, index: this.keys.length, values: [], valueIndexes: new Map(), likelySlot: 0 };
    this.keys.push(key);
    this.keysByName.set(name, key);
    this.#keysByBytes.set(cursor.bytes.toString("latin1", cursor.contentAt, cursor.at), key);
    return key;
  }

  #addValue(key: PooledKey, { bytes, at }: Cursor, start: number): number | undefined {
    // Half of the pool stays free for keys: a document with one unpooled key shares nothing.
    const hasRoom = key.values.length < MAX_VALUES_PER_KEY && this.#freeBytes > MAX_POOL_BYTES / 2;
    if (!hasRoom || at - start > MAX_POOL_BYTES / 64 || !this.#spend(2 * (at - start))) return undefined;
    key.valueIndexes.set(bytes.toString("latin1", start, at), key.values.length);
    return key.values.push(ownCopy(bytes.subarray(start, at))) - 1;
  }

  #spend(bytes: number): boolean {
    if (bytes + ENTRY_OVERHEAD_BYTES > this.#freeBytes) return false;
    this.#freeBytes -= bytes + ENTRY_OVERHEAD_BYTES;
    return true;
  }
}

/**
 * A slot is the key's index (2 bytes) and a reference (4): the index of a shared value, or `MAX_VALUES_PER_KEY` plus
 * the offset of the document's own. Those follow the slots, each as a length and msgpack.
 */
function layOut(slots: Slot[], source: Buffer): Buffer {
  let free = slots.length * SLOT_BYTES;
  const own = slots.filter(({ valueIndex }) => valueIndex === undefined);
  const content = Buffer.allocUnsafeSlow(own.reduce((size, { start, end }) => size + LENGTH_BYTES + end - start, free));
  slots.forEach(({ key, valueIndex, start, end }, slot) => {
    content.writeUInt32BE(valueIndex ?? MAX_VALUES_PER_KEY + free, content.writeUInt16BE(key.index, slot * SLOT_BYTES));
    if (valueIndex !== undefined) return;
    free = content.writeUInt32BE(end - start, free);
    free += source.copy(content, free, start, end);
  });
  return content;
}

class PooledDocument implements Document {
  readonly #pool: DocumentPool;
  readonly #slotCount: number;
  readonly #content: Buffer;

  constructor(pool: DocumentPool, slotCount: number, content: Buffer) {
    this.#pool = pool;
    this.#slotCount = slotCount;
    this.#content = content;
  }

  field(name: string): Buffer | undefined {
    const key = this.#pool.keysByName.get(name);
    for (let tried = 0; key && tried < this.#slotCount; tried++) {
      const slot = (key.likelySlot + tried) % this.#slotCount;
      if (this.#keyAt(slot) !== key) continue;
      key.likelySlot = slot;
      return this.#valueAt(slot, key);
    }
    return undefined;
  }

  fields(names: { has(name: string): boolean }): [string, Buffer][] {
    const found: [string, Buffer][] = [];
    for (let slot = 0; slot < this.#slotCount; slot++) {
      const key = this.#keyAt(slot);
      if (names.has(key.name)) found.push([key.name, this.#valueAt(slot, key)]);
    }
    return found;
  }

  someField(test: FieldTest): boolean {
    for (let slot = 0; slot < this.#slotCount; slot++) {
      const key = this.#keyAt(slot);
      if (test(key.name, this.#valueAt(slot, key))) return true;
    }
    return false;
  }

  bytes(): Buffer {
    const fields = new Map(this.fields(this.#pool.keysByName).map(([name, value]) => [name, new Raw(value)]));
    return pack(fields);
  }

  #keyAt(slot: number): PooledKey {
    return this.#pool.keys[this.#content.readUInt16BE(slot * SLOT_BYTES)] as PooledKey;
  }

  #valueAt(slot: number, key: PooledKey): Buffer {
    const reference = this.#content.readUInt32BE(slot * SLOT_BYTES + 2);
    if (reference < MAX_VALUES_PER_KEY) return key.values[reference] as Buffer;
    const start = reference - MAX_VALUES_PER_KEY + LENGTH_BYTES;
    return this.#content.subarray(start, start + this.#content.readUInt32BE(start - LENGTH_BYTES));
  }
}

class PlainDocument implements Document {
  readonly #content: Buffer;

  constructor(content: Buffer) {
    this.#content = content;
  }

  field(name: string): Buffer | undefined {
    return unlessTooLarge(() => Fields.parse(this.#content)?.raw(name)?.bytes);
  }

  fields(names: ReadonlySet<string>): [string, Buffer][] {
    const all = unlessTooLarge(() => Fields.parse(this.#content));
    return [...names].flatMap((name): [string, Buffer][] => {
      const value = all?.raw(name);
      return value ? [[name, value.bytes]] : [];
    });
  }

  someField(): undefined {
    return undefined;
  }

  bytes(): Buffer {
    return this.#content;
  }
}

/** A small `Buffer` is normally a slice of a shared slab, and would keep all of that alive. */
function ownCopy(bytes: Buffer): Buffer {
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  bytes.copy(copy);
  return copy;
}
