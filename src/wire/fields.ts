import type { Value } from "../python-compat/value.js";
import { type Packable, Raw, textOrBytes, unpack } from "./codec.js";
import { Cursor, DEFAULT_NESTING, Kind, MsgpackError } from "./scan.js";
import { skipVetted } from "./vetting.js";

type Skip = (cursor: Cursor, isKey: boolean) => void;

/** A decoded value takes up to 200 times its bytes, so this bounds what one field from outside can cost. */
export const MAX_DECODED_VALUES = 500_000;

/** A msgpack map, checked and split into its fields. Each stays as its own bytes until it is asked for. */
export class Fields {
  readonly #entries: Map<string | Raw, Raw>;

  private constructor(
    entries: Map<string | Raw, Raw>,
    readonly byteLength: number,
  ) {
    this.#entries = entries;
  }

  /** `undefined` for msgpack that is not a map. Throws `MsgpackError` for anything that is not msgpack. */
  static parse(bytes: Buffer): Fields | undefined {
    return Fields.#split(bytes, MAX_DECODED_VALUES, skipAny);
  }

  /** As `parse`, for a request from the network: it also throws for what Python would read differently, or not at all. */
  static parseRequest(bytes: Buffer, maxNesting: number, maxFields = MAX_DECODED_VALUES): Fields | undefined {
    return Fields.#split(bytes, maxFields, (cursor, isKey) => skipVetted(cursor, maxNesting - 1, isKey));
  }

  static #split(bytes: Buffer, maxFields: number, skip: Skip): Fields | undefined {
    const cursor = new Cursor(bytes);
    cursor.step();
    if (cursor.kind !== Kind.map) return undefined;
    const entries = new Map<string | Raw, Raw>();
    for (let remaining = boundedSize(cursor, maxFields); remaining > 0; remaining--) {
      const keyAt = cursor.at;
      cursor.step();
      const name = isString(cursor) ? textOrBytes(cursor) : undefined;
      if (typeof name !== "string") {
        cursor.at = keyAt;
        skip(cursor, true);
      }
      const key = typeof name === "string" ? name : new Raw(bytes.subarray(keyAt, cursor.at));
      entries.set(key, nextRaw(cursor, skip));
    }
    cursor.expectEnd();
    return new Fields(entries, bytes.length);
  }

  has(name: string): boolean {
    return this.#entries.has(name);
  }

  /** The field's msgpack, to pass on untouched. */
  raw(name: string): Raw | undefined {
    return this.#entries.get(name);
  }

  value(name: string): Value | undefined {
    const raw = this.#entries.get(name);
    return raw && unpack(raw.bytes, MAX_DECODED_VALUES);
  }

  /** `undefined` unless the field is valid text. */
  text(name: string): string | undefined {
    const cursor = this.#open(name);
    const text = cursor && isString(cursor) ? textOrBytes(cursor) : undefined;
    return typeof text === "string" ? text : undefined;
  }

  /** The content of a `str` or `bin`, whether or not it happens to be valid text. */
  bytes(name: string): Buffer | undefined {
    const cursor = this.#open(name);
    return cursor && isString(cursor) ? cursor.bytes.subarray(cursor.contentAt) : undefined;
  }

  /** `undefined` unless the field is a safe integer. */
  integer(name: string): number | undefined {
    const value = this.#open(name)?.kind === Kind.scalar ? this.value(name) : undefined;
    return typeof value === "number" ? value : undefined;
  }

  /** `undefined` unless the field is a map. */
  fields(name: string, maxFields = MAX_DECODED_VALUES): Fields | undefined {
    const raw = this.#entries.get(name);
    return raw && Fields.#split(raw.bytes, maxFields, skipAny);
  }

  /** `undefined` unless the field is an array. */
  items(name: string): Raw[] | undefined {
    const cursor = this.#open(name);
    if (cursor?.kind !== Kind.array) return undefined;
    return Array.from({ length: boundedSize(cursor) }, () => nextRaw(cursor, skipAny));
  }

  /** The keys that are text, in order. */
  names(): string[] {
    return [...this.#entries.keys()].filter((key) => typeof key === "string");
  }

  delete(name: string): void {
    this.#entries.delete(name);
  }

  /** A copy in the original order, to change and `pack`. */
  toMap(): Map<Packable, Packable> {
    return new Map<Packable, Packable>(this.#entries);
  }

  #open(name: string): Cursor | undefined {
    const raw = this.#entries.get(name);
    if (!raw) return undefined;
    const cursor = new Cursor(raw.bytes);
    cursor.step();
    return cursor;
  }
}

/** The entries of a map, each read only when it is asked for. `undefined` for any other value. */
export function entriesOf({ bytes }: Raw): Iterable<[Raw, Raw]> | undefined {
  const cursor = new Cursor(bytes);
  cursor.step();
  return cursor.kind === Kind.map ? nextEntries(cursor) : undefined;
}

function* nextEntries(cursor: Cursor): Generator<[Raw, Raw]> {
  for (let left = cursor.size; left > 0; left--) yield [nextRaw(cursor, skipAny), nextRaw(cursor, skipAny)];
}

function isString({ kind }: Cursor): boolean {
  return kind === Kind.str || kind === Kind.bin;
}

function skipAny(cursor: Cursor): void {
  cursor.skip(DEFAULT_NESTING - 1);
}

function boundedSize({ size }: Cursor, max = MAX_DECODED_VALUES): number {
  if (size <= max) return size;
  throw new MsgpackError(`msgpack holds more than ${max} values`, "decoded_values");
}

function nextRaw(cursor: Cursor, skip: Skip): Raw {
  const start = cursor.at;
  skip(cursor, false);
  return new Raw(cursor.bytes.subarray(start, cursor.at));
}
