import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { NEWEST_TESTED } from "../../dist/workers/installed-salt.js";
import { PROJECT_DIR, RELEASES } from "../../harness/salt-releases.js";
import { NEWEST, runPython, tempDir, withoutSalt } from "../support/index.js";
import { checkPillarCaches } from "./cache-traps.js";
import { compareWorkers, trees } from "./worker-trees.js";

/** Merging `b` into the alias changes `b` itself, which shows when it is included again. */
const ALIASES = {
  "top.sls": "base: {'*': [a, b, c, d]}",
  "a.sls": "n: {a: &x {k: '{{ grains.id }}'}, b: *x}",
  "b.sls": "n: {a: {z: {p: 1}}, b: {z: {q: 2}}}",
  "c.sls": "n: {a: {z: {r: 3}}}\nsame: {{ grains.os }}",
  "d.sls": "include: [{b: {key: again}}]",
};

t.test("the worker's list of releases is the master's", async (t) => {
  const source = readFileSync(join(PROJECT_DIR, "python/brine_salt/releases.py"), "utf8");
  const listed = [.../NEWEST_TESTED = .*/.exec(source)[0].matchAll(/(\d+): (\d+)/g)];
  t.strictSame(
    listed.map(([, major, minor]) => `${major}.${minor}`),
    NEWEST_TESTED,
  );
});

t.test("a cache keeps to its bound, and drops what was used longest ago", { skip: withoutSalt }, async (t) => {
  const source = `
import sys
def run(program):
    sys.path.insert(0, program)
    from brine_salt.cache import Cache
    cache = Cache(35_000)
    for key in "abacd":
        cache.put(key, key, 10_000)
    cache.put("e", "e", 40_000)
    return [cache.get(key) for key in "abcde"]
`;
  t.strictSame(await runPython(NEWEST, source, [join(PROJECT_DIR, "python")]), [["a", null, "c", "d", null]]);
});

t.test("the site's own calls of PyYAML give what they would without the cache", { skip: withoutSalt }, async (t) => {
  const source = `
import sys, yaml
def run(case):
    sys.path.insert(0, case["program"])
    load = yaml.load
    yaml.load = lambda stream, Loader=yaml.FullLoader: load(stream, Loader)  # As before PyYAML 6.
    from brine_salt.shortcuts.yaml_data import remember_yaml
    remember_yaml()
    return yaml.safe_load(case["text"]) if case["is_safe"] else yaml.load(case["text"])
`;
  const call = (text, is_safe) => runPython(NEWEST, source, [{ program: join(PROJECT_DIR, "python"), text, is_safe }]);
  const json = String.raw`{"motd": "Welcome! \ud83d\ude00"}`;
  t.strictSame(await call(json, true), [JSON.parse(json)], "a text that libyaml refuses");
  t.strictSame(await call("a: 1", false), [{ a: 1 }], "no loader named");
});

t.test("what a worker keeps from one pillar to the next", { skip: withoutSalt }, (t) => checkPillarCaches(t, NEWEST));

for (const [seed, release] of RELEASES.entries()) {
  t.test(`with and without caches, a worker gives the pillars of Salt ${release}`, { skip: withoutSalt }, async (t) => {
    const samples = [{ files: { one: ALIASES } }, ...fc.sample(trees, { seed, numRuns: 2 })];
    const { wrong, parsed, pillars } = await compareWorkers(release, samples, tempDir(t));
    t.same(wrong, []);
    t.match(pillars[0], "'again': {'n': {'a': {'z': {'p': 1, 'q': 2}}");
    t.equal(parsed.unknown, parsed.stock, "a newer release takes Salt's own path");
    t.ok(parsed.cached <= parsed.stock / 2, `${parsed.cached} templates were parsed in place of ${parsed.stock}`);
  });
}
