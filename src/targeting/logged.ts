import { pyStr } from "../python-compat/builtins.js";
import type { Value } from "../python-compat/value.js";

/** A target as a log or a page may show it. What a pillar target matches is a pillar value. */
export function loggedTarget(tgt: Value | undefined, type = "glob"): string {
  const words = [tgt ?? null].flat().map(pyStr);
  if (type.startsWith("pillar") || words.some((word) => /(^|[\s(])[IJ].?@/.test(word))) return "(by pillar)";
  return words.join(type === "list" ? "," : " ");
}
