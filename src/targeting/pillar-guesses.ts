// Who matches a target tells its author about the pillar of others. With a pattern, a minion could spell out a secret
// letter by letter, so it may only name whole values. No rule here looks at any data, so a refusal tells nothing.

import { hasWildcard } from "../python-compat/glob.js";
import { MatchError } from "../python-compat/match-error.js";
import type { Term } from "./compound.js";

/** Each is one guess, so this bounds how many a request can make. */
const MAX_PILLAR_TERMS = 256;
const PLAIN = String.raw`(?:[^\\^$*+?()[\]{}|]|\\\W)*`;
const SPELLED_OUT = new RegExp(String.raw`^((?:${PLAIN}:)?)\^(${PLAIN})\$?$|^(${PLAIN})\$?$`, "u");
const MAX_SPELLED_OUT_CHARS = 4096;

/** Throws a `MatchError` unless each of a minion's own pillar terms names a whole value. */
export function requireWholeValues(terms: readonly Term[]): void {
  const own = terms.filter(({ type, fromNodegroup }) => type.startsWith("pillar") && !fromNodegroup);
  if (own.length > MAX_PILLAR_TERMS) {
    throw new MatchError("TARGET_INVALID", `a minion's target may name at most ${MAX_PILLAR_TERMS} pillar values`);
  }
  if (own.some(isPattern)) throw patternRefusal();
}

export function patternRefusal(): MatchError {
  return new MatchError(
    "TARGET_INVALID",
    "a minion may match pillar values only exactly; put the pattern in a nodegroup",
  );
}

/** A regular expression that only spells out a value, such as `role:^web$`, becomes a search for that value. */
export function withPlainValue(term: Term): Term {
  const { type, pattern } = term;
  if (type !== "pillar_pcre" || typeof pattern !== "string" || pattern.length > MAX_SPELLED_OUT_CHARS) return term;
  const parts = SPELLED_OUT.exec(pattern)?.slice(1);
  return parts ? { ...term, type: "pillar_exact", pattern: parts.join("").replace(/\\(.)/gsu, "$1") } : term;
}

function isPattern({ type, pattern, delimiter }: Term): boolean {
  if (typeof pattern !== "string") return false;
  if (type !== "pillar_exact") return type === "pillar_pcre" || hasWildcard(pattern);
  // Even in an exact search, Salt takes a step "*" for any key.
  return delimiter === "*" || pattern.split(delimiter).some((part) => part.split(":").includes("*"));
}
