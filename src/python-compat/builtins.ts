import { numberOf } from "./text.js";
import { Ext, isDict, PyFloat, type Value } from "./value.js";

const DATETIME_EXT = 78;
const SHORT_ESCAPES = new Map([
  ["\\", "\\\\"],
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
]);

/** Python's `repr()`. */
export function pyRepr(value: Value): string {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "string") return quoted(value, /[\\'"\p{C}\p{Z}]/gu);
  if (value instanceof PyFloat) return floatRepr(value.value);
  if (Buffer.isBuffer(value)) return `b${quoted(value.toString("latin1"), /[\\'"]|[^ -~]/g)}`;
  if (Array.isArray(value)) return `[${value.map(pyRepr).join(", ")}]`;
  if (isDict(value)) return `{${[...value].map(([key, item]) => `${pyRepr(key)}: ${pyRepr(item)}`).join(", ")}}`;
  if (!(value instanceof Ext)) return String(value);
  const parts = datetimeParts(value)?.map(Number);
  if (!parts) return pyRepr(value.data);
  while (parts.length > 5 && parts.at(-1) === 0) parts.pop();
  return `datetime.datetime(${parts.join(", ")})`;
}

/** Python's `str()`. */
export function pyStr(value: Value): string {
  if (typeof value === "string") return value;
  const parts = value instanceof Ext ? datetimeParts(value) : undefined;
  if (!parts) return pyRepr(value);
  return `${parts.slice(0, 3).join("-")} ${parts.slice(3, 6).join(":")}${Number(parts[6]) ? `.${parts[6]}` : ""}`;
}

/** Python's `bool()`. A missing value counts as `None`. */
export function pyTruthy(value: Value | undefined): boolean {
  if (value instanceof PyFloat) return value.value !== 0;
  if (Array.isArray(value) || Buffer.isBuffer(value)) return value.length > 0;
  return isDict(value) ? value.size > 0 : Boolean(value);
}

/** Python's `==`, under which `1`, `1.0` and `True` are equal and the order of a dict does not count. */
export function pyEquals(a: Value, b: Value): boolean {
  const [x, y] = [numberOf(a), numberOf(b)];
  if (x !== undefined && y !== undefined) return x >= y && x <= y;
  if (Buffer.isBuffer(a)) return Buffer.isBuffer(b) && a.equals(b);
  if (a instanceof Ext) return b instanceof Ext && a.type === b.type && a.data.equals(b.data);
  if (Array.isArray(a)) {
    return Array.isArray(b) && a.length === b.length && a.every((item, i) => pyEquals(item, b[i] as Value));
  }
  if (!isDict(a) || !isDict(b)) return a === b;
  return (
    a.size === b.size &&
    [...a].every(([key, item]) => {
      const other = typeof key === "string" ? b.get(key) : [...b].find(([its]) => pyEquals(key, its))?.[1];
      return other !== undefined && pyEquals(item, other);
    })
  );
}

function datetimeParts({ type, data }: Ext): string[] | undefined {
  if (type !== DATETIME_EXT) return undefined;
  return /^(\d{4})(\d\d)(\d\d)T(\d\d):(\d\d):(\d\d)\.(\d{6})$/.exec(data.toString("latin1"))?.slice(1);
}

function floatRepr(value: number): string {
  if (Number.isNaN(value)) return "nan";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  if (value === 0) return Object.is(value, -0) ? "-0.0" : "0.0";
  if (Math.abs(value) >= 1e16 || Math.abs(value) < 1e-4) return value.toExponential().replace(/(e[+-])(\d)$/, "$10$2");
  return Number.isInteger(value) ? `${value}.0` : String(value);
}

function quoted(text: string, special: RegExp): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(special, (character) => {
    if (character === quote) return `\\${quote}`;
    if (" '\"".includes(character)) return character;
    const hex = (character.codePointAt(0) as number).toString(16);
    if (hex.length <= 2) return SHORT_ESCAPES.get(character) ?? `\\x${hex.padStart(2, "0")}`;
    return hex.length <= 4 ? `\\u${hex.padStart(4, "0")}` : `\\U${hex.padStart(8, "0")}`;
  });
  return quote + escaped + quote;
}

/** Equal for keys that a Python dict takes as one, such as 1, 1.0 and True. */
export function keyIdentity(key: Value): string {
  if (typeof key === "string") return `s${key}`;
  if (Buffer.isBuffer(key)) return `b${key.toString("latin1")}`;
  const number = numberOf(key) ?? key;
  return `n${typeof number === "number" && Number.isInteger(number) ? BigInt(number) : number}`;
}
