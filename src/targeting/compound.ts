import { pyStr } from "../python-compat/builtins.js";
import { MatchError, quoted } from "../python-compat/match-error.js";
import type { Value } from "../python-compat/value.js";
import { expandNodegroup, type Nodegroups, OPERATORS, splitWords } from "./nodegroups.js";

const MAX_WORDS = 50_000;
const MAX_BRACKET_DEPTH = 90;
const WORD = /^(?:([GPIJ])([^\n])?@|([LNSERTM])@)([^\n]+)\n?$/u;
export const TARGET_TYPES: Record<string, string> = {
  G: "grain",
  P: "grain_pcre",
  I: "pillar",
  J: "pillar_pcre",
  L: "list",
  N: "nodegroup",
  S: "ipcidr",
  E: "pcre",
  R: "range",
  T: "resource",
  M: "managing_minion",
};

/** One simple target. */
export interface Term {
  type: string;
  pattern: Value;
  delimiter: string;
  /** Whether a `not` stands directly before it. */
  negated?: boolean;
  /** Whether the operator wrote it, in the `nodegroups` option. */
  fromNodegroup?: boolean;
}

/** What the parts of a compound target mean, which differs between the master and a minion. */
interface Meaning<Subject> {
  term(term: Term): (subject: Subject) => boolean;
  /** Whom a `not` can select. */
  everyone(subject: Subject): boolean;
  /** The master closes brackets that are still open at the end. A minion then matches nothing. */
  closesBrackets: boolean;
}

/** Turns a compound target into a test, or throws a `MatchError`. `not` binds tightest, then `and`, then `or`. */
export function compileCompound<Subject>(
  target: Value,
  nodegroups: Nodegroups,
  meaning: Meaning<Subject>,
): (subject: Subject) => boolean {
  type Test = (subject: Subject) => boolean;
  const fromNodegroups = new Set<number>();
  const words = wordsOf(target, nodegroups, fromNodegroups);
  let position = 0;

  function take(operator: string): boolean {
    if (words[position] !== operator) return false;
    position++;
    return true;
  }

  function unexpected(): never {
    const word = words[position];
    refuse(word === undefined ? "ends too early" : `has an unexpected ${quoted(word)} as word ${position + 1}`);
  }

  function anyOf(depth: number): Test {
    const tests = [allOf(depth)];
    while (take("or")) tests.push(allOf(depth));
    return (subject) => tests.some((test) => test(subject));
  }

  function allOf(depth: number): Test {
    const tests = [factor(depth)];
    // "a not b" means "a and not b".
    while (take("and") || words[position] === "not") tests.push(factor(depth));
    return (subject) => tests.every((test) => test(subject));
  }

  function factor(depth: number): Test {
    const negated = take("not");
    const test = take("(") ? bracketed(depth + 1) : term(negated);
    return negated ? (subject) => meaning.everyone(subject) && !test(subject) : test;
  }

  function bracketed(depth: number): Test {
    if (depth > MAX_BRACKET_DEPTH) refuse(`nests brackets over ${MAX_BRACKET_DEPTH} deep`);
    const test = anyOf(depth);
    if (!take(")") && !(meaning.closesBrackets && position === words.length)) unexpected();
    return test;
  }

  function term(negated: boolean): Test {
    const word = words[position];
    if (word === undefined || OPERATORS.has(word)) unexpected();
    const fromNodegroup = fromNodegroups.has(position++);
    return meaning.term({ ...parseWord(word), negated, fromNodegroup });
  }

  const test = anyOf(0);
  if (position < words.length) unexpected();
  return test;
}

/** A minion passes over a nodegroup that it does not know, so to it `N@webs not web1` would mean `not web1`. */
export function withoutNodegroups(
  tgt: Value,
  tgtType: string,
  nodegroups: Nodegroups,
): { tgt: Value; tgtType: string } {
  const given = tgtType === "nodegroup" ? [`N@${pyStr(tgt)}`] : tgt;
  const namesGroup = (word: Value) => typeof word === "string" && word.includes("N@");
  const hasGroups = tgtType === "nodegroup" || (tgtType === "compound" && [given].flat().some(namesGroup));
  if (!hasGroups) return { tgt, tgtType };
  const words = wordsOf(given, nodegroups);
  const survivesJoining = words.every((word) => splitWords(word)[0] === word);
  return { tgt: survivesJoining ? words.join(" ") : words, tgtType: "compound" };
}

function refuse(reason: string): never {
  throw new MatchError("TARGET_INVALID", `the compound target ${reason}`);
}

export function parseWord(word: string): Term & { pattern: string } {
  const [, keyed, delimiter = ":", plain, pattern = word] = WORD.exec(word) ?? [];
  return { type: TARGET_TYPES[keyed ?? plain ?? ""] ?? "glob", pattern, delimiter };
}

/** The words with nodegroups written out. The positions of those that came from one are added to `fromNodegroups`. */
export function wordsOf(target: Value, nodegroups: Nodegroups, fromNodegroups?: Set<number>): string[] {
  const given = typeof target === "string" ? splitWords(target) : target;
  if (!Array.isArray(given)) refuse("is neither text nor a list");
  const words: string[] = [];
  for (const word of given) {
    if (typeof word !== "string") refuse("has a word that is not text");
    const { type, pattern } = parseWord(word);
    if (type !== "nodegroup") words.push(word);
    else {
      for (const each of expandNodegroup(pattern, nodegroups)) {
        fromNodegroups?.add(words.length);
        words.push(each);
      }
    }
    if (words.length > MAX_WORDS) refuse(`has over ${MAX_WORDS} words`);
  }
  return words;
}
