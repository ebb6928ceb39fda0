// Members' messages as msgpack. The library's decoder drops a byte-order mark from the start of long text, which
// would turn one minion's id or tag into another.

import { toPlain } from "../../python-compat/value.js";
import { type Packable, pack, unpack } from "../../wire/codec.js";
import { Cursor, Kind } from "../../wire/scan.js";

export function toBytes(message: unknown): Buffer {
  return pack(message as Packable, "bus");
}

/** Only for bytes that the vault has opened, which a member of this format wrote. */
export function fromBytes<T>(bytes: Buffer): T {
  return read(new Cursor(bytes)) as T;
}

function read(cursor: Cursor): unknown {
  const start = cursor.at;
  cursor.step();
  const { kind, size, bytes, contentAt, at } = cursor;
  if (kind === Kind.str) return bytes.toString("utf8", contentAt, at);
  if (kind === Kind.bin) return bytes.subarray(contentAt, at);
  if (kind === Kind.array) return Array.from({ length: size }, () => read(cursor));
  if (kind === Kind.map) return Object.fromEntries(Array.from({ length: size }, () => [read(cursor), read(cursor)]));
  return toPlain(unpack(bytes.subarray(start, at)));
}
