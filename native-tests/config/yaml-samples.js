// Generators of awkward YAML, and the comparison with Salt's loader, for the quick test and the long one.
import fc from "fast-check";
import { pyRepr } from "../../dist/python-compat/builtins.js";
import { parseYaml, YamlError } from "../../dist/yaml/parse.js";
import { runPython } from "../support/index.js";

const joined = (pieces, maxLength) =>
  fc.array(fc.constantFrom(...pieces), { minLength: 1, maxLength }).map((parts) => parts.join(""));

const WORDS = "yes No ON off y n tRUE ~ null Null None .inf -.Inf .nan .NAN 2024-01-31 18446744073709551616 = <<";
const NUMBER_PIECES = [..."000112578996", ..."-+..__::", "0x", "0b", "0o", "e", "e+", "E-", "f", "59", "60"];

export const scalars = fc
  .oneof({ weight: 9, arbitrary: joined(NUMBER_PIECES, 6) }, fc.constantFrom(...WORDS.split(" ")))
  .map((scalar) => `key: ${scalar}\n`);

const PIECES = [
  ...["a", "b", "c d", "1", "01", "1.0", "on", "é", "😀", "\u00a0", "a: ", "b: ", "a:", "<<: ", "- ", "- ", ": ", ", "],
  ...["\n", "\n", "\n ", "\n  ", "\n  ", "\n    ", "\n- ", "\n  - ", " ", " ", "\t", "\r\n", " #c", "\n#c\n"],
  ...[..."[]{}'\":,-?#|>!&*%@`=\\", "&x ", "*x", "*x ", "!!str ", "!!int ", "!!float ", "!!binary ", "/wA="],
  ...["|\n", ">\n", "|-\n", ">+\n", "|2\n", ">1\n", "---\n", "--- ", "...\n", "\\n", "\\x41", "\\ ", "\\\n", "''"],
];

const WELL_FORMED = [
  "a: 1\nb:\n  c: [1, two, {d: e}]\n  f:\n  - g\n  - h: i\n    j: k\n",
  "x: &x\n  a: 1\n  b: 2\ny: &y {c: 3}\nz:\n  b: 4\n  <<: [*x, *y]\n",
  "a: |\n  one\n\n    two\n  three\nb: >\n  four\n  five\n\n   six\n  seven\n",
  "a: |+\n  one\n\nb:\n  - >-\n    two\n    three\n  - |2\n     four",
  "a: \"one\n  two\\\n  three\"\nb: 'four\n\n  five'\nc: six\n  seven\n",
  "---\n# comment\na: {b: 1,\n  c: [d,\n   e]} # comment\n1: on\n",
  "- a\n- - b\n  - c\n-\n  d: &x e\n- *x\n",
  "a: [\n  b,\n  {c: d},\n]\ne: {\n  \"f\": 'g'\n}\n",
];

const edit = fc.record({ at: fc.nat(200), remove: fc.nat(2), insert: fc.constantFrom("", ...PIECES) });
const edited = fc.tuple(fc.constantFrom(...WELL_FORMED), fc.array(edit, { maxLength: 3 })).map(([text, edits]) => {
  const characters = [...text];
  for (const { at, remove, insert } of edits) characters.splice(at % (characters.length + 1), remove, ...insert);
  return characters.join("");
});
const blockText = fc
  .tuple(
    fc.constantFrom("|", ">", "|+", ">-", ">+", "|1", ">2", '"', "'", ""),
    joined(["\n", "\n ", "\n  ", " ", "x", "x", "#", "\t", "\\"], 9),
  )
  .map(([opening, body]) => (/["']/.test(opening) ? `a: ${opening}${body}${opening}` : `a: ${opening}\n${body}`));

export const documents = fc.oneof(
  edited,
  edited,
  blockText,
  joined(PIECES, 8),
  joined(PIECES, 6).map((text) => `k: [${text}]`),
);

const LOAD = `
import io, salt.utils.yaml
def run(text):
    return repr(salt.utils.yaml.safe_load(io.StringIO(text, newline=None).read()))
`;

/** Sorts texts by whether Brine read them, left them to Salt, or did something other than Salt does. */
export async function compareWithSalt(release, texts) {
  const answers = await runPython(release, LOAD, texts, { keepErrors: true });
  const result = { read: [], leftToSalt: [], wrong: [] };
  for (const [index, text] of texts.entries()) {
    const salt = answers[index];
    try {
      const brine = pyRepr(parseYaml(text));
      result[brine === salt ? "read" : "wrong"].push({ text, brine, salt });
    } catch (error) {
      if (!(error instanceof YamlError)) throw error;
      if (!salt.raised)
        result[error.fault === "invalid" ? "wrong" : "leftToSalt"].push({ text, brine: error.message, salt });
    }
  }
  return result;
}

/** A few lines whose aliases expand to ten to the power of `levels` values. */
export function aliasBomb(levels) {
  const lines = Array.from({ length: levels }, (_, n) => `a${n + 1}: &a${n + 1} [${`*a${n}, `.repeat(10)}]\n`);
  return `a0: &a0 x\n${lines.join("")}`;
}
