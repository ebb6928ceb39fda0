import { pyRepr } from "../../python-compat/builtins.js";
import { numberOf, sortedEntries } from "../../python-compat/text.js";
import type { Value } from "../../python-compat/value.js";

const NOT_FINITE: Record<string, string> = { nan: "NaN", inf: "Infinity", "-inf": "-Infinity" };

/** JSON allows DEL and the C1 controls unescaped, but a terminal obeys them. Escaped, they are the same data. */
const quote = (text: string): string =>
  JSON.stringify(text).replace(/[\x7f-\x9f]/g, (control) => `\\u00${control.charCodeAt(0).toString(16)}`);

function scalar(value: Value): string {
  if (typeof value === "string") return quote(value);
  if (value === null || typeof value === "boolean") return String(value);
  const spelt = pyRepr(value);
  return numberOf(value) === undefined ? quote(spelt) : (NOT_FINITE[spelt] ?? spelt);
}

function key(value: Value): string {
  const text = scalar(value);
  return text.startsWith('"') ? text : `"${text}"`;
}

/** As Python's `json.dumps`, which keeps `1.0`, long integers and key order. No `indent` gives one line. */
export function formatJson(data: Value, { indent, sortKeys }: { indent?: number; sortKeys?: boolean } = {}): string {
  const step = " ".repeat(indent ?? 0);

  function enclose(open: string, items: string[], close: string, margin: string): string {
    if (indent === undefined || items.length === 0) return open + items.join(", ") + close;
    return `${open}\n${margin}${step}${items.join(`,\n${margin}${step}`)}\n${margin}${close}`;
  }

  function format(value: Value, margin: string): string {
    if (Array.isArray(value)) {
      const items = value.map((item) => format(item, margin + step));
      return enclose("[", items, "]", margin);
    }
    if (!(value instanceof Map)) return scalar(value);
    const entries = (sortKeys ? sortedEntries(value) : undefined) ?? [...value];
    const items = entries.map(([name, item]) => `${key(name)}: ${format(item, margin + step)}`);
    return enclose("{", items, "}", margin);
  }

  return format(data, "");
}
