import { deepCopy, deepUpdate, keyIn, OrderedDict } from "../python-compat/dict-merge.js";
import type { Dict, Value } from "../python-compat/value.js";
import type { PillarSettings } from "./settings.js";

/** Merges by `pillar_source_merging_strategy`, with the side effects that Salt's strategies have on their inputs. */
export function mergePillar(earlier: Dict, later: Dict, { mergeStrategy, mergeLists }: PillarSettings): Dict {
  switch (mergeStrategy) {
    case "overwrite":
      for (const [key, value] of later) if (earlier.has(keyIn(earlier, key))) earlier.set(keyIn(earlier, key), value);
      return deepUpdate(deepCopy(earlier), later, mergeLists);
    case "aggregate":
      return aggregate(earlier, later, true);
    case "list":
      return new Map(
        [...earlier].map(([key, value]) => {
          const other = later.get(keyIn(later, key));
          return [key, other === undefined ? value : [value, other]];
        }),
      );
    default:
      return deepUpdate(
        deepCopy(earlier),
        later,
        mergeLists && (mergeStrategy === "smart" || mergeStrategy === "recurse"),
      );
  }
}

/** Without yamlex's tags, only whole files and the results of joining them are joined; any other dict is replaced. */
class Aggregated extends OrderedDict {}

function aggregate(earlier: Dict, later: Dict, wholeFiles: boolean): Dict {
  const joined = wholeFiles || (earlier instanceof Aggregated && later instanceof Aggregated);
  const result = joined ? new Aggregated(earlier) : later instanceof Aggregated ? new Aggregated() : new Map();
  for (const [key, value] of later) {
    const old = earlier.get(keyIn(earlier, key));
    const merged: Value = old instanceof Map && value instanceof Map ? aggregate(old, value, false) : value;
    result.set(keyIn(result, key), merged);
  }
  return result;
}
