import { type Packable, pack, Raw, unpack } from "../wire/codec.js";
import { Fields, MAX_DECODED_VALUES } from "../wire/fields.js";
import { MsgpackError } from "../wire/scan.js";
import type { Value } from "../wire/value.js";

const MAX_KEYS = 0xffff;
const MAX_KEYS_PER_DOCUMENT = 2000;
const MAX_VALUES_PER_KEY = 255;
const MAX_POOL_BYTES = 8 * 1024 * 1024;
/** Roughly what one pooled key or value costs on top of its bytes. */
const ENTRY_OVERHEAD_BYTES = 150;

const UNSHARED = 0xff;
const SHARED_SLOT_BYTES = 3;
const UNSHARED_SLOT_BYTES = 7;

/** One minion's grains, pillar or mine: a msgpack map that is decoded only as far as it is asked for. */
export interface Document {
  /** The msgpack of one value. Documents that share a value give the same `Buffer`, so it can key a cache. */
  field(key: string): Buffer | undefined;
  bytes(): Buffer;
}

/** Data too large to decode counts as absent, so that one minion's data cannot fail a search of all. */
export function decodeBounded(bytes: Buffer | undefined): Value | undefined {
  try {
    return bytes && unpack(bytes, MAX_DECODED_VALUES);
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
}

/**
 * Most of a minion's data is the same on many others, so keys, and the first values seen under each, are kept once.
 * The pool never shrinks. When it is full, documents hold their own bytes.
 */
export class DocumentPool {
  readonly keys: PooledKey[] = [];
  readonly keysByName = new Map<string, PooledKey>();
  private freeBytes = MAX_POOL_BYTES;

  /** Undefined unless `bytes` hold a map. The document does not keep `bytes`, which may be part of a large request. */
  document(bytes: Buffer): Document | undefined {
    const fields = Fields.parse(bytes)?.toMap();
    if (!fields) return undefined;
    const slots = fields.size <= MAX_KEYS_PER_DOCUMENT ? this.slots(fields) : undefined;
    return slots ? new PooledDocument(this, slots) : new PlainDocument(ownCopy(bytes));
  }

  /** For each field: the key's index (2 bytes), then the value's index (1) or `UNSHARED`, a length (4) and msgpack. */
  private slots(fields: Map<Packable, Packable>): Buffer | undefined {
    const entries: { key: PooledKey; valueIndex: number; value: Buffer }[] = [];
    let size = 0;
    for (const [name, raw] of fields) {
      const key = typeof name === "string" ? this.key(name) : undefined;
      if (!key) return undefined;
      const value = (raw as Raw).bytes;
      const valueIndex = this.valueIndex(key, value);
      entries.push({ key, valueIndex, value });
      size += valueIndex === UNSHARED ? UNSHARED_SLOT_BYTES + value.length : SHARED_SLOT_BYTES;
    }
    const slots = Buffer.allocUnsafeSlow(size);
    let at = 0;
    for (const { key, valueIndex, value } of entries) {
      at = slots.writeUInt8(valueIndex, slots.writeUInt16BE(key.index, at));
      if (valueIndex !== UNSHARED) continue;
      at = slots.writeUInt32BE(value.length, at);
      at += value.copy(slots, at);
    }
    return slots;
  }

  private key(name: string): PooledKey | undefined {
    const known = this.keysByName.get(name);
    if (known || this.keys.length >= MAX_KEYS || !this.spend(name.length)) return known;
    const key = { name, index: this.keys.length, values: [], valueIndexes: new Map() };
    this.keys.push(key);
    this.keysByName.set(name, key);
    return key;
  }

  private valueIndex(key: PooledKey, value: Buffer): number {
    if (value.length > MAX_POOL_BYTES / 64) return UNSHARED;
    const text = value.toString("latin1");
    const known = key.valueIndexes.get(text);
    if (known !== undefined) return known;
    // Half of the pool stays free for keys: a document with one unpooled key shares nothing.
    const hasRoom = key.values.length < MAX_VALUES_PER_KEY && this.freeBytes > MAX_POOL_BYTES / 2;
    if (!hasRoom || !this.spend(2 * value.length)) return UNSHARED;
    key.valueIndexes.set(text, key.values.length);
    return key.values.push(ownCopy(value)) - 1;
  }

  private spend(bytes: number): boolean {
    if (bytes + ENTRY_OVERHEAD_BYTES > this.freeBytes) return false;
    this.freeBytes -= bytes + ENTRY_OVERHEAD_BYTES;
    return true;
  }
}

class PooledDocument implements Document {
  constructor(
    private readonly pool: DocumentPool,
    private readonly slots: Buffer,
  ) {}

  field(name: string): Buffer | undefined {
    const { slots } = this;
    const key = this.pool.keysByName.get(name);
    if (!key) return undefined;
    for (let at = 0; at < slots.length; at = this.slotAfter(at)) {
      if (slots[at + 1] === (key.index & 0xff) && slots[at] === key.index >> 8) return this.valueAt(at, key);
    }
    return undefined;
  }

  bytes(): Buffer {
    const fields = new Map<string, Raw>();
    for (let at = 0; at < this.slots.length; at = this.slotAfter(at)) {
      const key = this.pool.keys[this.slots.readUInt16BE(at)] as PooledKey;
      fields.set(key.name, new Raw(this.valueAt(at, key)));
    }
    return pack(fields);
  }

  private slotAfter(at: number): number {
    if (this.slots[at + 2] !== UNSHARED) return at + SHARED_SLOT_BYTES;
    return at + UNSHARED_SLOT_BYTES + this.slots.readUInt32BE(at + SHARED_SLOT_BYTES);
  }

  private valueAt(at: number, key: PooledKey): Buffer {
    return (
      key.values[this.slots[at + 2] as number] ?? this.slots.subarray(at + UNSHARED_SLOT_BYTES, this.slotAfter(at))
    );
  }
}

class PlainDocument implements Document {
  constructor(private readonly content: Buffer) {}

  field(name: string): Buffer | undefined {
    return Fields.parse(this.content)?.raw(name)?.bytes;
  }

  bytes(): Buffer {
    return this.content;
  }
}

/** A small `Buffer` is normally a slice of a shared slab, and would keep all of that alive. */
export function ownCopy(bytes: Buffer): Buffer {
  const copy = Buffer.allocUnsafeSlow(bytes.length);
  bytes.copy(copy);
  return copy;
}
