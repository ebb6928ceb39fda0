// Finds pasted characters that make a name or a value differ from what the reader sees.
import { existsSync } from "node:fs";
import { pyStr } from "../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import { codePoint, firstHidden, isUnseen, visible } from "../util/visible-text.js";
import { groupOf } from "./option-table.js";

const SECRET = /(?:pass|passwd|password|passphrase|bindpw|secret|token)$/;
/** These quote grains and file names, in which a typographic dash or quote can be right. */
const QUOTING = /^(?:nodegroups|file_ignore_|jinja_)/;

interface Text {
  readonly text: string;
  /** The keys that lead to it. */
  readonly path: readonly string[];
  /** The line of the nearest key. */
  readonly line: number;
}

interface ParsedFile {
  readonly file: string;
  readonly source: string;
  readonly options: Dict;
  lineOf(mapping: Dict, key: Value): number | undefined;
}

/** Throws for a character that was surely not meant, and gives a warning for each that may have been. */
export function reviewCharacters(parsed: ParsedFile): string[] {
  if (!/[^ -~\t\r\n]/.test(parsed.source)) return [];
  const warnings: string[] = [];
  for (const { text, path, line } of textsIn(parsed, parsed.options, [], 1)) {
    const found = findHidden(parsed, text, line);
    if (!found) continue;
    const { place, character } = found;
    const [option] = path;
    if (option === undefined) throw refusal(`${place}: the name ${visible(text)} holds`, character);
    const kind = /^brine(?:\.|$)/.test(option) ? "honoured" : groupOf(option)?.class;
    if (kind === undefined) continue; // What the site keeps for its own modules is free text.
    if (SECRET.test(path.at(-1) ?? "")) {
      warnings.push(`${place.replace(/:\d+$/, "")}: a secret in ${option} holds an invisible or look-alike character`);
    } else if (kind === "handed to Salt" || kind === "without effect") {
      // The text is not shown: it may be an address with a password in it.
      warnings.push(`${place}: ${option} holds ${described(character)}`);
    } else if ((QUOTING.test(option) && !isUnseen(character)) || (text.startsWith("/") && existsSync(text))) {
      warnings.push(`${place}: ${visible(text)} in ${option} holds ${described(character)}`);
    } else {
      const shown = text.includes("://") ? option : `${visible(text)} in ${option}`;
      throw refusal(`${place}: ${shown} holds`, character);
    }
  }
  return warnings;
}

function* textsIn(parsed: ParsedFile, value: Value, path: readonly string[], line: number): Generator<Text> {
  if (typeof value === "string") yield { text: value, path, line };
  if (Array.isArray(value)) for (const item of value) yield* textsIn(parsed, item, path, line);
  if (!isDict(value)) return;
  for (const [key, item] of value) {
    const ownLine = parsed.lineOf(value, key) ?? line;
    yield* textsIn(parsed, key, path, ownLine);
    yield* textsIn(parsed, item, [...path, pyStr(key)], ownLine);
  }
}

/** Only a character that stands in the file as itself counts. One that is written as an escape was meant. */
function findHidden({ file, source }: ParsedFile, text: string, line: number) {
  for (const word of text.split(/[ \t\r\n]/)) {
    const at = firstHidden(word);
    if (at < 0) continue;
    const character = String.fromCodePoint(word.codePointAt(at) ?? 0);
    // Quotes and backslashes are spelt otherwise in the file.
    const parts = word.slice(0, at).split(/['"\\]/);
    const before = parts.at(-1) ?? "";
    const lines = source.replace(/^\ufeff/, "").split(/\r\n?|\n/);
    const index = lines.findIndex((its, number) => number >= line - 1 && its.includes(before + character));
    const column = (lines[index]?.indexOf(before + character) ?? 0) + before.length + 1;
    if (index >= 0) return { place: `${file}:${index + 1}:${column}`, character };
  }
  return undefined;
}

function described(character: string): string {
  return `the ${isUnseen(character) ? "invisible" : "look-alike"} character U+${codePoint(character)}`;
}

function refusal(subject: string, character: string): BrineError {
  const hex = codePoint(character);
  const escaped = hex.length > 4 ? `\\U${hex.padStart(8, "0")}` : `\\u${hex}`;
  return new BrineError("CONFIG_INVALID", `${subject} ${described(character)}`, {
    remedy: `Type that word again. If the character is meant, write it as ${escaped}, in double quotes.`,
  });
}
