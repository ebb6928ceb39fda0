import { strip } from "../../python-compat/text.js";

const LETTER = String.raw`[\p{L}\p{Nl}\p{No}_]`;
const WORD = String.raw`[\p{L}\p{N}_]`;
const BEFORE_DASH = String.raw`[\p{L}\p{N}_!"'&.,?]`;
const HYPHEN_IN_WORD = `-(?<=${LETTER}{2}-|${LETTER}-${LETTER}-)(?=${LETTER}-?${LETTER})`;
const DASH = `(?<=${BEFORE_DASH})-{2,}(?=${WORD})`;
/** A line may end after any of these: spaces, a dash between words, a word or its part up to a hyphen. */
const CHUNK = new RegExp(` +|${DASH}|[^ ]+?(?:${HYPHEN_IN_WORD}|(?= |$|${DASH}))`, "gu");

function expandTabs(text: string): string {
  let column = 0;
  return text.replace(/./gsu, (character) => {
    const width = character === "\t" ? 8 - (column % 8) : 1;
    column = character === "\n" || character === "\r" ? 0 : column + width;
    return character === "\t" ? " ".repeat(width) : character;
  });
}

/** As Python's `textwrap.wrap`: lines of at most `width` characters. */
export function wrapText(text: string, width: number): string[] {
  const spaced = expandTabs(text).replace(/[\n\v\f\r]/g, " ");
  const chunks = (spaced.match(CHUNK) ?? []).map((chunk) => [...chunk]).reverse();
  const isBlank = (chunk: string[] | undefined) => chunk !== undefined && strip(chunk.join("")) === "";
  const lines: string[] = [];
  while (chunks.length > 0) {
    if (lines.length > 0 && isBlank(chunks.at(-1))) chunks.pop();
    const line: string[][] = [];
    let room = width;
    for (let next = chunks.at(-1); next !== undefined && next.length <= room; next = chunks.at(-1)) {
      line.push(next);
      room -= next.length;
      chunks.pop();
    }
    const tooLong = chunks.at(-1);
    if (tooLong !== undefined && tooLong.length > width) {
      const hyphenAt = tooLong.slice(0, room).lastIndexOf("-");
      const afterHyphen = hyphenAt > 0 && tooLong.slice(0, hyphenAt).some((character) => character !== "-");
      line.push(tooLong.splice(0, afterHyphen ? hyphenAt + 1 : room));
    }
    if (isBlank(line.at(-1))) line.pop();
    if (line.length > 0) lines.push(line.flat().join(""));
  }
  return lines;
}
