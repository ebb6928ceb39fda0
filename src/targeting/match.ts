import { globMatches } from "../python-compat/glob.js";
import { MatchError, quoted } from "../python-compat/match-error.js";
import { regexMatches } from "../python-compat/regex.js";
import type { Dict, Value } from "../python-compat/value.js";
import { compileCompound, type Term } from "./compound.js";
import { DATA_TARGETS, NestedSearch } from "./nested.js";
import { expandNodegroup, type Nodegroups } from "./nodegroups.js";
import { parseSubnet } from "./subnet.js";

interface Minion {
  id: string;
  grains: Dict;
  pillar: Dict;
}

interface MatchOptions {
  nodegroups?: Nodegroups;
  delimiter?: string;
  regexMs?: number;
}

/**
 * Whether a minion takes a target to mean itself: Salt's matchers, which also read top files. A malformed compound
 * target matches nothing, as in Salt. A refused pattern or a type that only Python knows throws a `MatchError`.
 */
export function minionMatches(
  minion: Minion,
  target: Value,
  targetType: string,
  { nodegroups = new Map(), delimiter = ":", regexMs }: MatchOptions = {},
): boolean {
  if (targetType === "nodegroup") {
    const words = typeof target === "string" ? expandNodegroup(target, nodegroups) : [];
    return minionMatches(minion, words, "compound", { nodegroups, regexMs });
  }
  if (targetType !== "compound") return termMatches(minion, { type: targetType, pattern: target, delimiter }, regexMs);
  try {
    return compileCompound<Minion>(target, nodegroups, {
      term: (term) => {
        // Salt evaluates every term, so a bad pattern is an error even where the outcome is already settled.
        const matched = termMatches(minion, term, regexMs);
        return () => matched;
      },
      everyone: () => true,
      closesBrackets: false,
    })(minion);
  } catch (error) {
    if (error instanceof MatchError && error.code === "TARGET_INVALID") return false;
    throw error;
  }
}

function termMatches(minion: Minion, { type, pattern, delimiter }: Term, regexMs: number | undefined): boolean {
  const { id } = minion;
  if (type === "list" && Array.isArray(pattern)) return pattern.includes(id);
  if (typeof pattern !== "string") return false;
  const search = DATA_TARGETS.get(type);
  if (search) {
    const compare = (wanted: string, text: string) => search.compare(wanted, text, regexMs);
    return delimiter !== "" && new NestedSearch(pattern, delimiter, compare).matches(minion[search.source]);
  }
  switch (type) {
    case "glob":
      return globMatches(pattern, id);
    case "list":
      return `,${pattern},`.includes(`,${id},`);
    case "pcre":
      return regexMatches(pattern, id, "start", regexMs);
    case "ipcidr": {
      const subnet = parseSubnet(pattern);
      return subnet?.matches(minion.grains.get(subnet.grain) ?? null) ?? false;
    }
    case "managing_minion":
      return pattern === id;
    case "resource":
      return false; // Only a running Salt minion has resources of its own.
    default:
      throw new MatchError("PATTERN_UNSUPPORTED", `Brine has no matcher named ${quoted(type)}`);
  }
}
