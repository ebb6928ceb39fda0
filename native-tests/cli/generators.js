// Seeded Python values and state returns, built from the pieces that printers tend to get wrong.
import fc from "fast-check";
import { dict, Ext, integer, PyFloat } from "../../dist/python-compat/value.js";

export const SEED = Number(process.env.SEED ?? 20261225);
export const SCALE = Number(process.env.SCALE ?? 1);

const PIECES = [
  ..."a B z é 日 😀 \uffe0 ' \" \\ : # - ? , [ ] { } & * ! | > % @ ` ~ = . _ / 0 7 12".split(" "),
  ..."yes No null 1.5 1e3 0x1F 0644 12:30 2024-01-31 .inf --- ... << well-known-name so--that".split(" "),
  ...[" ", " ", " ", "  ", "\n", "\n", "\t", "\r\n", "\u2028", "\xa0", ": ", " #", "- "],
];
const CONTROLS = ["\0", "\x07", "\x1b[31m", "\r", "\x0c", "\ufeff"];
const WORDS = ["the", "package", "nginx-common", "was", "not", "installed,", "x".repeat(70), "re-run", "it's"];

export const joined = (pieces, maxLength) =>
  fc.array(fc.constantFrom(...pieces), { maxLength }).map((parts) => parts.join(""));

export function texts({ controls = false } = {}) {
  const short = joined(controls ? [...PIECES, ...CONTROLS] : PIECES, 5);
  const sentence = fc.array(fc.oneof({ arbitrary: fc.constantFrom(...WORDS), weight: 9 }, short), {
    maxLength: 30,
    size: "max",
  });
  return fc.oneof(
    { arbitrary: short, weight: 4 },
    sentence.map((words) => words.join(" ")),
  );
}

const floats = fc
  .oneof(fc.double(), fc.constantFrom(1, 0.5, 1e16, 1e-5, -0, 1234.5678))
  .map((value) => new PyFloat(value));
const integers = fc.oneof(fc.integer({ min: -3, max: 300 }), fc.bigInt(-(2n ** 63n), 2n ** 64n - 1n).map(integer));
const bytes = fc.uint8Array({ maxLength: 8 }).map((rest) => Buffer.from([0xff, ...rest]));
const dates = fc
  .constantFrom("20240131T12:30:00.000000", "20240131T00:00:07.000120")
  .map((text) => new Ext(78, Buffer.from(text)));

export function values({ controls = false, binary = true } = {}) {
  const text = texts({ controls });
  const scalar = fc.oneof(
    text,
    text,
    text,
    integers,
    floats,
    fc.boolean(),
    fc.constant(null),
    ...(binary ? [bytes, dates] : []),
  );
  const number = fc.integer({ min: 2, max: 12 });
  const maps = (keys, item) => fc.array(fc.tuple(keys, item), { maxLength: 4 }).map((entries) => new Map(entries));
  return fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3, depthSize: "large" },
      scalar,
      fc.array(tie("value"), { maxLength: 4 }),
      maps(text, tie("value")),
      maps(fc.oneof(number, text, fc.constant(null)), tie("value")),
      maps(number, tie("value")),
    ),
  })).value;
}

const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const names = fc.constantFrom("nginx", "/etc/motd", "two words", "é");

function stateRuns(changes) {
  const state = fc.record({
    module: fc.constantFrom("file", "test", "a_long_module"),
    id: names,
    name: names,
    order: fc.nat(20),
    result: fc.constantFrom(true, true, false, null),
    comment: fc.oneof(texts(), fc.array(names, { maxLength: 2 })),
    changes,
    duration: fc.oneof(
      fc.nat(3_000_000).map((micro) => new PyFloat(micro / 1000)),
      fc.constant(new PyFloat(0.0625)),
      fc.nat(9),
    ),
    start_time: maybe(fc.constant("12:30:01.123456")),
    warnings: maybe(
      fc.array(
        texts().map((text) => text.replace(/[{}]/g, "")),
        { maxLength: 2 },
      ),
    ),
    data: maybe(values()),
    __parallel__: maybe(fc.constant(true)),
  });
  return fc
    .array(state, { maxLength: 12 })
    .map(
      (states) =>
        new Map(
          states.map(({ module, id, order, ...fields }) => [
            [module, id, fields.name, "managed"].join("_|-"),
            dict({ ...fields, __run_num__: order }),
          ]),
        ),
    );
}

const plainChanges = fc.oneof(
  fc.constant(new Map()),
  values().map((diff) => dict({ diff })),
  names,
);
const innerRun = stateRuns(plainChanges).map((run) => dict({ out: "highstate", ret: dict({ inner: run }) }));

/** What one minion returns for `state.apply`, including the ways in which that fails before any state runs. */
export const stateReturns = fc.oneof(
  { arbitrary: stateRuns(fc.oneof({ arbitrary: plainChanges, weight: 12 }, innerRun)), weight: 8 },
  fc.array(texts(), { maxLength: 3 }),
  texts(),
  fc.constantFrom(true, null, 3),
  values({ binary: false }).map((settings) => dict({ shown: dict({ settings }) })),
);
