// The `yaml` package reads YAML 1.2, and Salt's libyaml reads 1.1. This file finds the text on which they part ways.
import type { CST, ErrorCode } from "yaml";
import type { Refuse } from "./yaml-error.js";

export const MAX_DEPTH = 100;

// Control characters, which libyaml refuses; the three extra line breaks of YAML 1.1; a stray byte-order mark.
const ODD_CHARACTER = /[^\t\n\x20-\x7e\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\u{10000}-\u{10ffff}]/u;
const TAB = "a tab is used for indentation; use spaces";

// The package's own messages can quote the text.
const PROBLEMS: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: "unknown escape in double quotes; use single quotes to keep a backslash",
  BAD_INDENT: "the indentation does not fit the lines above, or a bracket is not closed",
  BAD_SCALAR_START: "a value that starts with this character must be quoted",
  BLOCK_AS_IMPLICIT_KEY: "a key is indented under a finished setting, or a value holds an unquoted ': '",
  MISSING_CHAR: "a quote, bracket, comma, colon, dash or space is missing",
  MULTILINE_IMPLICIT_KEY: "a key runs over several lines; a colon is missing or the indentation is wrong",
  TAB_AS_INDENT: TAB,
};

export function describeProblem(code: ErrorCode): string {
  return PROBLEMS[code] ?? `unexpected text (${code.toLowerCase().replaceAll("_", " ")})`;
}

export function checkCharacters(text: string, refuse: Refuse): void {
  const odd = ODD_CHARACTER.exec(text);
  if (!odd) return;
  const code = odd[0].charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  refuse("uncertain", `the character U+${code} must be written as an escape in double quotes`, odd.index);
}

/** Refuses the tokens that the package would accept but libyaml would not read in the same way. */
export function checkTokens(tokens: CST.Token[], text: string, refuse: Refuse): void {
  const doubt = (reason: string, offset: number) => refuse("uncertain", reason, offset);

  function checkAll(list: CST.Token[] | undefined, inFlow: boolean, depth: number): void {
    for (const token of list ?? []) check(token, inFlow, depth);
  }

  function check(token: CST.Token | null | undefined, inFlow: boolean, depth: number): void {
    if (!token) return;
    if (depth > MAX_DEPTH) refuse("limit", `nested more than ${MAX_DEPTH} levels deep`, token.offset);
    switch (token.type) {
      case "document":
        checkAll(token.start, false, depth);
        if (token.value?.type === "block-scalar") doubt("the whole document is one block of text", token.offset);
        check(token.value, false, depth);
        break;
      case "block-map":
      case "block-seq":
      case "flow-collection":
        for (const item of token.items) checkItem(item, token.type === "flow-collection", depth + 1);
        break;
      case "block-scalar":
        checkAll(token.props, false, depth);
        checkBlockText(token);
        break;
      case "scalar":
        if (inFlow && /^[?:]|:\?/.test(token.source)) doubt("quote this value inside brackets", token.offset);
        if (/\n *\t/.test(token.source)) doubt(TAB, token.offset);
        break;
      case "double-quoted-scalar":
        if (/\\(?:u|U0000)d[89a-f]/i.test(token.source)) doubt("an escape names half a character", token.offset);
        if (/\\\n[ \t]*\n/.test(token.source)) doubt("an empty line follows an escaped line break", token.offset);
        break;
      case "anchor":
      case "alias":
        if (!/^.[\w-]+$/.test(token.source)) doubt("an anchor's name may hold only A-Z, 0-9, _ and -", token.offset);
        break;
      case "tag":
        if (!/[ \n]/.test(text.charAt(token.offset + token.source.length))) doubt("a tag has no value", token.offset);
        break;
      case "space":
        if (!inFlow && token.source.includes("\t") && startsLine(token.offset)) doubt(TAB, token.offset);
        break;
      case "directive":
        doubt("a % directive", token.offset);
        break;
      case "explicit-key-ind":
        doubt("a key marked with '?'", token.offset);
    }
    if ("end" in token) checkAll(token.end, inFlow, depth);
  }

  function checkItem(item: CST.CollectionItem, inFlow: boolean, depth: number): void {
    checkAll(item.start, inFlow, depth);
    check(item.key, inFlow, depth);
    checkAll(item.sep, inFlow, depth);
    const colon = item.sep?.find((token) => token.type === "map-value-ind");
    if (colon) {
      const key = item.key ? text.slice(item.key.offset, colon.offset) : "";
      if (key === "") doubt("a colon has no key before it", colon.offset);
      if (inFlow && (key.includes("\n") || key.length > 1000)) doubt("a key is too far from its colon", colon.offset);
      if (inFlow && item.key?.type === "scalar" && /[,[\]{}]/.test(text.charAt(colon.offset + 1))) {
        doubt("a space must follow this colon", colon.offset);
      }
    }
    check(item.value, inFlow, depth);
  }

  function checkBlockText(token: CST.BlockScalar): void {
    // libyaml takes the indentation from the first line that is not blank, and allows no tab there.
    if (/^[ \n]*\t|(?:^|\n) *\t[ \t]*(?:\n|$)/.test(token.source)) doubt(TAB, token.offset);
  }

  function startsLine(offset: number): boolean {
    let index = offset - 1;
    while (index >= 0 && " -".includes(text.charAt(index))) index--;
    return index < 0 || text.charAt(index) === "\n";
  }

  checkAll(tokens, false, 0);
}
