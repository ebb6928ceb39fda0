// Generates pillar trees that need Salt, and compiles each three ways: as a stock master does, as a worker does on a
// release that it does not know, and as a worker does with its caches.
import { join } from "node:path";
import fc from "fast-check";
import { pyRepr } from "../../dist/python-compat/builtins.js";
import { unpack } from "../../dist/wire/codec.js";
import { PROJECT_DIR } from "../../harness/salt-releases.js";
import { runPython } from "../support/index.js";
import { trees as plainTrees, writeTree } from "./pillar-trees.js";

const pick = fc.constantFrom;

const IMPORT = "{% import_yaml 'data.yaml' as d %}";
const ADDITIONS = [
  ...["", "n: {a: {x: 1}, b: {x: {y: 2}}}", "n: {a: {z: {p: [1]}}, b: {z: {q: 2, p: [2]}}}", "o: {a: [3, 1], c: ~}"],
  ...["n: {a: &s {x: {w: 0}}, b: *s}", "n: &t {a: {v: [1]}}\no: *t", "n: {a: &u [1], b: *u}\no: {a: *u}"],
  ...["n: {a: &v {z: &w {r: 1}}, b: {z: *w}}\no: {a: *v}", "n: {a: {'{{ grains.id }}': 1}}", "o: {a: '!x'}"],
  "n: {b: {{ {grains.role: [1, 2]} | json }}}",
  "o: {a: {{ [3, 1, 3] | unique | list }}, b: {{ 'a b' | regex_replace(' ', '-') | upper }}}",
  "{% if grains.role == 'web' %}\nn: {web: {{ salt['grains.get']('ipv4') }}}\n  {% endif %}\no: |\n  {# c #}\n  x",
  `${IMPORT}{% do d.a.update({grains.id: 1}) %}n: {{ d | json }}`,
  `${IMPORT}{% do d.list.append(grains.id) %}o: {{ d.pop('a') | yaml }}\nn: {b: {{ d.list }}}`,
  `${IMPORT}n: {{ salt['slsutil.merge'](d, {'a': {'id': grains.id}}) | json }}\no: {{ d | json }}`,
  "{% load_yaml as d %}{a: &y [1], b: *y}{% endload %}{% do d.a.append(grains.id) %}n: {{ d | json }}",
  "{% from 'macros.jinja' import entry with context %}n: {{ entry('a') }}\no: {c: {{ sls | yaml_dquote }}}",
  "n: {a: {{ salt['cp.list_master']() | json }}, b: {{ salt['match.compound']('G@role:web') }} }",
  "{% for i in range(2) %}\nloop{{ i }}: {{ tpldir }}\n{% endfor %}",
  // The order of a larger set is not defined.
  ...["n: {{ missing }}", "{% if %}", "n: {{ 1 | no_such_filter }}", "o: !!set {a}"],
];
const PYTHON = `#!py
import os, yaml
def run():
    with open(os.path.join(os.path.dirname(__file__), "data.yaml")) as file:
        data = yaml.safe_load(file)
    data["a"][__grains__["id"]] = 1
    return {"n": data}
`;
const EXT_PILLAR = `
def ext_pillar(minion_id, pillar, name):
    if isinstance(pillar.get("n"), dict) and isinstance(pillar["n"].get("a"), dict):
        pillar["n"]["a"]["changed_in_place"] = minion_id
    return {"n": {"b": {name: __context__.setdefault("first", minion_id)}}}
`;

const options = fc.record(
  {
    jinja_sls_env: pick({ trim_blocks: true }, { lstrip_blocks: true }, { line_comment_prefix: "o:" }),
    allow_undefined: fc.boolean(),
    pillar_safe_render_error: fc.boolean(),
    ext_pillar: pick([{ changing: "x" }]),
    ext_pillar_first: fc.boolean(),
  },
  { requiredKeys: [] },
);

export const trees = fc
  .record({
    tree: plainTrees,
    options,
    additions: fc.array(pick(...ADDITIONS), { minLength: 30, maxLength: 30 }),
    data: pick("a: &x {k: 1}\nb: *x\nlist: [1]", "a: {k: {{ 1 + 1 }}}\nlist: []"),
    hasPython: fc.boolean(),
  })
  .map(({ tree, options, additions, data, hasPython }) => {
    const left = [...additions];
    // An include of "..a" may never end, and where Python gives up depends on the depth of its stack.
    const extend = (text) => `${text.replaceAll("'..a'", "'.a'")}\n${left.pop()}\n`;
    const extended = ([path, text]) => [path, text && !/^(top|more)/.test(path) ? extend(text) : text];
    const shared = {
      "data.yaml": data,
      "macros.jinja": "{% macro entry(key) %}{ {{ key }}: { {{ grains.id }}: 1 } }{% endmacro %}",
      ...(hasPython && { "c.sls": PYTHON }),
    };
    const folders = Object.entries(tree.files).map(([folder, texts]) => [
      folder,
      { ...Object.fromEntries(Object.entries(texts).map(extended)), ...shared },
    ]);
    const files = { ...Object.fromEntries(folders), modules: { "pillar/changing.py": EXT_PILLAR } };
    return { ...tree, files, options: { ...tree.options, ...options } };
  });

const MINIONS = [
  { id: "web1", role: "web", os: "Debian", ipv4: ["10.1.2.3"] },
  { id: "db1", role: "db", os: "RedHat", ipv4: ["192.0.2.1"] },
];

/** As `repr` writes it. An error may quote a traceback, in which a worker has frames of its own. */
const TRACEBACK_FRAME = /\\n {2}File ".*?(?=\\n(?! {4}))/g;

const COMPILE = `
import copy, json, logging, os, sys, traceback
import jinja2, salt.config, salt.payload, salt.pillar, salt.version
logging.disable(logging.CRITICAL)
sys.dont_write_bytecode = True

def as_stock(opts, grains, case):
    pillar = salt.pillar.Pillar(opts, grains, grains["id"], case["saltenv"], pillarenv=case["pillarenv"],
                                pillar_override=case["override"])
    return pillar.compile_pillar()

def worker(opts):
    from brine_salt.pillar import Pillars
    from brine_salt.shortcuts import speed_up_loaders
    speed_up_loaders()
    pillars = Pillars(opts, lambda source: None)
    def compile_pillar(opts, grains, case):
        pillars._opts = opts
        load = {"grains": grains, "pillar_override": case["override"], "brine": {"wait_seconds": None, "roots": None}}
        return pillars.compile(grains["id"], {**case, **load})
    return compile_pillar

def compile_all(way, cases, minions):
    if way == "unknown release":
        salt.version.__saltstack_version__.minor = 999
    compile_pillar = as_stock if way == "stock" else worker(cases[0]["opts"])
    parsed, parse = [], jinja2.Environment._parse
    jinja2.Environment._parse = lambda *args: parsed.append(1) or parse(*args)
    pillars = []
    for case in cases:
        for grains in minions:
            try:
                pillar = compile_pillar(*copy.deepcopy((case["opts"], grains, case)))
                pillars.append(salt.payload.dumps(pillar).hex())
            except Exception as error:
                pillars.append(salt.payload.dumps(repr(error)).hex())
    return {"pillars": pillars, "templatesParsed": len(parsed)}

def in_own_process(*args):
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            with os.fdopen(writer, "w") as pipe:
                json.dump(compile_all(*args), pipe)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        return json.load(pipe)

def run(request):
    sys.path.insert(0, request["program"])
    for case in request["cases"]:
        case["opts"] = salt.config.master_config(case["dir"] + "/master").copy()
        case["opts"]["file_roots"] = {"base": [case["dir"] + "/dev/d"]}
        case["opts"]["module_dirs"] = [case["dir"] + "/modules"]
    return [in_own_process(way, request["cases"], request["minions"]) for way in ("stock", "unknown release", "cached")]
`;

/** Gives the pillars in which a worker differs from stock Salt, and how many templates each of the three parsed. */
export async function compareWorkers(release, samples, scratchDir) {
  const cases = samples.map((tree, index) => {
    const dir = join(scratchDir, String(index));
    writeTree(dir, tree);
    const { saltenv = null, pillarenv = null, override = {} } = tree;
    return { dir, saltenv, pillarenv, override };
  });
  const request = { program: join(PROJECT_DIR, "python"), cases, minions: MINIONS };
  const [[stock, unknown, cached]] = await runPython(release, COMPILE, [request], { timeoutMs: 3_000_000 });
  const shown = (hex) => pyRepr(unpack(Buffer.from(hex, "hex"))).replaceAll(TRACEBACK_FRAME, "");
  const wrong = Object.entries({ unknown, cached }).flatMap(([way, { pillars }]) =>
    pillars.flatMap((pillar, index) => {
      const [brine, salt] = [pillar, stock.pillars[index]].map(shown);
      return brine === salt ? [] : [{ way, ...cases[Math.floor(index / MINIONS.length)], brine, salt }];
    }),
  );
  const parsed = { stock: stock.templatesParsed, unknown: unknown.templatesParsed, cached: cached.templatesParsed };
  return { wrong, parsed, pillars: stock.pillars.map(shown) };
}
