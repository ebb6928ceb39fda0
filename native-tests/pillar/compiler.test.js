import { mkdirSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { RootDisk } from "../../dist/files/disk/root-disk.js";
import { PillarCompiler } from "../../dist/pillar/compiler.js";
import { pillarSettings } from "../../dist/pillar/settings.js";
import { PillarThread } from "../../dist/pillar/thread.js";
import { pyRepr } from "../../dist/python-compat/builtins.js";
import { unpack } from "../../dist/wire/codec.js";
import { aliasBomb } from "../config/yaml-samples.js";
import { NEWEST, tempDir, withoutSalt } from "../support/index.js";
import { compareWithSalt, pillarRequest, trees, writeTree } from "./pillar-trees.js";

const TOP = "base:\n  '*':\n    - a\n    - b\n";

function site(t, files, options) {
  const dir = tempDir(t);
  const settings = pillarSettings(
    writeTree(dir, { options, files: { one: { "top.sls": TOP, "a.sls": "a: 1", ...files } } }),
  );
  return { settings, path: (name) => join(dir, "one", name) };
}

const compilerOf = (settings, budget) => new PillarCompiler(settings, new RootDisk("/"), budget);
const shown = (outcome) =>
  outcome.pillar ? pyRepr(unpack(Buffer.from(outcome.pillar))) : `${outcome.kind}: ${outcome.reason}`;

for (const [release, seed, numRuns] of [
  [NEWEST, 1, 80],
  ["3006", 2, 40],
]) {
  t.test(`random trees give the very pillar that Salt ${release} gives`, { skip: withoutSalt }, async (t) => {
    const result = await compareWithSalt(release, fc.sample(trees, { seed, numRuns }), tempDir(t));
    t.same(result.wrong, []);
    t.ok(result.same.length > numRuns * 0.85, `${result.same.length} of ${numRuns} were compiled`);
  });
}

t.test("files as people save them, and Salt's oddities, give what Salt gives", { skip: withoutSalt }, async (t) => {
  const samples = [
    {
      "a.sls": "\ufeff#!py\r\ntext: |\r\n  Köln\r\nport:\t'80'",
      "b.sls": "cut: >\n  short",
      "top.sls": `\ufeff${TOP.replaceAll("\n", "\r\n")}`,
    },
    { "a.sls": "a: 1", "b.sls": Buffer.from("b: caf\xe9", "latin1") },
    { "a.sls": "x: &x {k: 1}\ny: *x", "b.sls": "x: {changes_both: 1}" },
    { "a.sls": "#!jinja | yaml\na: !!binary /wA=", "b.sls": "#!/usr/bin/salt\nb: 1" },
    { "a.sls": "include: [.c]", "b/init.sls": "include: [.c]", "b/c.sls": "near: 1", "c.sls": "far: 1" },
    { "top.sls": "base:\n#  '*': [a]\n" },
  ].map((files) => ({ files: { one: { "top.sls": TOP, ...files } } }));
  const nested = { "top.sls": "base: {'*': ['app.*', old.named]}", "app/old/x.sls": "x: 1", "app/new/y.sls": "y: 1" };
  const files = {
    one: { ...nested, "app/old.sls": "include: ['old.*']", "old/named.sls": "n: 1", "old/z.sls": "z: 1" },
  };
  for (const options of [{ file_ignore_glob: ["ol?"] }, { file_ignore_regex: ["^old$", "app/new"] }]) {
    samples.push({ files, options });
  }
  const result = await compareWithSalt(NEWEST, samples, tempDir(t));
  t.same([...result.wrong, ...result.notCompiled], []);
  t.equal(result.same.length, samples.length);
});

t.test("a pillar with any part that needs Salt is declined whole, naming the file and the reason", async (t) => {
  for (const [files, reason, options] of [
    [{ "b.sls": "ok: 1\nid: {{ grains.id }}" }, /b\.sls in environment 'base': line 2 uses Jinja/],
    [{ "b.sls": "include: [c]", "c/init.sls": "# {% if x %}" }, /c\/init\.sls .*line 1 uses Jinja/],
    [{ "b.sls": "#!yaml|gpg\nsecret: x" }, /b\.sls .*the renderer 'yaml\|gpg'/],
    [{ "b.sls": "b: [1,\n2]" }, /b\.sls .*line 2, column 1/],
    [{ "top.sls": "base: {{ targets }}" }, /top\.sls .*uses Jinja/],
    [{ "top.sls": "base: {x: [match: data, a]}" }, /top\.sls .*the matcher 'data'/],
    [{ "top.sls": "base: {'R@%web': [a]}" }, /top\.sls .*cannot be matched/],
    [{}, /top\.sls .*the renderer 'mako\|yaml'/, { renderer: "mako|yaml" }],
    [{}, /top\.sls .*the renderer 'jinja\|yaml'/, { renderer_blacklist: ["jinja"] }],
    [{}, /changes Jinja's syntax/, { jinja_sls_env: { line_statement_prefix: "%" } }],
    [{ "b.sls": "b: 1\nb: 2" }, /b\.sls .*given twice/, { pillar_safe_render_error: false }],
  ]) {
    const outcome = compilerOf(site(t, files, options).settings).compile(pillarRequest());
    t.match(outcome, { kind: "declined", reason }, String(reason));
  }
});

t.test("a file for other minions does not stop a native pillar", async (t) => {
  const { settings } = site(t, { "top.sls": "base:\n  '*': [a]\n  db1: [b]", "b.sls": "{{ jinja }}" });
  const compiler = compilerOf(settings);
  t.equal(shown(compiler.compile(pillarRequest())), "{'a': 1}");
  t.equal(compiler.compile(pillarRequest({ id: "db1" })).kind, "declined");
});

t.test("minions share one compiled pillar until any change, which shows at once", async (t) => {
  const { settings, path } = site(t, { "b.sls": "include: ['more.*']", "more/x.sls": "x: 1" });
  const compiler = compilerOf(settings);
  const compile = (request) => compiler.compile(pillarRequest(request));
  t.equal(compile({ id: "web1" }), compile({ id: "web2" }), "the same object");
  t.equal(shown(compile({ override: { x: 9 } })), "{'x': 9, 'a': 1}");
  t.equal(shown(compile()), "{'a': 1, 'x': 1}", "an override is for its own request");

  const { atime, mtime } = statSync(path("a.sls"));
  writeFileSync(path("a.sls"), "a: 2");
  utimesSync(path("a.sls"), atime, mtime);
  t.equal(shown(compile()), "{'a': 2, 'x': 1}", "an edit that keeps size and time");
  writeFileSync(path("more/y.sls"), "y: 1");
  t.equal(shown(compile()), "{'a': 2, 'x': 1, 'y': 1}", "a new file under a glob");
  mkdirSync(path("a"));
  writeFileSync(path("a/init.sls"), "a: 3");
  rmSync(path("a.sls"));
  t.equal(shown(compile()), "{'a': 3, 'x': 1, 'y': 1}", "a file that another hid");
  writeFileSync(path("top.sls"), "base: {'*': [a]}");
  t.equal(shown(compile()), "{'a': 3}", "the top file");
});

t.test("an include that never ends is refused", async (t) => {
  const { settings } = site(t, { "b.sls": "include: [d.e]", "d/e.sls": "include: [..e]" });
  t.match(shown(compilerOf(settings).compile(pillarRequest())), /^refused: .*nested more than 100 deep/);
});

t.test("large files and large aliases are left for the thread", async (t) => {
  for (const text of [`b: ${"x".repeat(2000)}`, aliasBomb(3)]) {
    const { settings } = site(t, { "b.sls": text });
    t.equal(compilerOf(settings, 1000).compile(pillarRequest()).kind, "heavy");
    t.equal(compilerOf(settings).compile(pillarRequest()).kind, "compiled");
  }
});

t.test("the thread has a bounded queue and a deadline, and serves again after one is missed", async (t) => {
  const limits = { timeout_seconds: 0, queue: 2 };
  const pillar = site(t, { "top.sls": "base: {'N@front': [a]}" }).settings;
  const thread = new PillarThread({ pillar, cachedir: "/", history: new RootDisk("/").history, limits });
  t.teardown(() => thread.stop());
  const late = thread.compile(pillarRequest());
  limits.timeout_seconds = 120;
  const [next, extra] = [thread.compile(pillarRequest()), thread.compile(pillarRequest())];
  t.match(shown(await extra), /^refused: .*brine\.pillar\.queue/);
  t.match(shown(await late), /^refused: .*brine\.pillar\.timeout_seconds/);
  t.equal(shown(await next), "{'a': 1}");
});

t.test("one minion's many requests do not keep another's from the thread", async (t) => {
  const limits = { timeout_seconds: 120, queue: 200 };
  const pillar = site(t, { "b.sls": "b: 2" }).settings;
  const thread = new PillarThread({ pillar, cachedir: "/", history: new RootDisk("/").history, limits });
  t.teardown(() => thread.stop());
  const order = [];
  const compile = (id) => thread.compile({ ...pillarRequest(), id }).then(() => order.push(id));
  await Promise.all([...Array(100).fill("greedy"), "bystander"].map(compile));
  t.ok(order.indexOf("bystander") < 20);
});
