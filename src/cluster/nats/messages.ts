// Members' messages as msgpack. The library's decoder drops a byte-order mark from the start of long text, which
// would turn one minion's id or tag into another.

import { toPlain } from "../../python-compat/value.js";
import { type Packable, pack, unpack } from "../../wire/codec.js";
import { Cursor, Kind } from "../../wire/scan.js";

const [MAX_FIXINT, FALSE, TRUE] = [0x7f, 0xc2, 0xc3];

export function toBytes(message: unknown): Buffer {
  return pack(message as Packable, "bus");
}

/** Only for bytes that the vault has opened, which a member of this format wrote. */
export function fromBytes<T>(bytes: Buffer): T {
  return read(new Cursor(bytes)) as T;
}

export const msgpack = { toBytes, fromBytes };

function read(cursor: Cursor): unknown {
  const start = cursor.at;
  cursor.step();
  const { kind, size, bytes, contentAt, at } = cursor;
  if (kind === Kind.str) return bytes.toString("utf8", contentAt, at);
  if (kind === Kind.bin) return bytes.subarray(contentAt, at);
  if (kind === Kind.array) {
    const items: unknown[] = [];
    while (items.length < size) items.push(read(cursor));
    return items;
  }
  if (kind === Kind.map) {
    const fields: Record<string, unknown> = {};
    for (let left = size; left > 0; left--) {
      const [name, value] = [read(cursor) as string, read(cursor)];
      if (name === "__proto__")
        Object.defineProperty(fields, name, { value, enumerable: true, writable: true, configurable: true });
      else fields[name] = value;
    }
    return fields;
  }
  const first = bytes[start] as number;
  if (first <= MAX_FIXINT) return first;
  return first === TRUE || first === FALSE ? first === TRUE : toPlain(unpack(bytes.subarray(start, at)));
}
