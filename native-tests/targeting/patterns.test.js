import fc from "fast-check";
import t from "tap";
import { globMatches } from "../../dist/python-compat/glob.js";
import { regexMatches } from "../../dist/python-compat/regex.js";
import { runPython, withoutSalt } from "../support/index.js";
import { assertAgree, joined, oneOf, RUNS, sample } from "./cases.js";

const ANCHORINGS = ["start", "whole", "anywhere"];
const letter = fc.oneof(
  { weight: 3, arbitrary: oneOf("a", "b") },
  oneOf(..."AB1_- \n\r.]{}!^\\/é٣İıiſsK\u2028\ufeff\x1c😀"),
);
const texts = fc.array(joined(letter, 4), { minLength: 12, maxLength: 12 });

t.test("globs match as Python's fnmatch does", { skip: withoutSalt }, async (t) => {
  const set = joined(oneOf(..."ab!^-]-z\\[&😀"), 5).map((body) => `[${body}]`);
  const cases = sample(fc.tuple(joined(fc.oneof(letter, set, oneOf(..."**?[")), 4), texts));
  const theirs = await runPython(
    "3008",
    "import fnmatch\ndef run(case): return [fnmatch.fnmatchcase(text, case[0]) for text in case[1]]",
    cases,
  );
  const ours = cases.map(([pattern, texts]) => texts.map((text) => globMatches(pattern, text)));
  assertAgree(t, cases, ours, theirs);
  t.ok(theirs.flat().filter(Boolean).length > RUNS / 2, "many of them match");
});

t.test("a regular expression matches as in Python, or is refused", { skip: withoutSalt }, async (t) => {
  const escaped = oneOf(..."dDsSwWbBAZzn.-120e", "x61", "x6", "141", "u00e9", "U0001f600", "400").map((e) => `\\${e}`);
  const set = joined(fc.oneof(letter, escaped, oneOf("a-z", "-", "^", "[", "Ā-ſ")), 3).map((body) => `[${body}]`);
  const repeat = oneOf(..."*+?", "*?", "+?", "{2}", "{,2}", "{1,}", "{,}", "{}", "{2,1}", "{0}", "*+", "**");
  const opening = oneOf(...["", "", ":", "=", "!", "<=", "<!", "P<n>", "<n>", "s:", "m:", "x:", "-s:", "i:", "#", ">"]);
  const { expression } = fc.letrec((tie) => ({
    group: fc.tuple(opening, tie("expression")).map(([kind, inner]) => `(${kind && "?"}${kind}${inner})`),
    atom: fc.oneof({ maxDepth: 2 }, letter, letter, escaped, set, oneOf(..."..^$|#()", "(?P=n)"), tie("group")),
    expression: joined(
      fc.tuple(tie("atom"), fc.oneof({ weight: 3, arbitrary: oneOf("") }, repeat)).map((parts) => parts.join("")),
      3,
    ),
  }));
  const prefix = oneOf("", "", "", "(a|b)", "(?P<n>.)", "(?i)", "(?s)", "(?m)", "(?x)", "(?a)", "(?is)", "(?L)");
  const pattern = fc.tuple(prefix, expression).map((parts) => parts.join(""));
  const cases = sample(fc.tuple(pattern, texts), RUNS * 3);
  const source = `
import re, warnings
warnings.simplefilter("ignore")
def run(case):
    try:
        regex = re.compile(case[0])
    except re.error:
        return "PATTERN_INVALID"
    return [[bool(how(text)) for how in (regex.match, regex.fullmatch, regex.search)] for text in case[1]]`;
  const theirs = await runPython("3008", source, cases);
  let refused = 0;
  const ours = cases.map(([pattern, texts], index) => {
    try {
      return texts.map((text) => ANCHORINGS.map((where) => regexMatches(pattern, text, where)));
    } catch (error) {
      if (error.code !== "PATTERN_UNSUPPORTED") return error.code ?? error.message;
      refused += 1;
      return theirs[index];
    }
  });
  assertAgree(t, cases, ours, theirs);
  t.ok(refused < cases.length / 10, "few are refused");
  t.ok(theirs.filter(Array.isArray).length > cases.length / 2, "most are valid");
});

t.test("what JavaScript cannot match exactly is refused by name", async (t) => {
  for (const [pattern, message] of [
    ["(a)?\\1", /reference to an optional/],
    ["(?>a)", /atomic group/],
    ["a++", /possessive/],
    ["(a)(?(1)b|c)", /conditional/],
    ["(?i:a)", /for one group only/],
    ["\\N{DASH}", /Unicode name/],
    [`${"(".repeat(200)}${")".repeat(200)}`, /nested over/],
    ["a".repeat(20_000), /longer than/],
  ]) {
    t.throws(() => regexMatches(pattern, "a", "start"), { code: "PATTERN_UNSUPPORTED", message });
  }
});

t.test("a pattern that would run for ages is stopped, and the next one works", async (t) => {
  for (const pattern of ["(a+)+$", "(a|a)*$", `${"a*".repeat(30)}$`, `${"(?:a|a)".repeat(60)}$`]) {
    t.throws(() => regexMatches(pattern, `${"a".repeat(80)}!`, "start", 20), { code: "TARGET_TOO_SLOW" });
  }
  t.ok(regexMatches("(a+)+$", "aaa", "start"));
  t.notOk(globMatches(`${"*a".repeat(200)}*b`, "a".repeat(5000)), "a glob does not backtrack at all");
});
