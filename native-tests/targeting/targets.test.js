import fc from "fast-check";
import t from "tap";
import { minionMatches } from "../../dist/targeting/match.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { runPython, withoutSalt } from "../support/index.js";
import { assertAgree, joined, oneOf, RUNS, SEED, sample } from "./cases.js";
import { createFleet, MINIONS, NODEGROUPS, saltChecker } from "./fleet.js";

const glob = oneOf("*", "web*", "web1", "WEB1", "db?", "*[!1]", "É*", "ghost", "uncached", "X@web1", "G@");
const list = joined(oneOf(...Object.keys(MINIONS), "ghost", ""), 3, ",", 1);
const regex = oneOf("web", "web\\d$", ".*1", "(?i)WEB", "db|un", "\\w+\\.", "eb", "(");
const subnet = oneOf(
  ...[
    "10.0.0.1",
    "10.0.0.0/24",
    "10.0.0.0/255.255.0.0",
    "10.0.1.0/0.0.0.255",
    "10.0.0.1/24",
    "0.0.0.0/0",
    "10.0.0.0/33",
  ],
  ...["FE80:0::1", "fe80::/10", "2001:db8::/32", "::/0", "::0.0.0.1/128", "010.0.0.1", "nonsense", "10.0.0.0/"],
);
const path = oneOf(
  ...["os", "OS", "roles", "roles:web", "roles:web:port", "roles:0", "roles:-1", "roles:9", "site", "site:room", "*"],
  ...["site:*", "site:rack", "site:rack:tags", "site:rack:row", "*:*", "cpus", "virtual", "load", "none", "ports"],
  ...["ports:80", "ports:80.0", "ports:1", "ports:yes", "4", "env", "users", "users:ann", "users:ann:uid", "os:0"],
);
const wanted = oneOf(
  ...[
    "*",
    "*",
    ".*",
    "ubuntu",
    "Ub*",
    "(ub|de)",
    "web",
    "WEB",
    "cache",
    "south",
    "a",
    "a:b",
    "b:c",
    "3",
    "4",
    "80",
    "1",
  ],
  ...["true", "1.0", "none", "", "über", "*web*", "room", "port", "prod", "prod.", "ann", "[", "\\D", "row:3"],
);
const search = (delimiter) => fc.tuple(path, wanted).map((parts) => parts.join(":").replaceAll(":", delimiter));
const prefixed = (prefixes, arbitrary) => fc.tuple(oneOf(...prefixes), arbitrary).map((parts) => parts.join(""));
const nodegroup = oneOf(...Object.keys(NODEGROUPS), "ghost");

const word = fc.oneof(
  glob,
  prefixed(["L@"], list),
  prefixed(["E@"], regex),
  prefixed(["S@"], subnet),
  prefixed(["N@"], nodegroup),
  prefixed(["G@", "P@", "I@", "J@"], search(":")),
  prefixed(["G;@", "I;@"], search(";")),
);
const { wellFormed } = fc.letrec((tie) => ({
  wellFormed: fc.oneof(
    { maxDepth: 3 },
    word,
    prefixed(["not "], word),
    tie("wellFormed").map((inner) => `( ${inner} )`),
    tie("wellFormed").map((inner) => `not ( ${inner} )`),
    fc.tuple(tie("wellFormed"), oneOf("and", "or", "not"), tie("wellFormed")).map((parts) => parts.join(" ")),
  ),
}));
const wordSoup = joined(fc.oneof(word, oneOf("and", "or", "not", "(", ")")), 6, " ");
const compound = fc.oneof(
  { weight: 3, arbitrary: wellFormed },
  wordSoup,
  wellFormed.map((text) => text.split(" ")),
);

const targetOf = (types, arbitrary, delimiter = ":") => fc.tuple(arbitrary, oneOf(...types), oneOf(delimiter));
const DATA_TYPES = ["grain", "grain_pcre", "pillar", "pillar_pcre", "pillar_exact"];
const target = fc.oneof(
  fc.oneof(
    targetOf(["glob"], glob),
    targetOf(
      ["list"],
      fc.oneof(
        list,
        list.map((ids) => ids.split(",").filter(Boolean)),
      ),
    ),
    targetOf(["pcre"], regex),
    targetOf(["ipcidr"], subnet),
    targetOf(DATA_TYPES, search("|"), "|"),
  ),
  { weight: 2, arbitrary: targetOf(DATA_TYPES, search(":")) },
  { weight: 3, arbitrary: targetOf(["compound"], compound) },
);
const distinct = (ids) => [...new Set(ids)].sort();

for (const [release, layout] of [
  ["3006", "per-minion"],
  ["3008", "banks"],
]) {
  t.test(`the master selects what Salt ${release} selects from the same cache`, { skip: withoutSalt }, async (t) => {
    const fleet = createFleet(t, { layout });
    const anyTarget = fc.oneof({ weight: 9, arbitrary: target }, targetOf(["compound_pillar_exact"], compound));
    const cases = sample(fc.tuple(anyTarget, fc.boolean()).map((parts) => parts.flat()));
    const source = `${saltChecker(fleet)}
def run(case):
    found = checker.check_minions(*case)
    return [sorted(set(found["minions"])), sorted(set(found["missing"]))]`;
    const theirs = await runPython(release, source, cases);
    const ours = cases.map(([pattern, type, delimiter, greedy]) => {
      const { minions, missing } = fleet.targets.resolve(pattern, type, { delimiter, greedy });
      return [distinct(minions), distinct(missing)];
    });
    assertAgree(t, cases, ours, theirs);
    t.ok(theirs.filter(([minions]) => minions.length > 0).length > RUNS / 4, "many of them select someone");
  });
}

t.test("a minion's side of matching agrees with Salt's matchers", { skip: withoutSalt }, async (t) => {
  const fleet = createFleet(t);
  const ids = Object.keys(MINIONS).filter((id) => MINIONS[id]);
  // Salt hands the words to eval(), where "( )" is an empty tuple and "a ( b )" a call that may never be made.
  const isPythonAccident = (words) =>
    /\( (N@ghost )*\)|(?<!(^| )(and|or|not|\()) \(( |$)/.test([words].flat().join(" "));
  const cases = sample(fc.tuple(target, oneOf(...ids)).map((parts) => parts.flat())).filter(
    ([pattern, type]) => type !== "compound" || !isPythonAccident(pattern),
  );
  const source = `${saltChecker(fleet)}
import functools, re, salt.loader
matchers = salt.loader.matchers(opts)
@functools.cache
def minion_opts(name):
    return {**opts, "id": name, **{bank: checker.cache.fetch(bank, name) for bank in ("grains", "pillar")}}
def run(case):
    pattern, kind, delimiter, name = case
    extra = {} if delimiter == ":" else {"delimiter": delimiter}
    try:
        return bool(matchers[kind + "_match.match"](pattern, opts=minion_opts(name), **extra))
    except re.error:
        return False`;
  const theirs = await runPython("3008", source, cases);
  const ours = cases.map(([pattern, type, delimiter, id]) => {
    const minion = { id, grains: unpack(pack(MINIONS[id].grains)), pillar: unpack(pack(MINIONS[id].pillar)) };
    try {
      return minionMatches(minion, pattern, type, { delimiter, nodegroups: fleet.config.salt.nodegroups });
    } catch (error) {
      return error.code === "PATTERN_INVALID" ? false : error.message;
    }
  });
  assertAgree(t, cases, ours, theirs);
  t.ok(theirs.filter(Boolean).length > RUNS / 10, "many of them match");
});

t.test("no compound target makes the master throw, or select an unknown id", async (t) => {
  const { targets, accepted } = createFleet(t);
  const junk = fc.string({
    unit: fc.oneof(oneOf(..."()[]{}*?\\:@|^$+, \n"), fc.string({ unit: "binary", maxLength: 1 })),
  });
  const piece = fc.oneof(
    word,
    oneOf("and", "or", "not", "(", ")"),
    junk,
    prefixed(
      [..."GPIJLNSERM"].map((e) => `${e}@`),
      junk,
    ),
  );
  const hostile = fc.oneof(
    joined(piece, 12, " "),
    fc.array(fc.oneof(piece, fc.integer(), oneOf(null, []))),
    wellFormed,
  );
  fc.assert(
    fc.property(hostile, (pattern) => {
      const { minions, refusal } = targets.resolve(pattern, "compound");
      return minions.every((id) => accepted.has(id)) && (refusal === undefined || minions.length === 0);
    }),
    { numRuns: RUNS, seed: SEED },
  );
  t.match(targets.resolve(`${"( ".repeat(10_000)}*`, "compound").refusal, { message: /nests brackets/ });
  t.match(targets.resolve(`${"a or ".repeat(30_000)}*`, "compound").refusal, { message: /has over 50000 words/ });
  t.match(targets.resolve("web1 and", "compound").refusal, { message: /ends too early/ });
});

t.test("a nodegroup is a target type of its own", async (t) => {
  t.strictSame(createFleet(t).targets.resolve("nested", "nodegroup").minions, ["web2", "db2"]);
});

t.test("a refused pattern selects nobody, even behind a not", async (t) => {
  const minions = { [`${"a".repeat(60)}!`]: MINIONS.web1, web2: MINIONS.web2 };
  const { targets } = createFleet(t, { minions, options: { brine: { limits: { regex_ms: 100 } } } });
  const refused = (code) => ({ minions: { length: 0 }, refusal: { code } });
  t.match(targets.resolve("not P@os:(?>x)", "compound"), refused("PATTERN_UNSUPPORTED"));
  t.match(targets.resolve("not E@(a+)+$", "compound", { writtenBy: "web2" }), refused("TARGET_TOO_SLOW"));
  t.match(targets.resolve("web", "pcre", { writtenBy: "web2" }), refused("TARGET_TOO_SLOW"), "its author has to wait");
  t.strictSame(targets.resolve("web", "pcre").minions, ["web2"], "others do not");
});

t.test("one minion's junk grains do not spoil a search", async (t) => {
  const junk = { grains: { ipv4: ["nonsense", 5], os: Array(600_000).fill(0) }, pillar: {} };
  const { targets } = createFleet(t, { minions: { junk, web1: MINIONS.web1 } });
  t.strictSame(targets.resolve("S@10.0.0.0/8 and G@os:*", "compound").minions, ["web1"]);
});

t.test("without a data cache everyone is expected to answer, and no right is granted on a guess", async (t) => {
  const { targets, accepted } = createFleet(t, { options: { minion_data_cache: false } });
  t.strictSame(targets.resolve("not G@os:Ubuntu", "compound").minions, [...accepted]);
  t.notOk(targets.covers("not G@os:Debian", "compound", ["web1"]));
  t.ok(targets.covers("web*", "compound", ["web1"]));
  t.notOk(targets.covers("web*", "compound", ["web1", "db1"]));
});
