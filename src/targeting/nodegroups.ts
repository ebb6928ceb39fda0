import { pyStr } from "../python-compat/builtins.js";
import { PYTHON_SPACE } from "../python-compat/regex-characters.js";
import type { Value } from "../python-compat/value.js";

/** The `nodegroups` option: each name maps to a compound target, as text or as a list of words. */
export type Nodegroups = ReadonlyMap<Value, Value>;

export const OPERATORS: ReadonlySet<string> = new Set(["and", "or", "not", "(", ")"]);
const WORD = new RegExp(`[^${PYTHON_SPACE}]+`, "g");

export function splitWords(text: string): string[] {
  return text.match(WORD) ?? [];
}

/** The words of the compound target that a nodegroup stands for; none if there is no such group. */
export function expandNodegroup(name: string, nodegroups: Nodegroups, enclosing: string[] = []): string[] {
  const definition = enclosing.includes(name) ? undefined : nodegroups.get(name);
  if (typeof definition !== "string" && !Array.isArray(definition)) return [];
  const words = typeof definition === "string" ? splitWords(definition) : definition.map((word) => pyStr(word));
  if (words.every(isBareName)) {
    const engine = words.some((word) => /[([{\\?}\])]/.test(word)) ? "E" : "L";
    return [`${engine}@${words.join(",")}`];
  }
  // Salt brackets a group only if it is inside another or names another.
  if (enclosing.length === 0 && !words.some(namesGroup)) return words;
  const expanded = words.flatMap((word) =>
    namesGroup(word) ? expandNodegroup(word.slice(2), nodegroups, [...enclosing, name]) : word,
  );
  return expanded.length > 0 ? ["(", ...expanded, ")"] : [];
}

function isBareName(word: string): boolean {
  return !OPERATORS.has(word) && !/^[A-Z]@|\*/.test(word);
}

function namesGroup(word: string): boolean {
  return word.length > 2 && word.startsWith("N@");
}
