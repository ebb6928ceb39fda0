// The `yaml` package reads YAML 1.2, and Salt's libyaml reads 1.1. This file finds the text on which they differ.
import type { CST, ErrorCode } from "yaml";
import type { Refuse } from "./error.js";

// Control characters, which libyaml refuses; the three extra line breaks of YAML 1.1; a stray byte-order mark.
const ODD_CHARACTER = /[^\t\n\x20-\x7e\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\u{10000}-\u{10ffff}]/u;
const OPEN_QUOTE = "a quote is not closed, or the lines that continue it are not indented";
const TAB = "a tab is used for indentation; use spaces";
export const FALSE_SPACE = "this is a no-break space, as copied from a web page; type a plain space";

// The package's own messages can quote the text.
const PROBLEMS: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: "unknown escape in double quotes; use single quotes to keep a backslash",
  BAD_INDENT: "the indentation does not fit the lines above, or a bracket is not closed",
  BAD_SCALAR_START: "a value that starts with this character must be quoted",
  BLOCK_AS_IMPLICIT_KEY: "a key is indented under a finished setting, or a value holds an unquoted ': '",
  MISSING_CHAR: "a bracket, comma, colon, dash or space is missing",
  MULTILINE_IMPLICIT_KEY: "a key runs over several lines; a colon is missing or the indentation is wrong",
  TAB_AS_INDENT: TAB,
};

export function describeProblem(code: ErrorCode): string {
  return PROBLEMS[code] ?? `unexpected text (${code.toLowerCase().replaceAll("_", " ")})`;
}

/** A no-break space where the syntax needs a space, on the line of a fault or the one above. No editor shows it. */
export function falseSpaceNear(text: string, offset: number): number | undefined {
  const lineStart = (at: number) => (at > 0 ? text.lastIndexOf("\n", at - 1) + 1 : 0);
  const start = lineStart(lineStart(offset) - 1);
  const [lines = ""] = /^.*\n?.*/.exec(text.slice(start)) ?? [];
  const found = /^[ -]*(?:\w[\w.-]*:)?(?=\u00a0)/m.exec(lines);
  return found ? start + found.index + found[0].length : undefined;
}

export function checkCharacters(text: string, refuse: Refuse): void {
  const odd = ODD_CHARACTER.exec(text);
  if (!odd) return;
  const code = odd[0].charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  refuse("uncertain", `the character U+${code} must be written as an escape in double quotes`, odd.index);
}

/** Where a token stands. `indent` is that of the block collection around it. */
interface Scope {
  inFlow: boolean;
  indent: number;
}

/** Refuses the tokens that the package would accept but libyaml would not read in the same way. */
export function checkTokens(tokens: CST.Token[], text: string, refuse: Refuse): void {
  const uncertain = (reason: string, offset: number) => refuse("uncertain", reason, offset);
  /** The last token that was not white space. */
  let previous: CST.Token["type"] | undefined;

  function checkAll(list: CST.Token[] | undefined, scope: Scope): void {
    for (const token of list ?? []) check(token, scope);
  }

  function check(token: CST.Token | null | undefined, scope: Scope): void {
    if (!token) return;
    if (token.type === "document") {
      checkAll(token.start, scope);
      if (token.value?.type === "block-scalar") uncertain("the whole document is one block of text", token.offset);
      check(token.value, scope);
    } else if ("items" in token) {
      const inFlow = token.type === "flow-collection";
      const inner = { inFlow, indent: inFlow ? scope.indent : token.indent };
      previous = token.type;
      for (const item of token.items) checkItem(item, inner);
    } else if (token.type === "space") {
      const tabAllowed = scope.inFlow && previous !== "scalar";
      if (!tabAllowed && token.source.includes("\t") && startsLine(token.offset)) uncertain(TAB, token.offset);
    } else if (token.type !== "newline") {
      if (token.type === "block-scalar") checkAll(token.props, scope);
      const reason = whyUncertain(token, scope, text);
      if (reason) uncertain(reason, token.offset);
      previous = token.type;
    }
    if ("end" in token) checkAll(token.end, scope);
  }

  function checkItem(item: CST.CollectionItem, scope: Scope): void {
    checkAll(item.start, scope);
    check(item.key, scope);
    checkAll(item.sep, scope);
    const colon = item.sep?.find((token) => token.type === "map-value-ind");
    const [mark] = ((colon ? item.start : item.sep) ?? []).filter(({ type }) => type === "anchor" || type === "tag");
    if (mark && scope.inFlow) uncertain("an anchor or tag is out of place inside brackets", mark.offset);
    if (colon) {
      const key = item.key ? text.slice(item.key.offset, colon.offset) : "";
      if (key === "") uncertain("a colon has no key before it", colon.offset);
      if (/\n *$/.test(key)) uncertain("a colon is not on the line of its key", colon.offset);
      if (scope.inFlow && (key.includes("\n") || key.length > 1000))
        uncertain("a key is too far from its colon", colon.offset);
      if (item.key?.type === "scalar" && /[,[\]{}]/.test(text.charAt(colon.offset + 1))) {
        uncertain("a space must follow this colon", colon.offset);
      }
    }
    check(item.value, scope);
  }

  function startsLine(offset: number): boolean {
    let index = offset - 1;
    while (index >= 0 && " -".includes(text.charAt(index))) index--;
    return index < 0 || text.charAt(index) === "\n";
  }

  const end = tokens.find((token) => token.type === "doc-end");
  if (end && !tokens.some((token) => token.type === "document" && (token.value || token.start.length > 0)))
    uncertain("'...' ends no document", end.offset);
  checkAll(tokens, { inFlow: false, indent: -1 });
}

function whyUncertain(
  token: CST.Token & { source: string },
  { inFlow, indent }: Scope,
  text: string,
): string | undefined {
  const { source } = token;
  switch (token.type) {
    case "scalar":
      if (source.startsWith("```")) return "this is the fence of a Markdown code block; remove it";
      if (inFlow && /^[?:]|:\?/.test(source)) return "quote this value inside brackets";
      if (/\n *\t/.test(source)) return TAB;
      for (const [, spaces = ""] of source.matchAll(/\n( *)[^ \n]/g)) {
        if (!inFlow && spaces.length <= indent)
          return "move the comment above this value, or put the value beside its key";
      }
      return undefined;
    case "block-scalar": {
      // libyaml takes the indentation from the first line that is not blank, and allows no tab there.
      if (/^[ \n]*\t|\n *\t[ \t]*(?:\n|$)/.test(source)) return TAB;
      const numbered = token.props.some((prop) => prop.type === "block-scalar-header" && /\d/.test(prop.source));
      const rest = text.slice(text.indexOf("\n", token.offset) + 1 + source.length);
      const blank = numbered ? /^ +$/m.test(source) || /^\n* +(?:\n|$)/.test(rest) : /(?:^|\n) +$/.test(source);
      return blank ? "this block of text has a line of only spaces; remove them" : undefined;
    }
    case "single-quoted-scalar":
      return source.slice(1).replaceAll("''", "").endsWith("'") ? undefined : OPEN_QUOTE;
    case "double-quoted-scalar":
      if (/\\(?:u|U0000)d[89a-f]/i.test(source)) return "an escape names half a character";
      if (/\\\n[ \t]*\n/.test(source)) return "an empty line follows an escaped line break";
      return source.slice(1).replace(/\\./gs, "").endsWith('"') ? undefined : OPEN_QUOTE;
    case "anchor":
    case "alias":
      return /^.[\w-]+$/.test(source)
        ? undefined
        : "quote a value that starts with * or &, or name the anchor with A-Z, 0-9, _ and -";
    case "tag":
      return /[ \n]/.test(text.charAt(token.offset + source.length)) ? undefined : "quote a value that starts with !";
    case "directive":
      return "a % directive";
    case "explicit-key-ind":
      return "a key marked with '?'";
    default:
      return undefined;
  }
}
