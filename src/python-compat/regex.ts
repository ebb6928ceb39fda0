import { memoize } from "../util/memoize.js";
import { globMatches } from "./glob.js";
import { MatchError, quoted } from "./match-error.js";
import { foldTurkishI } from "./regex-characters.js";
import { translateRegex } from "./regex-translate.js";
import { withTimeLimit } from "./time-limit.js";

/** For callers without a master's configuration, and so without `brine.limits.regex_ms`. */
const DEFAULT_REGEX_MS = 250;
const MAX_PATTERN_LENGTH = 16_384;
/** A match that cannot take more steps than this skips the timer, which costs more than such a match. */
const HARMLESS_STEPS = 1_000_000;

/** Python's `re.match`, `re.fullmatch` and `re.search`. */
type Anchoring = "start" | "whole" | "anywhere";
type Matcher = (text: string, limitMs: number) => boolean;

const compilers = { start: compilerFor("start"), whole: compilerFor("whole"), anywhere: compilerFor("anywhere") };

/** Matches as Python does. Throws a `MatchError` if the pattern is invalid, cannot be translated, or is too slow. */
export function regexMatches(pattern: string, text: string, where: Anchoring, limitMs = DEFAULT_REGEX_MS): boolean {
  const matcher = compilers[where](pattern);
  if (matcher instanceof MatchError) throw matcher;
  return matcher(text, limitMs);
}

/** Why `regexMatches` would refuse the pattern whatever the text, if it would. */
export function regexRefusal(pattern: string): MatchError | undefined {
  const matcher = compilers.start(pattern);
  return matcher instanceof MatchError ? matcher : undefined;
}

/** `re.match` where Salt swallows Python's error: a pattern that Python rejects matches nothing. */
export function validRegexMatches(pattern: string, text: string, limitMs?: number): boolean {
  return regexRefusal(pattern)?.code !== "PATTERN_INVALID" && regexMatches(pattern, text, "start", limitMs);
}

/** Salt's `expr_match`, for user names, blacklists and the like: a glob, or else a regular expression for it all. */
export function globOrRegexMatches(pattern: string, text: string, limitMs?: number): boolean {
  return globMatches(pattern, text) || validRegexMatches(`\\A${pattern}\\Z`, text, limitMs);
}

function compilerFor(where: Anchoring): (pattern: string) => Matcher | MatchError {
  return memoize((pattern) => {
    try {
      return compile(pattern, where);
    } catch (error) {
      if (error instanceof MatchError) return error;
      throw error;
    }
  });
}

function compile(pattern: string, where: Anchoring): Matcher {
  if (pattern.length > MAX_PATTERN_LENGTH) {
    throw new MatchError("PATTERN_UNSUPPORTED", `${quoted(pattern)} is longer than ${MAX_PATTERN_LENGTH} characters`);
  }
  const { source, ignoreCase, repeats, alternatives } = translateRegex(pattern);
  // V8's own search would also try the middle of a surrogate pair.
  const skip = where === "anywhere" ? "[^]*?" : "";
  const regex = new RegExp(`^${skip}(?:${source})${where === "whole" ? "$" : ""}`, ignoreCase ? "iu" : "u");
  const choices = repeats + (skip ? 1 : 0);
  const test = (text: string) => {
    try {
      return regex.test(ignoreCase ? foldTurkishI(text) : text);
    } catch {
      throw new MatchError("PATTERN_UNSUPPORTED", `${quoted(pattern)} needs more memory than a match may use`);
    }
  };
  return (text, limitMs) => {
    const worstSteps = pattern.length * alternatives * (text.length + 2) ** choices;
    return worstSteps <= HARMLESS_STEPS ? test(text) : withTimeLimit(limitMs, () => test(text));
  };
}
