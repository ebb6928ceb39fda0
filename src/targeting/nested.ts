import { pyEquals, pyStr } from "../wire/python.js";
import type { Dict, Value } from "../wire/value.js";
import { plainScalar } from "../wire/yaml-scalars.js";
import { globMatches } from "./glob.js";
import { memoize } from "./memoize.js";
import { validRegexMatches } from "./regex.js";

const MAX_YAML_KEY_LENGTH = 256;

/** Compares a pattern with a value, both already in lower case. */
type Comparison = (pattern: string, text: string) => boolean;

/** The target types that search a minion's data: where each looks, and how it compares. */
export const DATA_TARGETS: ReadonlyMap<string, { source: "grains" | "pillar"; compare: Comparison }> = new Map([
  ["grain", { source: "grains", compare: globMatches }],
  ["grain_pcre", { source: "grains", compare: validRegexMatches }],
  ["pillar", { source: "pillar", compare: globMatches }],
  ["pillar_pcre", { source: "pillar", compare: validRegexMatches }],
  ["pillar_exact", { source: "pillar", compare: (pattern, text) => pattern === text }],
]);

/** A step of a path also finds a key that is a number, a boolean or None, read as a command-line argument is. */
const keyAsYaml = memoize((step) => (step.length > MAX_YAML_KEY_LENGTH ? step : (plainScalar(step) ?? step)));

/** The one top-level key that decides whether `expression` matches, unless others can play a part. */
export function decidingKey(expression: string, delimiter: string): string | undefined {
  const [first = ""] = expression.split(delimiter, 1);
  return first !== "*" && keyAsYaml(first) === first ? first : undefined;
}

/** Salt's `subdict_match`. In `a:b:c` any delimiter may be the one between the path and the pattern. */
export function nestedMatches(data: Dict, expression: string, delimiter: string, compare: Comparison): boolean {
  const parts = expression.split(delimiter);
  for (let cut = parts.length - 1; cut > 0; cut--) {
    const anyKey = cut === 1 && parts[0] === "*";
    const found = anyKey ? data : descend(data, parts, cut);
    if (found === undefined || (found instanceof Map && found.size === 0)) continue;
    const pattern = anyKey ? expression : parts.slice(cut).join(delimiter);
    const inDict = (value: Value) => value instanceof Map && dictMatches(value, pattern, compare);
    const asText = (value: Value) => textMatches(value, pattern, compare);
    if (Array.isArray(found)) {
      if (found.some((member) => inDict(member) || asText(member))) return true;
    } else if (found instanceof Map ? inDict(found) : asText(found)) return true;
  }
  return false;
}

function textMatches(value: Value, pattern: string, compare: Comparison): boolean {
  return compare(pattern.toLowerCase(), pyStr(value).toLowerCase());
}

/** Below this point Salt always splits on ":", whatever delimiter the target has. */
function dictMatches(data: Dict, expression: string, compare: Comparison): boolean {
  const anyKey = expression.startsWith("*:");
  const pattern = anyKey ? expression.slice(2) : expression;
  if (pattern === "*" || data.has(pattern)) return true;
  const asText = (value: Value) => textMatches(value, pattern, compare);
  if ([...data.keys()].some(asText) || nestedMatches(data, pattern, ":", compare)) return true;
  if (!anyKey) return false;
  return [...data.values()].some((value) => {
    if (value instanceof Map) return dictMatches(value, pattern, compare);
    return Array.isArray(value) ? value.some(asText) : asText(value);
  });
}

function descend(data: Dict, path: string[], steps: number): Value | undefined {
  let found: Value | undefined = data;
  for (let index = 0; index < steps && found !== undefined; index++) {
    const step = path[index] ?? "";
    if (Array.isArray(found)) found = stepIntoList(found, step);
    else if (found instanceof Map) found = found.has(step) ? found.get(step) : lookUp(found, keyAsYaml(step));
    else return undefined;
  }
  return found;
}

/** A key of a mapping inside the list comes before a position in the list. */
function stepIntoList(list: Value[], step: string): Value | undefined {
  const index = /^\s*[+-]?\d+(_\d+)*\s*$/.test(step) ? Number(step.replaceAll("_", "")) : undefined;
  for (const member of list) {
    const found = member instanceof Map ? lookUp(member, index ?? step) : undefined;
    if (found !== undefined) return found;
  }
  return index === undefined ? undefined : list.at(index);
}

/** To Python, the keys 1, 1.0 and True are the same. */
function lookUp(data: Dict, key: Value): Value | undefined {
  if (typeof key === "string") return data.get(key);
  for (const [candidate, value] of data) if (pyEquals(candidate, key)) return value;
  return undefined;
}
