import { pyStr } from "../python-compat/builtins.js";
import type { Value } from "../python-compat/value.js";

const wordsOf = (tgt: Value | undefined): string[] => [tgt ?? null].flat().map(pyStr);

/** What such a target matches is a pillar value. */
export function isByPillar(tgt: Value | undefined, type: string): boolean {
  return type.startsWith("pillar") || wordsOf(tgt).some((word) => /\b[IJ].?@/.test(word));
}

/** A target as a log or a page may show it. */
export function loggedTarget(tgt: Value | undefined, type = "glob"): string {
  return isByPillar(tgt, type) ? "(by pillar)" : wordsOf(tgt).join(type === "list" ? "," : " ");
}
