// Each minion decides for itself whether a target means it, and may find that it does where the master did not: its
// grains have changed, it compares ids without case (Windows), or its release reads the target differently.
import type { Value } from "../python-compat/value.js";
import { parseWord, TARGET_TYPES, wordsOf } from "./compound.js";
import { listedIds } from "./selection.js";

export interface PublishedTarget {
  tgt: Value;
  tgtType: string;
  delimiter?: string | undefined;
}

const ENGINES = new Map(Object.entries(TARGET_TYPES).map(([letter, type]) => [type, letter])).set("pillar_exact", "I");
/** In a compound target a delimiter is one character. This one is in no grain's name. */
const SPARE_DELIMITER = "\x1f";

/** What `target` means, but only among `ids`. */
export function onlyAmong(target: PublishedTarget, ids: readonly string[]): PublishedTarget {
  return { tgt: [...anyOf(ids), "and", "(", ...asWords(target), ")"], tgtType: "compound" };
}

/** What `target` means, without `excluded` and with `added`. Minions that are in neither list still decide. */
export function allBut(
  target: PublishedTarget,
  excluded: readonly string[],
  added: readonly string[],
): PublishedTarget {
  const words = ["(", ...asWords(target), ")", "and", "not", ...anyOf(excluded)];
  return { tgt: added.length > 0 ? [...words, "or", ...anyOf(added)] : words, tgtType: "compound" };
}

/** The pattern of a target that is one `T@` word and nothing else. */
export function soleResourceTerm({ tgt, tgtType }: PublishedTarget): string | undefined {
  const [word, ...others] = tgtType === "compound" ? wordsOf(tgt, new Map()) : [];
  const term = word !== undefined && others.length === 0 ? parseWord(word) : undefined;
  return term?.type === "resource" ? term.pattern : undefined;
}

/** As a list, the words of a compound target may hold spaces. */
function asWords({ tgt, tgtType, delimiter = ":" }: PublishedTarget): string[] {
  if (tgtType === "compound") return wordsOf(tgt, new Map());
  if (tgtType === "list") return anyOf(listedIds(tgt));
  const text = typeof tgt === "string" ? tgt : "";
  const engine = ENGINES.get(tgtType);
  if (engine === undefined) return [text];
  if (!"GPIJ".includes(engine)) return [`${engine}@${text}`];
  const short = delimiter.length === 1 ? delimiter : SPARE_DELIMITER;
  const steps = text
    .split(delimiter)
    .map((step) => (tgtType === "pillar_exact" ? step.replace(/[*?[]/g, "[$&]") : step));
  return [`${engine}${short === ":" ? "" : short}@${steps.join(short)}`];
}

/** A comma would split an id of `L@` in two, and a line break would turn the whole word into a glob. */
function anyOf(ids: readonly string[]): string[] {
  const isOdd = (id: string) => /[,\n]/.test(id);
  const list = `L@${ids.filter((id) => !isOdd(id)).join(",")}`;
  const escaped = (id: string) => id.replace(/[^\w\x80-\uffff]/g, (each) => `\\x${Buffer.from(each).toString("hex")}`);
  const odd = ids.filter(isOdd).map(escaped);
  return odd.length > 0 ? ["(", list, "or", `E@(?:${odd.join("|")})\\Z`, ")"] : [list];
}
