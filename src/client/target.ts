import type { Config } from "../config/config.js";
import { hasWildcard } from "../python-compat/glob.js";
import { BrineError } from "../util/errors.js";

export interface Target {
  tgt: string | string[];
  tgtType: string;
  delimiter?: string;
}

/** Undefined unless the target names its minions one by one. */
export function idsNamedBy({ tgt, tgtType }: Target): string[] | undefined {
  return tgtType === "list" || (tgtType === "glob" && !hasWildcard(String(tgt))) ? [tgt].flat() : undefined;
}

/** Minions know no nodegroups, so the client writes them out as a compound target. */
export async function expandTarget(config: Config, { tgt, tgtType, delimiter }: Target): Promise<Target> {
  if (tgtType !== "nodegroup" && tgtType !== "compound") return { tgt, tgtType, delimiter };
  const { expandNodegroup, splitWords } = await import("../targeting/nodegroups.js");
  const { nodegroups } = config.salt;
  const wordsOf = (name: string) => {
    if (nodegroups.has(name)) return expandNodegroup(name, nodegroups);
    throw new BrineError("UNKNOWN_NODEGROUP", `Node group ${name} unavailable in ${config.file}`);
  };
  const typed = Array.isArray(tgt) ? tgt : splitWords(tgt);
  const words =
    tgtType === "nodegroup"
      ? wordsOf(String(tgt))
      : typed.flatMap((word) => (/^N@./s.test(word) ? wordsOf(word.slice(2)) : word));
  return { tgt: words.join(" "), tgtType: "compound", delimiter };
}
