// Generates pillar trees and compares Brine's compiler with Salt's on them, for the quick test and the long one.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { loadConfig } from "../../dist/config/load.js";
import { RootDisk } from "../../dist/files/disk/root-disk.js";
import { PillarCompiler } from "../../dist/pillar/compiler.js";
import { pillarSettings } from "../../dist/pillar/settings.js";
import { pyRepr } from "../../dist/python-compat/builtins.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { configText, runPython } from "../support/index.js";

const pick = fc.constantFrom;
const often = (usual, rare, weight = 8) => fc.oneof({ weight, arbitrary: usual }, rare);

const PATHS = ["a.sls", "b.sls", "c.sls", "d/init.sls", "d/a.sls", "d/e.sls", "d/f/init.sls", "d.sls", "x.y.sls"];
const NAMES = ["a", "b", "c", "d", "d.a", "d.e", "d.f", "d/e", "d.*", "*", "d.[ae]", "d.init", "x.y", "missing"];
const VALUES = [
  ...["1", "two", "~", "1.0", "0644", "[1, 2]", "[2, 3, 3]", "[{p: 1, q: 2}]", "[{q: 2, p: 1}, true]", "{}"],
  ...["{p: 1}", "{q: [1], 1: a}", "{q: [2], true: b}", "{p: {r: 1}, 1.0: c}", "{p: {s: [1]}}", "18446744073709551616"],
];
const TARGETS = [
  ...["'*':", "'*':", "'web*':", "web1:", "db1:", "'G@role:web and not db*':", "'N@front':", "'I@k:1':", "12:"],
  ...["'role:web':\n    - match: grain", "'^w.b':\n    - match: pcre", "'web1,db1':\n    - match: list"],
  ...["front:\n    - match: nodegroup", "'10.0.0.0/8':\n    - match: ipcidr", "'os:Deb.*':\n    - match: grain_pcre"],
  ...["'w*':\n    - order: -1", "'*1':\n    - ignore_missing: True", "'?eb1':\n    - order: '5'\n    - match: glob"],
];

const includeName = pick(...NAMES, ".a", ".e", ".f", "..a");
const include = fc.array(
  often(
    includeName.map((name) => `'${name}'`),
    fc
      .tuple(includeName, pick("key: k", "key: 'k:p'", "defaults: {v: 1}"))
      .map(([name, how]) => `{'${name}': {${how}}}`),
    3,
  ),
  { maxLength: 3 },
);
const entries = fc
  .uniqueArray(fc.tuple(pick("k", "l", "m", "10", "2"), pick(...VALUES)), { selector: ([key]) => key, maxLength: 3 })
  .map((pairs) => pairs.map(([key, value]) => `${key}: ${value}\n`).join(""));
const slsFile = often(
  fc
    .tuple(
      often(entries, pick("k: &x {p: 0}\nl: *x\n", "k: &x {p: {t: 0}}\nm: {<<: *x}\n"), 4),
      fc.option(include, { freq: 2 }),
    )
    .map(([data, names]) => (names ? `include: [${names.join(", ")}]\n${data}` : data)),
  pick(
    "k: 1\nk: 2\n",
    "- list\n",
    "include: a\n",
    "\t\n",
    "# nothing\n",
    "#!yaml\nk: '{{ x }}'\n",
    "\ufeffk: é\r\nl: |\r\n  x",
  ),
);

const target = fc
  .tuple(pick(...TARGETS), fc.array(pick(...NAMES), { minLength: 1, maxLength: 3 }))
  .map(([head, names]) => `  ${head}\n${names.map((name) => `    - '${name}'\n`).join("")}`);
const targets = fc.uniqueArray(target, { selector: (text) => text.split("\n")[0], minLength: 1, maxLength: 4 });
const topFile = (own) =>
  fc
    .tuple(
      targets,
      pick("", "", "", "other", "dev", "base"),
      often(targets, pick([], ["  '*':\n"])),
      often(pick(""), pick("include: [more, gone]\n")),
    )
    .map(
      ([first, env, second, includes]) =>
        `${includes}${own}:\n${first.join("")}${env && env !== own ? `${env}:\n${second.join("")}` : ""}`,
    );
const root = (env) =>
  fc.record({
    ...Object.fromEntries(PATHS.map((path) => [path, fc.option(slsFile, { freq: 4 })])),
    "top.sls": topFile(env),
    "more.sls": fc.option(topFile(env)),
  });

const options = fc.record(
  {
    pillar_source_merging_strategy: pick("smart", "recurse", "overwrite", "overwrite", "aggregate", "none", "list"),
    pillar_merge_lists: fc.boolean(),
    pillar_includes_override_sls: fc.boolean(),
    pillarenv_from_saltenv: fc.boolean(),
    env_order: pick([], ["dev", "base"]),
    file_ignore_glob: pick([], ["f"]),
  },
  { requiredKeys: [] },
);

export const trees = fc.record({
  options,
  roots: pick(
    { base: ["one"] },
    { base: ["one", "two"], dev: ["dev"] },
    { dev: ["dev", "two"], base: ["one"] },
    { base: ["one"], __env__: ["__env__"] },
  ),
  files: fc.record({ one: root("base"), two: root("base"), dev: root("dev") }),
  saltenv: pick(null, null, "base", "dev"),
  pillarenv: pick(null, null, null, "base", "dev", "other"),
  override: pick({}, {}, {}, { k: { p: [9] }, z: 1 }, { l: [2, 9] }),
});

const MINION = { id: "web1", grains: { id: "web1", role: "web", os: "Debian", ipv4: ["10.1.2.3"] } };

const COMPILE = `
import logging, salt.config, salt.payload, salt.pillar
logging.disable(logging.CRITICAL)
def run(case):
    opts = salt.config.master_config(case["dir"] + "/master")
    pillar = salt.pillar.Pillar(opts, case["grains"], case["id"], case["saltenv"], functions={},
                                pillarenv=case["pillarenv"], pillar_override=case["override"])
    return salt.payload.dumps(pillar.compile_pillar()).hex()
`;

/** Writes a tree with its config into `dir`, and gives the config. */
export function writeTree(dir, { options = {}, roots = { base: ["one"] }, files }) {
  const write = (path, text) => {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), text);
  };
  for (const [folder, texts] of Object.entries(files)) {
    for (const [path, text] of Object.entries(texts)) if (text !== null) write(join(folder, path), text);
  }
  const pillar_roots = Object.fromEntries(
    Object.entries(roots).map(([env, list]) => [env, list.map((name) => join(dir, name))]),
  );
  write(
    "master",
    configText({ id: "master", root_dir: dir, pillar_roots, nodegroups: { front: "L@web1,web2" }, ...options }),
  );
  return loadConfig(dir);
}

export function pillarRequest({ saltenv = null, pillarenv = null, override = {}, id = MINION.id } = {}) {
  const packed = Object.keys(override).length > 0 ? pack(override) : undefined;
  return { id, grains: pack(MINION.grains), saltenv, pillarenv, override: packed };
}

/** Sorts trees by whether Brine gave the very pillar that Salt gives, gave none, or gave another. */
export async function compareWithSalt(release, samples, scratchDir) {
  const dirs = samples.map((_, index) => join(scratchDir, String(index)));
  const [major, minor = 0] = release.split(".").map(Number);
  const outcomes = samples.map((tree, index) =>
    new PillarCompiler(pillarSettings(writeTree(dirs[index], tree), { major, minor }), new RootDisk("/")).compile(
      pillarRequest(tree),
    ),
  );
  const cases = samples.map(({ saltenv = null, pillarenv = null, override = {} }, index) => ({
    ...MINION,
    dir: dirs[index],
    saltenv,
    pillarenv,
    override,
  }));
  const answers = await runPython(release, COMPILE, cases, { keepErrors: true, timeoutMs: 600_000 });
  const result = { same: [], notCompiled: [], wrong: [] };
  for (const [index, outcome] of outcomes.entries()) {
    const answer = answers[index];
    const salt = answer.raised ? answer : pyRepr(unpack(Buffer.from(answer, "hex")));
    const brine = outcome.kind === "compiled" ? pyRepr(unpack(outcome.pillar)) : outcome.reason;
    result[outcome.kind !== "compiled" ? "notCompiled" : brine === salt ? "same" : "wrong"].push({
      ...cases[index],
      brine,
      salt,
    });
  }
  return result;
}
