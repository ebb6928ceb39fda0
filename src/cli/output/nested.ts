import { isUtf8 } from "node:buffer";
import { pyStr } from "../../python-compat/builtins.js";
import { compareText, numberOf, sortedEntries, splitLines } from "../../python-compat/text.js";
import type { Dict, Value } from "../../python-compat/value.js";
import type { Style } from "./style.js";

function entriesInOrder(data: Dict): [Value, Value][] {
  const byText = () => [...new Map([...data].map(([key, value]) => [pyStr(key), value]))];
  return sortedEntries(data) ?? byText().sort(([left], [right]) => compareText(left, right));
}

/** Salt's default outputter. Like Salt's, it shows nothing for bytes that are not text, nor for a date. */
export function formatNested(data: Value, style: Style, { failed = false, indent = 0 } = {}): string {
  const lines: string[] = [];
  const [listColor, keyColor] = failed ? (["red", "red"] as const) : (["green", "cyan"] as const);

  function add(value: Value, depth: number, bullet: string): void {
    const margin = " ".repeat(depth);
    if (Buffer.isBuffer(value)) {
      if (isUtf8(value)) add(value.toString(), depth, bullet);
    } else if (value === null || numberOf(value) !== undefined) {
      lines.push(margin + style.paint("lightYellow", bullet + pyStr(value)));
    } else if (typeof value === "string") {
      for (const [at, line] of splitLines(value).entries()) {
        lines.push(margin + style.paint("green", (at === 0 ? bullet : " ".repeat(bullet.length)) + line));
      }
    } else if (Array.isArray(value)) {
      for (const item of value) {
        const isContainer = Array.isArray(item) || item instanceof Map;
        if (isContainer) lines.push(margin + style.paint(listColor, "|_"));
        add(item, isContainer ? depth + 2 : depth, item instanceof Map ? "" : "- ");
      }
    } else if (value instanceof Map) {
      if (depth > 0) lines.push(margin + style.paint(keyColor, "----------"));
      for (const [key, item] of entriesInOrder(value)) {
        lines.push(`${margin}${style.paint(keyColor, pyStr(key))}:`);
        add(item, depth + 4, "");
      }
    }
  }

  add(data, indent, "");
  return lines.join("\n");
}
