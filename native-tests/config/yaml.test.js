import fc from "fast-check";
import t from "tap";
import { pyRepr } from "../../dist/python-compat/builtins.js";
import { parseYaml } from "../../dist/yaml/parse.js";
import { NEWEST, withoutSalt } from "../support/index.js";
import { aliasBomb, compareWithSalt, documents, scalars } from "./yaml-samples.js";

const read = (text, options) => pyRepr(parseYaml(text, options));

t.test("scalars follow Salt's rules", async (t) => {
  for (const [written, expected] of [
    ["[yes, No, on, OFF, y, n, tRUE]", "[True, False, True, False, 'y', 'n', 'tRUE']"],
    ["[~, null, None]", "[None, None, 'None']"],
    ["[0644, 000, -010, 08, 0o644]", "[644, 0, -8, '08', '0o644']"],
    ["[0x1F, 0b101, 1_000, +5, 12:30, 8080:80]", "[31, 5, 1000, 5, 750, '8080:80']"],
    ["[1.0, 1.10, 1.0e+3, .5, .inf, 1e3]", "[1.0, 1.1, 1000.0, 0.5, inf, '1e3']"],
    ["[9007199254740993, 2024-01-31, !!binary /wA=, !!str 1]", "[9007199254740993, '2024-01-31', b'\\xff\\x00', '1']"],
    ["{10: a, 2: b, '1': c, on: d, 1.5: e}", "{10: 'a', 2: 'b', '1': 'c', True: 'd', 1.5: 'e'}"],
    ["x: &x {a: 1, b: 2}\ny: {b: 3, <<: *x}", "{'x': {'a': 1, 'b': 2}, 'y': {'a': 1, 'b': 3}}"],
  ]) {
    t.equal(read(written), expected, written);
  }
});

t.test("a byte-order mark and any line ending give the same data", async (t) => {
  const clean = "a: |\n  é\n  two\nb: 'three\n  four'\n";
  for (const saved of [
    `\ufeff${clean}`,
    clean.replaceAll("\n", "\r\n"),
    clean.replaceAll("\n", "\r"),
    clean.trimEnd(),
  ]) {
    t.equal(read(saved), "{'a': 'é\\ntwo\\n', 'b': 'three four'}", JSON.stringify(saved));
  }
  t.equal(read("a: |\n  cut"), "{'a': 'cut'}", "as in Salt, a block has no line break that the file lacks");
});

t.test("a fault has a kind, a line and a column, and quotes no value", async (t) => {
  for (const [text, fault, line, column] of [
    ["a: hunter2\na: 2", "invalid", 2, 1],
    ["1: hunter2\ntrue: b", "invalid", 2, 1],
    ["a: *hunter2", "invalid", 1, 4],
    ["a:\n\tb: hunter2", "uncertain", 2, 1],
    ["a: 'hunter2\nb'", "uncertain", 1, 4],
    ['a: "\\hunter2"', "uncertain", 1, 5],
    ["a: |hunter2\n  b", "uncertain", 1, 5],
    ["a: !hunter2 b", "uncertain", 1, 13],
    ["a: hunter2\u2028b", "uncertain", 1, 11],
    ["a: 1\n---\nb: hunter2", "uncertain", 2, 1],
    ["a: &x [*x]", "limit", 1, 8],
  ]) {
    t.throws(() => parseYaml(text), { fault, line, column, message: /^(?!.*hunter2)/ }, pyRepr(text));
  }
});

t.test("the fence of a pasted code block is named", async (t) => {
  t.throws(() => parseYaml("```yaml\na: 1\n```\n"), { line: 1, message: /Markdown code block/ });
});

t.test("aliases and nesting are bounded", async (t) => {
  const aliasLimit = { fault: "limit", message: /brine\.limits\.yaml_alias_nodes/ };
  t.throws(() => parseYaml(aliasBomb(30)), aliasLimit);
  t.throws(() => parseYaml(`a: &a ${"x".repeat(100_000)}\nb: [${"*a,".repeat(1000)}]`), aliasLimit, "long text counts");
  t.equal(read("[&a [1], *a, *a]", { maxAliasNodes: 4 }), "[[1], [1], [1]]");
  t.throws(() => parseYaml("[&a [1], *a, *a]", { maxAliasNodes: 3 }), aliasLimit);

  const chained = Array.from({ length: 200 }, (_, n) => `- &a${n + 1} [*a${n}]`).join("\n");
  for (const text of ["[".repeat(100_000), "- ".repeat(100_000), `- &a0 x\n${chained}`]) {
    t.throws(() => parseYaml(text), { fault: "limit", message: /nested more than 100/ });
  }
});

t.test("every scalar is read as Salt's own loader reads it", { skip: withoutSalt }, async (t) => {
  const result = await compareWithSalt(NEWEST, fc.sample(scalars, { seed: 1, numRuns: 4000 }));
  t.same(result.wrong, []);
  t.same(result.leftToSalt, []);
  t.ok(result.read.length > 3000);
});

t.test("an awkward document is read as Salt reads it, or not at all", { skip: withoutSalt }, async (t) => {
  const result = await compareWithSalt("3006", fc.sample(documents, { seed: 1, numRuns: 5000 }));
  t.same(result.wrong, []);
  t.ok(result.read.length > 1500, `${result.read.length} were read, and ${result.leftToSalt.length} left to Salt`);
});
