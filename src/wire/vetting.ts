// Requests pass through to Salt's programs as bytes, so they may hold only what Python reads as Brine does.
import { Cursor, Kind, MsgpackError } from "./scan.js";

const DATE_TIME = 78;
const CONSTANT = 79;

/**
 * Moves past one value, and refuses what no Salt release sends. A list as a key or a bad date makes Python's reader
 * throw, and any other extension it reads as text, which could replace a field that Brine has checked.
 */
export function skipVetted(cursor: Cursor, maxNesting: number, isKey = false): void {
  cursor.step();
  const { kind, size } = cursor;
  if (kind < Kind.ext) return;
  if (kind === Kind.ext) {
    if (!isSaltExtension(cursor)) throw new MsgpackError("msgpack holds an extension that is not Salt's");
    return;
  }
  if (isKey) throw new MsgpackError("msgpack has a list or a map as a key");
  if (maxNesting <= 0) throw new MsgpackError("msgpack is nested too deeply", "nesting");
  for (let i = 0; i < size; i++) {
    if (kind === Kind.map) skipVetted(cursor, 0, true);
    skipVetted(cursor, maxNesting - 1);
  }
}

function isSaltExtension({ bytes, contentAt, at }: Cursor): boolean {
  const data = bytes.subarray(contentAt + 1, at);
  if (data.length > 255) return false;
  return bytes[contentAt] === DATE_TIME ? isDateTime(data) : bytes[contentAt] === CONSTANT && isConstant(data);
}

function isDateTime(data: Buffer): boolean {
  const [, year, month, day, time] =
    /^(\d{4})(\d\d)(\d\d)T(\d\d:\d\d:\d\d)\.\d{6}$/.exec(data.toString("latin1")) ?? [];
  const iso = `${year}-${month}-${day}T${time}.000Z`;
  return year !== "0000" && new Date(iso).toJSON() === iso;
}

/** `[name, value]`. Python prints the name where a path is built, so it has to be a plain word. */
function isConstant(data: Buffer): boolean {
  if (data[0] !== 0x92) return false;
  const cursor = new Cursor(data, 1);
  const isWord = (): boolean =>
    cursor.kind === Kind.str && /^\w*$/.test(data.toString("latin1", cursor.contentAt, cursor.at));
  cursor.step();
  if (!isWord()) return false;
  cursor.step();
  return (cursor.kind === Kind.scalar || isWord()) && cursor.at === data.length;
}
