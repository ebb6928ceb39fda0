import { pyRepr } from "../../python-compat/builtins.js";
import { PYTHON_SPACE } from "../../python-compat/regex-characters.js";
import { compareKeys, compareText, lengthOf, splitLines } from "../../python-compat/text.js";
import type { Dict, Value } from "../../python-compat/value.js";

const WIDTH = 80;
const SPACE = `[${PYTHON_SPACE}]`;
const WORD_AND_SPACE = new RegExp(`[^${SPACE.slice(1)}*${SPACE}*`, "g");

/** Keys that cannot be compared are ordered by the name of their Python type. */
function typeName(key: Value): string {
  if (key === null) return "NoneType";
  if (Buffer.isBuffer(key)) return "bytes";
  if (typeof key === "boolean") return "bool";
  if (typeof key === "string") return "str";
  return typeof key === "bigint" || Number.isInteger(key) ? "int" : "float";
}

const ordered = (data: Dict) =>
  [...data].sort(([left], [right]) => compareKeys(left, right) ?? compareText(typeName(left), typeName(right)));

function flat(value: Value): string {
  if (Array.isArray(value)) return `[${value.map(flat).join(", ")}]`;
  if (!(value instanceof Map)) return pyRepr(value);
  const items = ordered(value).map(([key, item]) => `${pyRepr(key)}: ${flat(item)}`);
  return `{${items.join(", ")}}`;
}

/** Cuts text after line ends and spaces, into pieces whose quoted form fits. */
function pieces(text: string, width: number, reserved: number): string[] {
  const result: string[] = [];
  const lines = splitLines(text, true);
  for (const [lineAt, line] of lines.entries()) {
    const words = (line.match(WORD_AND_SPACE) ?? []).slice(0, -1);
    const lastWidth = lineAt === lines.length - 1 ? width - reserved : width;
    let piece = "";
    for (const [at, word] of words.entries()) {
      const fits = lengthOf(pyRepr(piece + word)) <= (at === words.length - 1 ? lastWidth : width);
      if (!fits && piece !== "") result.push(piece);
      piece = fits ? piece + word : word;
    }
    result.push(piece);
  }
  return result;
}

/** `reserved` is the room that closing brackets and a comma need after the value. */
function format(value: Value, column: number, reserved: number): string {
  const line = flat(value);
  if (lengthOf(line) <= WIDTH - column - reserved) return line;
  const separator = `,\n${" ".repeat(column + 1)}`;
  const after = (at: number, count: number) => (at === count - 1 ? reserved + 1 : 1);
  if (Array.isArray(value)) {
    return `[${value.map((item, at) => format(item, column + 1, after(at, value.length))).join(separator)}]`;
  }
  if (value instanceof Map) {
    const items = ordered(value).map(([key, item], at) => {
      const label = `${pyRepr(key)}: `;
      return label + format(item, column + 1 + lengthOf(label), after(at, value.size));
    });
    return `{${items.join(separator)}}`;
  }
  if (typeof value !== "string") return line;
  const bracket = column === 0 ? 1 : 0;
  const parts = pieces(value, WIDTH - column - bracket, reserved + bracket);
  if (parts.length < 2) return line;
  const text = parts.map((part) => pyRepr(part)).join(`\n${" ".repeat(column + bracket)}`);
  return bracket ? `(${text})` : text;
}

/** As Python's `pprint.pformat`, except that long bytes stay on one line. */
export const formatPretty = (data: Value): string => format(data, 0, 0);
