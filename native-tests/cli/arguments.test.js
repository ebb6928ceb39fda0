import fc from "fast-check";
import t from "tap";
import { splitAmongFunctions } from "../../dist/cli/arguments.js";
import { pyRepr } from "../../dist/python-compat/builtins.js";
import { parseInput } from "../../dist/yaml/arguments.js";
import { NEWEST, runPython, withoutSalt } from "../support/index.js";
import { joined, SCALE, SEED } from "./generators.js";

const SALT_PARSES = `
import salt.utils.args
run = lambda words: repr(salt.utils.args.parse_input(words, no_parse=["raw"]))
`;

const SCALARS = [
  ..."1 -1 1.10 0644 09 0x1F 0b11 12:30 1e3 1.0e+3 1_000 9007199254740993 20261225170256366466 .inf 2024-01-31".split(
    " ",
  ),
  ..."yes off True None null ~ y web1 /etc/motd é http://a.example/?q=1 *.conf $HOME 'x' \"7\" a,b".split(" "),
];
const PUNCTUATION = [..."{}[]:,#|>!&*-?%@`'\"=_. \t\n", ": ", ", ", " #", "- ", "---", "..."];
const COMMANDS = [
  "ls -l | grep x",
  "echo 'a: b' > /tmp/x",
  "awk '{print $1}' /etc/hosts",
  "[ -f /x ] && echo yes",
  "{ a; b; }",
  "echo a # note",
  '{"a":1,"b":[true,null]}',
  "{a:1}",
  "{url: http://a.example:80/x}",
  "[a, b,]",
  "|",
  "!",
];

const scalar = fc.constantFrom(...SCALARS);
const flow = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 2 },
    scalar,
    fc.array(tie("value"), { maxLength: 3 }).map((items) => `[${items.join(", ")}]`),
    fc
      .array(fc.tuple(fc.constantFrom("a", "b", "c", "1", '"k"'), tie("value")), { maxLength: 3 })
      .map((entries) => `{${entries.map((entry) => entry.join(": ")).join(", ")}}`),
  ),
})).value;
// Salt takes a leading block, tag or anchor mark for YAML and drops text. Brine does not follow it there.
const noise = joined([...SCALARS, ...PUNCTUATION, ...PUNCTUATION], 4).filter((text) => !/(^|=) *[>|!&]/.test(text));
const value = fc.oneof(scalar, flow, fc.constantFrom(...COMMANDS), noise);
const name = fc.constantFrom("", "", "", "a=", "raw=", "k.l-m=", "é=", "d==", "f g=", "9i=");
const words = fc.array(
  fc.tuple(name, value).map((parts) => parts.join("")),
  { maxLength: 3 },
);

t.test("arguments are read as Salt's own parser reads them", { skip: withoutSalt }, async (t) => {
  const cases = fc.sample(words, { seed: SEED, numRuns: 2500 * SCALE });
  const expected = await runPython(NEWEST, SALT_PARSES, cases);
  const differing = cases
    .map((words, at) => ({ words, salt: expected[at], brine: pyRepr(parseInput(words, ["raw"])) }))
    .filter(({ salt, brine }) => salt !== brine)
    .sort((left, right) => left.salt.length - right.salt.length);
  t.strictSame(
    differing.slice(0, 25).map((each) => JSON.stringify(each)),
    [],
  );
});

t.test("a word that only looks like the start of YAML arrives as typed", async (t) => {
  t.strictSame(parseInput([">", "&a/b"]), [">", "&a/b"]);
});

t.test("several functions share out their arguments", async (t) => {
  t.strictSame(splitAmongFunctions([",hi"], 2, ","), [[], ["hi"]]);
  t.strictSame(
    splitAmongFunctions(["a,b", ",", "c"], 2, ","),
    [["a,b"], ["c"]],
    "a lone separator protects other commas",
  );
  t.strictSame(splitAmongFunctions(["a", "b;c", ""], 2, ";"), [
    ["a", "b"],
    ["c", ""],
  ]);
  t.throws(() => splitAmongFunctions([], 2, ","), { status: 42, message: /without defining all arguments/ });
  t.throws(() => splitAmongFunctions(["a,b,c"], 2, ","), { status: 42, message: /more arguments than commands/ });
});
