/** A Python float. It is wrapped because `1.0` and `1` are different values to a minion. */
export class PyFloat {
  constructor(readonly value: number) {}
}

/** A msgpack extension, kept opaque. Salt uses 78 for date-times and 79 for named constants. */
export class Ext {
  constructor(
    readonly type: number,
    readonly data: Buffer,
  ) {}
}

/**
 * Python's data, with nothing lost. A `number` is a safe integer and a `bigint` any other integer.
 * A `Buffer` holds bytes that are not valid UTF-8.
 */
export type Value = null | boolean | number | bigint | PyFloat | string | Buffer | Ext | Value[] | Dict;
export type Dict = Map<Value, Value>;

export type Plain = null | boolean | number | bigint | string | Buffer | Plain[] | { [key: string]: Plain };

export function isDict(value: unknown): value is Dict {
  return value instanceof Map;
}

/** A `Dict` with text keys. Entries that are `undefined` are left out. */
export function dict(entries: Record<string, Value | undefined> = {}): Dict {
  const result: Dict = new Map();
  for (const [key, value] of Object.entries(entries)) if (value !== undefined) result.set(key, value);
  return result;
}

/** The one spelling of an integer: a `number` where that is exact. */
export function integer(value: bigint): number | bigint {
  return value >= Number.MIN_SAFE_INTEGER && value <= Number.MAX_SAFE_INTEGER ? Number(value) : value;
}

/** Ordinary JavaScript data. This loses `1.0`, the types of keys and the order of integer keys. */
export function toPlain(value: Value): Plain {
  if (value instanceof PyFloat) return value.value;
  if (value instanceof Ext) return value.data;
  if (Array.isArray(value)) return value.map(toPlain);
  if (!isDict(value)) return value;
  return Object.fromEntries([...value].map(([key, item]) => [String(toPlain(key)), toPlain(item)]));
}
