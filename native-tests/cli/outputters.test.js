import fc from "fast-check";
import t from "tap";
import { formatOutput } from "../../dist/cli/output/outputters.js";
import { Style } from "../../dist/cli/output/style.js";
import { dict } from "../../dist/python-compat/value.js";
import { pack } from "../../dist/wire/codec.js";
import { NEWEST, runPython, withoutSalt } from "../support/index.js";
import { SCALE, SEED, stateReturns, values } from "./generators.js";

// Salt's loader takes a tenth of a second for each call, so the modules are wired to each other directly.
const SALT_PRINTS = `
import base64, importlib, salt.loader, salt.output, salt.payload

def bound(name, opts):
    module = importlib.import_module("salt.output." + name)
    def output(*args, **kwargs):
        module.__opts__ = dict(opts)
        return module.output(*args, **kwargs)
    return output

MODULES = {"json": "json_out", "yaml": "yaml_out", "pprint": "pprint_out"}
salt.loader.outputters = lambda opts: {
    name: bound(MODULES.get(name, name), opts) for name in [*MODULES, "nested", "highstate", "txt", "raw"]
}

def run(case):
    data = salt.payload.loads(base64.b64decode(case["data"]))
    return salt.output.try_printout(data, case["outputter"], case["opts"], _retcode=case["retcode"])
`;

function print(data, outputter, opts = {}, retcode = 0) {
  const options = {
    style: new Style({ color: opts.color ?? false, minionColors: opts.strip_colors === false }),
    indent: opts.output_indent,
    states: {
      mode: opts.state_output ?? "full",
      verbose: opts.state_verbose ?? true,
      profile: opts.state_output_profile ?? true,
      percentages: opts.state_output_pct ?? false,
      tabular: opts.state_tabular ?? false,
      exclude: opts.state_output_exclude ?? [],
      terse: opts.state_output_terse ?? [],
    },
  };
  return formatOutput(data, outputter, options, retcode !== 0);
}

const fromMinion = (returns) => returns.map((value) => dict({ web1: value }));
const anyData = (options) => fc.oneof(fromMinion(values(options)), values(options));
const indents = fc.record({ output_indent: fc.constantFrom(-1, 0, 1, 2, 3, 4, 12) }, { requiredKeys: [] });
const stateOptions = fc.record({
  state_output: fc.constantFrom("full", "full", "full_id", "terse", "terse_id", "mixed", "changes", "filter"),
  state_verbose: fc.boolean(),
  state_output_profile: fc.boolean(),
  state_output_pct: fc.boolean(),
  state_tabular: fc.boolean(),
  state_output_exclude: fc.subarray(["True", "None"]),
  state_output_terse: fc.subarray(["True", "False"]),
});

const CASES = {
  nested: [anyData()],
  json: [anyData({ controls: true }), indents],
  yaml: [anyData({ controls: true }), indents],
  txt: [anyData({ binary: false })],
  raw: [fromMinion(values({ controls: true }))],
  pprint: [anyData({ controls: true, binary: false })],
  highstate: [fromMinion(stateReturns), stateOptions],
};

t.test("outputters print what Salt's own print, with and without colour", { skip: withoutSalt }, async (t) => {
  const cases = Object.entries(CASES).flatMap(([outputter, [data, opts = fc.constant({})]]) =>
    fc
      .sample(fc.record({ data, opts, color: fc.boolean(), retcode: fc.nat(1) }), { seed: SEED, numRuns: 300 * SCALE })
      .map(({ opts, color, ...rest }) => ({ ...rest, outputter, opts: { ...opts, color } })),
  );
  const encoded = cases.map((each) => ({ ...each, data: pack(each.data, "bus").toString("base64") }));
  const expected = await runPython(NEWEST, SALT_PRINTS, encoded);
  for (const name of Object.keys(CASES)) {
    const differing = cases
      .map((each, at) => ({ ...each, salt: expected[at] }))
      .filter(({ outputter }) => outputter === name)
      .map(({ data, opts, retcode, salt }) => ({ opts, salt, brine: print(data, name, opts, retcode) }))
      .filter(({ salt, brine }) => salt !== brine)
      .sort((left, right) => left.brine.length - right.brine.length);
    const [{ salt, brine, opts } = {}] = differing;
    t.equal(JSON.stringify(brine), JSON.stringify(salt), name, { opts, differing: differing.length });
  }
});

t.test("control characters from a minion never reach the terminal", async (t) => {
  const hostile = "a\x1b]0;title\x07\x1b[2J\x9b31m\b\rb\x0e";
  const state = dict({
    __run_num__: 0,
    result: false,
    comment: hostile,
    warnings: [hostile],
    changes: new Map([[hostile, hostile]]),
  });
  const returns = [
    hostile,
    [hostile],
    new Map([[hostile, hostile]]),
    new Map([[`a_|-${hostile}_|-${hostile}_|-b`, state]]),
  ];
  for (const outputter of [...Object.keys(CASES), "no_return", "newline_values_only"]) {
    for (const state_output of ["full", "terse"]) {
      const text = [hostile, ...returns.map((value) => new Map([[hostile, value]]))]
        .map((data) => print(data, outputter, { state_output }))
        .join("\n");
      t.notMatch(text, /[^\P{Cc}\n]/u, `${outputter}, ${state_output}`);
    }
  }
  t.equal(JSON.parse(print(hostile, "json")), hostile, "JSON still holds the exact text");
  t.equal(
    print("\x1b[31mred\x1b[2J", "nested", { strip_colors: false }),
    "\x1b[31mred?[2J",
    "strip_colors: False admits colour only",
  );
});
