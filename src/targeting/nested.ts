import { pyEquals, pyStr } from "../python-compat/builtins.js";
import { globMatches } from "../python-compat/glob.js";
import { validRegexMatches } from "../python-compat/regex.js";
import type { Dict, Value } from "../python-compat/value.js";
import { memoize } from "../util/memoize.js";
import { yamlifyArg } from "../yaml/arguments.js";

const MAX_YAML_KEY_LENGTH = 256;

/** Compares a pattern with a value, both already in lower case. */
type Comparison = (pattern: string, text: string, regexMs?: number) => boolean;

/** The target types that search a minion's data: where each looks, and how it compares. */
export const DATA_TARGETS: ReadonlyMap<string, { source: "grains" | "pillar"; compare: Comparison }> = new Map([
  ["grain", { source: "grains", compare: globMatches }],
  ["grain_pcre", { source: "grains", compare: validRegexMatches }],
  ["pillar", { source: "pillar", compare: globMatches }],
  ["pillar_pcre", { source: "pillar", compare: validRegexMatches }],
  ["pillar_exact", { source: "pillar", compare: (pattern, text) => pattern === text }],
]);

/** A step of a path also finds a key that is a number, a boolean or None, read as a command-line argument is. */
const keyAsYaml = memoize((step) => (step.length > MAX_YAML_KEY_LENGTH ? step : yamlifyArg(step)));

/** Salt's `subdict_match`. In `a:b:c` any delimiter may be the one between the path and the pattern. */
export class NestedSearch {
  readonly #parts: string[];
  /** The pattern that follows each number of steps along the path. */
  readonly #patterns: Pattern[] = [];
  readonly #delimiter: string;
  readonly #compare: Comparison;

  constructor(expression: string, delimiter: string, compare: Comparison) {
    this.#delimiter = delimiter;
    this.#compare = compare;
    this.#parts = expression.split(delimiter);
  }

  /** The one top-level key that decides the outcome, unless others can play a part. */
  decidingKey(): string | undefined {
    const [first = ""] = this.#parts;
    return first !== "*" && keyAsYaml(first) === first ? first : undefined;
  }

  matches(data: Dict): boolean {
    const [first = ""] = this.#parts;
    const anyKey = first === "*" && this.#parts.length > 1;
    if (anyKey && data.size > 0 && this.#patternAfter(0).matchesDict(data)) return true;
    return this.matchesUnderKey(stepInto(data, first), anyKey ? 2 : 1);
  }

  /** Goes on from the value of the path's first key. */
  matchesUnderKey(value: Value | undefined, fewestSteps = 1): boolean {
    for (let steps = 1, found = value; found !== undefined && steps < this.#parts.length; steps++) {
      if (steps >= fewestSteps && this.#patternAfter(steps).matches(found)) return true;
      found = steps + 1 < this.#parts.length ? stepInto(found, this.#parts[steps] ?? "") : undefined;
    }
    return false;
  }

  #patternAfter(steps: number): Pattern {
    this.#patterns[steps] ??= new Pattern(this.#parts.slice(steps).join(this.#delimiter), this.#compare);
    return this.#patterns[steps];
  }
}

/** What a value at the end of the path has to match. */
class Pattern {
  readonly #lowered: string;
  #asPath: NestedSearch | undefined;
  #afterWildcard: Pattern | undefined;
  readonly #text: string;
  readonly #compare: Comparison;

  constructor(text: string, compare: Comparison) {
    this.#text = text;
    this.#compare = compare;
    this.#lowered = text.toLowerCase();
  }

  matches(value: Value): boolean {
    if (value instanceof Map) return value.size > 0 && this.matchesDict(value);
    if (!Array.isArray(value)) return this.#matchesAsText(value);
    return value.some((member) => (member instanceof Map && this.matchesDict(member)) || this.#matchesAsText(member));
  }

  /** Inside a mapping Salt always splits on ":", whatever delimiter the target has. */
  matchesDict(data: Dict): boolean {
    if (!this.#text.startsWith("*:")) return this.#matchesKeys(data);
    this.#afterWildcard ??= new Pattern(this.#text.slice(2), this.#compare);
    return this.#afterWildcard.#matchesKeys(data) || this.#afterWildcard.#matchesValues(data);
  }

  #matchesKeys(data: Dict): boolean {
    if (this.#text === "*" || data.has(this.#text)) return true;
    for (const key of data.keys()) if (this.#matchesAsText(key)) return true;
    this.#asPath ??= new NestedSearch(this.#text, ":", this.#compare);
    return this.#asPath.matches(data);
  }

  #matchesValues(data: Dict): boolean {
    return [...data.values()].some((value) => {
      if (value instanceof Map) return this.matchesDict(value);
      return Array.isArray(value) ? value.some((member) => this.#matchesAsText(member)) : this.#matchesAsText(value);
    });
  }

  #matchesAsText(value: Value): boolean {
    return this.#compare(this.#lowered, pyStr(value).toLowerCase());
  }
}

function stepInto(value: Value, step: string): Value | undefined {
  if (Array.isArray(value)) return stepIntoList(value, step);
  if (!(value instanceof Map)) return undefined;
  return value.has(step) ? value.get(step) : lookUp(value, keyAsYaml(step));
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
