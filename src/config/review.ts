import { pyStr } from "../python-compat/builtins.js";
import { BrineError } from "../util/errors.js";
import type { Config } from "./config.js";
import { groupOf, isAccepted, OPTION_TABLE } from "./option-table.js";
import { nearestName } from "./spelling.js";

export interface ReviewedOption {
  readonly option: string;
  /** `file:line` */
  readonly origin: string;
  readonly reason: string;
}

/** The options that a site has set, other than those that Brine simply honours. */
export interface OptionReview {
  /** Salt's workers read these. Whether any of them needs a worker at all depends on its value. */
  readonly handed: ReviewedOption[];
  readonly withoutEffect: ReviewedOption[];
  readonly refused: ReviewedOption[];
  /** Whole sentences: what loading found odd, and names that look like typos. */
  readonly warnings: string[];
}

export function reviewOptions(config: Config): OptionReview {
  const review: OptionReview = { handed: [], withoutEffect: [], refused: [], warnings: [...config.warnings] };
  for (const [key, value] of config.raw) {
    const option = pyStr(key);
    const origin = config.origin(option) ?? config.file;
    const group = groupOf(option);
    if (!group) {
      // Sites keep settings for their own modules at the top level, so an unknown name is no error.
      const meant = nearestName(option, ["brine", ...OPTION_TABLE.flatMap(({ names }) => names)]);
      if (meant && meant !== option)
        review.warnings.push(`${origin}: ${option} is not an option; did you mean ${meant}?`);
      continue;
    }
    const entry = { option, origin, reason: group.note.replaceAll("`", "") };
    if (group.class === "handed to Salt") review.handed.push(entry);
    if (group.class === "without effect") review.withoutEffect.push(entry);
    if (group.class === "refused" && !isAccepted(group, value)) review.refused.push(entry);
  }
  return review;
}

/** Throws if the config sets an option that Brine can neither honour nor hand to Salt. */
export function requireSupportedOptions({ refused }: Pick<OptionReview, "refused">): void {
  if (refused.length === 0) return;
  const named = refused.map(({ option, origin, reason }) => `${origin}: ${option} is not supported: ${reason}`);
  throw new BrineError("OPTION_REFUSED", named.join("; "));
}
