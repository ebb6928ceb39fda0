// The few rules of Python's `str` and `sorted` that decide what Salt's output looks like.
import { PYTHON_SPACE } from "./regex-characters.js";
import { PyFloat, type Value } from "./value.js";

// biome-ignore lint/suspicious/noControlCharactersInRegex: Python ends a line at each of these
const LINE_END = /(\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029])/;
const SPACE = new RegExp(`[${PYTHON_SPACE}]`);

export function splitLines(text: string, keepEnds = false): string[] {
  const parts = text.split(LINE_END);
  const lines: string[] = [];
  for (let at = 0; at < parts.length; at += 2) {
    const [line = "", end = ""] = [parts[at], parts[at + 1]];
    if (line !== "" || end !== "") lines.push(keepEnds ? line + end : line);
  }
  return lines;
}

export function stripEnd(text: string): string {
  let end = text.length;
  while (end > 0 && SPACE.test(text.charAt(end - 1))) end--;
  return text.slice(0, end);
}

export function stripStart(text: string): string {
  let start = 0;
  while (SPACE.test(text.charAt(start))) start++;
  return text.slice(start);
}

export const strip = (text: string): string => stripStart(stripEnd(text));

/** Python's `len`: a character outside the basic plane counts once. */
export const lengthOf = (text: string): number => [...text].length;

/** By code point, where JavaScript's own order is by UTF-16 unit. */
export function compareText(left: string, right: string): number {
  let at = 0;
  while (at < left.length && left.charCodeAt(at) === right.charCodeAt(at)) at++;
  return (left.codePointAt(at) ?? -1) - (right.codePointAt(at) ?? -1);
}

export function numberOf(value: Value | undefined): number | bigint | undefined {
  if (typeof value === "number" || typeof value === "bigint") return value;
  if (typeof value === "boolean") return Number(value);
  return value instanceof PyFloat ? value.value : undefined;
}

/** Undefined where Python refuses to compare the two. */
export function compareKeys(left: Value, right: Value): number | undefined {
  if (typeof left === "string" && typeof right === "string") return compareText(left, right);
  if (Buffer.isBuffer(left) && Buffer.isBuffer(right)) return left.compare(right);
  const [a, b] = [numberOf(left), numberOf(right)];
  if (a === undefined || b === undefined) return undefined;
  return Number(a > b) - Number(a < b);
}

/** A dict's entries in the order of their keys, or undefined when the keys are of kinds that have no common order. */
export function sortedEntries(data: ReadonlyMap<Value, Value>): [Value, Value][] | undefined {
  const entries = [...data];
  const first = entries[0]?.[0] ?? null;
  if (entries.some(([key], at) => at > 0 && compareKeys(first, key) === undefined)) return undefined;
  return entries.sort(([left], [right]) => compareKeys(left, right) ?? 0);
}
