import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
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

t.test("a folder that could not be read once is not kept as empty", { skip: withoutSalt }, async (t) => {
  const source = `
import errno, os, sys, time
def run(case):
    sys.path.insert(0, case["program"])
    import salt.config, salt.fileclient, salt.loader.lazy
    from brine_salt.shortcuts import loaders, sls_names
    sls_names.remember_sls_names()
    loaders._remember_folders()
    opts = {**salt.config.DEFAULT_MASTER_OPTS, "pillar_roots": {"base": [case["root"]]}}
    folder = os.path.join(case["root"], "users")
    from brine_salt.cache import stamps_of
    while stamps_of([case["root"], folder]) is None:
        time.sleep(0.01)
    reads = []
    def failing(read):
        def read_or_fail(path):
            reads.append(path)
            if path == folder and reads.count(folder) in case["failures"]:
                raise OSError(errno.EIO, "I/O error")
            return read(path)
        return read_or_fail
    os.scandir, os.listdir = failing(os.scandir), failing(os.listdir)
    def look():
        if case["kind"] == "modules":
            return list(salt.loader.lazy.LazyLoader([folder], opts, tag="pillar").file_mapping)
        return salt.fileclient.PillarClient(opts).list_states("base")
    look()
    case["failures"] = []
    return look()
`;
  const root = tempDir(t);
  mkdirSync(join(root, "users"));
  for (const name of ["ada.sls", "ada.py"]) writeFileSync(join(root, "users", name), "");
  const program = join(PROJECT_DIR, "python");
  for (const [kind, expected] of Object.entries({ names: ["users.ada"], modules: ["ada"] })) {
    for (const failures of [[2], [1, 2, 3]]) {
      t.strictSame(await runPython(NEWEST, source, [{ program, root, kind, failures }]), [expected], kind);
    }
  }
});

t.test("a file from git is proven only if no look-up failed on the way to it", { skip: withoutSalt }, async (t) => {
  const source = `
import sys
class Remote:
    def __init__(self, blob, fallback=""):
        self.blob, self.fallback = blob, fallback
    def find_file(self):
        return self.blob, self.blob, None
class GitFs:
    def find_file(self):
        any(remote.find_file()[0] for remote in self.remotes)
        return {"path": ""}
def run(case):
    sys.path.insert(0, case["program"])
    from brine_salt.git_replies import GitReplies
    gitfs = GitFs()
    gitfs.remotes = [Remote(*each) for each in case["remotes"]]
    return GitReplies({"cachedir": "/"}).answer(gitfs, 1, {}, lambda: gitfs.find_file())[2]
`;
  const sites = [[["a"], ["b"]], [[null], ["b"]], [["a", "master"]], [[null]]];
  const cases = sites.map((remotes) => ({ program: join(PROJECT_DIR, "python"), remotes }));
  t.strictSame(await runPython(NEWEST, source, cases), [true, false, false, false]);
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
