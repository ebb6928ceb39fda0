// How libyaml, which Salt prints with, chooses quotes and folds long text. The `yaml` package does both differently.

const WIDTH = 80;
const BREAK = /[\n\r\x85\u2028\u2029]/;
const UNPRINTABLE = /[^\n\x20-\x7e\xa0-\ud7ff\ue000-\ufefe\uff00-\ufffd]/u;
const SPACE_BESIDE_BREAK = / [\n\u2028\u2029]|[\n\u2028\u2029] /;
const UNSAFE_IN_BLOCK = /^(?:---|\.\.\.|[ #,[\]{}&*!|>'"%@`]|[-?](?: |$))|:(?: |$)| #| $/;
const UNSAFE_IN_FLOW = /[,?[\]{}:]/;
const READS_AS_OTHER_TYPE = new RegExp(
  `^(?:${[
    "yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF|~|null|Null|NULL|<<|=|",
    String.raw`[-+]?(?:0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*(?::[0-5]?\d)*)`,
    String.raw`(?:[-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)(?:[eE][-+]\d+)?|[-+]?\d[\d_]*(?::[0-5]?\d)+\.[\d_]*`,
    String.raw`[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)`,
    String.raw`\d{4}-\d\d-\d\d|\d{4}-\d\d?-\d\d?(?:[Tt]| +)\d\d?:\d\d:\d\d(?:\.\d*)?(?: *(?:Z|[-+]\d\d?(?::\d\d)?))?`,
  ].join("|")})$`,
);
const ESCAPES = new Map(
  [...'\0\x07\b\t\n\v\f\r\x1b"\\\x85\u2028\u2029'].map((character, at) => [character, '0abtnvfre"\\NLP'[at]]),
);

export const hasLineBreak = (text: string): boolean => BREAK.test(text);

/** The text so far, and where on its last line the next character goes. */
export class YamlPage {
  text = "";
  #column = 0;
  #afterSpace = true;
  /** Nothing but indentation and list dashes on this line yet. */
  #indenting = true;

  get isPastWidth(): boolean {
    return this.#column > WIDTH;
  }

  put(text: string, columns = text.length): void {
    this.text += text;
    this.#column += columns;
    this.#afterSpace = false;
    this.#indenting = false;
  }

  /** Puts a token, with a space before it unless one is there. `opens` lets the next token follow without one. */
  token(text: string, { opens = false, indents = false } = {}): void {
    const indenting = this.#indenting && indents;
    this.put(this.#afterSpace ? text : ` ${text}`);
    this.#afterSpace = opens;
    this.#indenting = indenting;
  }

  lineBreak(character = "\n"): void {
    this.text += character;
    this.#column = 0;
    this.#indenting = true;
  }

  /** Moves to `column`, on a new line unless this one has only indentation before it. */
  indent(column: number): void {
    const atOrPast = this.#column > column || (this.#column === column && !this.#afterSpace && column > 0);
    if (!this.#indenting || atOrPast) this.lineBreak();
    this.put(" ".repeat(column - this.#column));
    this.#afterSpace = true;
    this.#indenting = true;
  }
}

export interface ScalarPlace {
  /** Where continuation lines start. */
  indent: number;
  inFlow: boolean;
  /** A key before a colon stays on one line. */
  isKey: boolean;
}

function escaped(character: string): string {
  const short = ESCAPES.get(character);
  if (short !== undefined) return `\\${short}`;
  if (!UNPRINTABLE.test(character)) return character;
  const hex = (character.codePointAt(0) ?? 0).toString(16).toUpperCase();
  if (hex.length <= 2) return `\\x${hex.padStart(2, "0")}`;
  return hex.length <= 4 ? `\\u${hex.padStart(4, "0")}` : `\\U${hex.padStart(8, "0")}`;
}

export function writeDoubleQuoted(page: YamlPage, text: string, place: ScalarPlace): void {
  const characters = [...text];
  page.token('"');
  for (const [at, character] of characters.entries()) {
    const foldable = character === " " && at > 0 && at < characters.length - 1 && characters[at - 1] !== " ";
    if (foldable && !place.isKey && page.isPastWidth) {
      page.indent(place.indent);
      if (characters[at + 1] === " ") page.put("\\");
    } else {
      page.put(escaped(character));
    }
  }
  page.put('"');
}

/** Plain text, or with `quote` single-quoted: both fold at a lone space. */
function writeFolded(page: YamlPage, text: string, place: ScalarPlace, quote: "'" | ""): void {
  page.token(quote);
  let afterBreak = false;
  for (let at = 0; at < text.length; at++) {
    const character = text.charAt(at);
    if (BREAK.test(character)) {
      if (character === "\n" && !afterBreak) page.lineBreak();
      page.lineBreak(character);
      afterBreak = true;
      continue;
    }
    if (afterBreak) page.indent(place.indent);
    afterBreak = false;
    const foldable =
      character === " " && at > 0 && at < text.length - 1 && text[at - 1] !== " " && text[at + 1] !== " ";
    if (foldable && !place.isKey && page.isPastWidth) page.indent(place.indent);
    else page.put(character === quote ? "''" : character);
  }
  if (afterBreak) page.indent(place.indent);
  page.put(quote);
}

export function writeText(page: YamlPage, text: string, place: ScalarPlace): void {
  if (UNPRINTABLE.test(text) || SPACE_BESIDE_BREAK.test(text)) {
    writeDoubleQuoted(page, text, place);
    return;
  }
  const needsQuotes =
    BREAK.test(text) ||
    UNSAFE_IN_BLOCK.test(text) ||
    (place.inFlow && UNSAFE_IN_FLOW.test(text)) ||
    READS_AS_OTHER_TYPE.test(text);
  writeFolded(page, text, place, needsQuotes ? "'" : "");
}

/** In flow style its colons call for quotes, and the `!` keeps it from being read as text. */
export function writeDate(page: YamlPage, text: string, place: ScalarPlace): void {
  if (place.inFlow) page.token("!");
  writeFolded(page, text, place, place.inFlow ? "'" : "");
}
