import { BrineError } from "../util/errors.js";

const REMEDIES = {
  PATTERN_INVALID: "Correct the regular expression. Python rejects it too.",
  PATTERN_UNSUPPORTED: "Write the regular expression without that construct.",
  TARGET_TOO_SLOW: "Simplify the pattern, or raise brine.limits.regex_ms.",
  TARGET_INVALID: "Correct the target.",
  MINION_DATA_UNREADABLE: "Mend the cache, or target by id meanwhile.",
};

/** A target or pattern that cannot be evaluated. It never counts as "no match", which a `not` would invert. */
export class MatchError extends BrineError {
  constructor(code: keyof typeof REMEDIES, message: string) {
    super(code, message, { remedy: REMEDIES[code] });
  }
}

/** Someone else's text, shortened and escaped for a message. */
export function quoted(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}...` : text);
}
