import { boundarySource, characterRange, escapeCharacter, unionSource } from "./regex-characters.js";
import { RegexReader } from "./regex-reader.js";

const MAX_GROUP_DEPTH = 100;
const MAX_REPEAT = 2 ** 31 - 1;

interface Piece {
  source: string;
  /** The fewest and the most characters it can match. Python wants them equal in a lookbehind. */
  shortest: number;
  longest: number;
  kind?: "anchor" | "repeat" | "group";
  /** The number of the capturing group that the piece is. */
  capture?: number;
}

interface Translation {
  /** For a RegExp with the `u` flag. */
  source: string;
  ignoreCase: boolean;
  /** How many choices a match can backtrack over: repeats, and the product of the alternatives. */
  repeats: number;
  alternatives: number;
}

/** Rewrites a Python regular expression so that JavaScript matches the same texts, or throws a `MatchError`. */
export function translateRegex(pattern: string): Translation {
  return new Translator(new RegexReader(pattern)).translate();
}

const single = (source: string): Piece => ({ source, shortest: 1, longest: 1 });
const anchor = (source: string): Piece => ({ source, shortest: 0, longest: 0, kind: "anchor" });

class Translator {
  /** Python's inline flags in force, as their letters. */
  #flags = "";
  #depth = 0;
  #lookbehinds = 0;
  #captures = 0;
  #repeats = 0;
  #alternatives = 1;
  readonly #names = new Map<string, number>();
  /** Groups that must have matched by now. A reference to any other fails in Python and succeeds in JavaScript. */
  readonly #certain = new Map<number, Piece>();
  readonly #reader: RegexReader;

  constructor(reader: RegexReader) {
    this.#reader = reader;
  }

  translate(): Translation {
    for (;;) {
      this.#skipComments();
      const global = this.#reader.take(/\(\?([aimsux]+)\)/y);
      if (!global) break;
      this.#flags += global[1];
    }
    if (this.#has("a") && this.#has("u")) this.#reader.invalid("the flags a and u exclude each other");
    if (this.#has("a") && this.#has("i")) this.#reader.unsupported("the flags a and i together");
    const { source } = this.#alternation();
    if (!this.#reader.atEnd) this.#reader.invalid("a ) has no (");
    return { source, ignoreCase: this.#has("i"), repeats: this.#repeats, alternatives: this.#alternatives };
  }

  #has(flag: string): boolean {
    return this.#flags.includes(flag);
  }

  #skipComments(): void {
    const comment = this.#has("x")
      ? /[ \t-\r]+|#(?:\\.|[^\\\n])*|\(\?#(?:\\.|[^\\)])*\)/sy
      : /\(\?#(?:\\.|[^\\)])*\)/sy;
    while (this.#reader.take(comment));
  }

  #alternation(): Piece {
    const branches = [this.#sequence()];
    while (this.#reader.take(/\|/y)) {
      if (this.#depth === 0) this.#certain.clear();
      branches.push(this.#sequence());
    }
    this.#alternatives *= branches.length;
    return branches.reduce((left, right) => ({
      source: `${left.source}|${right.source}`,
      shortest: Math.min(left.shortest, right.shortest),
      longest: Math.max(left.longest, right.longest),
    }));
  }

  #sequence(): Piece {
    const whole: Piece = { source: "", shortest: 0, longest: 0 };
    for (this.#skipComments(); !this.#reader.take(/(?=[|)]|$)/y); ) {
      const piece = this.#repeated(this.#bounds() ? this.#reader.invalid("there is nothing to repeat") : this.#atom());
      if (piece.capture !== undefined && this.#depth === 0) this.#certain.set(piece.capture, piece);
      whole.source += piece.source;
      whole.shortest += piece.shortest;
      whole.longest += piece.longest;
    }
    return whole;
  }

  /** The counts of a `*`, `+`, `?` or `{m,n}` here. Any other `{` is a plain character. */
  #bounds(): [number, number] | undefined {
    const found = this.#reader.take(/[*+?]|\{(?!\})(\d*)(?:,(\d*))?\}/y);
    if (!found) return undefined;
    const [sign, low, high = low] = found;
    if (low === undefined) return [sign === "+" ? 1 : 0, sign === "?" ? 1 : Infinity];
    if (Math.max(Number(low), Number(high)) > MAX_REPEAT) this.#reader.unsupported("a huge repeat count");
    return [Number(low), high ? Number(high) : Infinity];
  }

  #repeated(piece: Piece): Piece {
    this.#skipComments();
    const bounds = this.#bounds();
    if (!bounds) return piece;
    const [fewest, most] = bounds;
    if (piece.kind === "anchor") this.#reader.invalid("there is nothing to repeat");
    if (piece.kind === "repeat") this.#reader.invalid("a repeat is repeated");
    if (fewest > most) this.#reader.invalid("a repeat's minimum is above its maximum");
    if (this.#reader.take(/\+/y)) this.#reader.unsupported("a possessive repeat");
    const lazy = this.#reader.take(/\?/y) ? "?" : "";
    this.#repeats += piece.kind === "group" && most > 1 ? Infinity : 1;
    return this.#repeated({
      source: `(?:${piece.source}){${fewest},${most === Infinity ? "" : most}}${lazy}`,
      shortest: piece.shortest * fewest,
      longest: piece.longest === 0 || most === 0 ? 0 : piece.longest * most,
      kind: "repeat",
    });
  }

  #atom(): Piece {
    const character = this.#reader.character();
    switch (character) {
      case ".":
        return single(this.#has("s") ? "[^]" : "[^\\n]");
      case "^":
        return anchor(this.#has("m") ? "(?<=^|\\n)" : "^");
      case "$":
        return anchor(this.#has("m") ? "(?=\\n|$)" : "(?=\\n?$)");
      case "[":
        return single(this.#reader.set(this.#has("a"), this.#has("i")));
      case "(":
        return this.#group();
      case "\\":
        return this.#escape();
      default:
        return this.#literal(character);
    }
  }

  #literal(character: string): Piece {
    if (!this.#has("i")) return single(escapeCharacter(character));
    return single(unionSource([characterRange(character, character, true)]));
  }

  #escape(): Piece {
    const position = this.#reader.take(/[AZbB]/y)?.[0];
    if (position === "A") return anchor("^");
    if (position === "Z") return anchor("$");
    if (position) return anchor(boundarySource(position === "b", this.#has("a")));
    // Three octal digits are a character; one or two digits are a group's number.
    const number = this.#reader.take(/(?![0-7]{3})[1-9]\d?/y);
    if (number) return this.#reference(Number(number[0]));
    const escaped = this.#reader.escape(this.#has("a"));
    return typeof escaped === "string" ? this.#literal(escaped) : single(unionSource([escaped]));
  }

  #reference(capture: number | undefined): Piece {
    if (capture === undefined || capture > this.#captures) this.#reader.invalid("it refers to a group that it lacks");
    const group = this.#certain.get(capture);
    if (!group) this.#reader.unsupported("a reference to an optional, repeated or nested group");
    if (this.#lookbehinds > 0 || this.#has("i")) this.#reader.unsupported("a reference in a lookbehind or under (?i)");
    this.#repeats += 1;
    return { source: `(?:\\${capture})`, shortest: group.shortest, longest: group.longest };
  }

  #group(): Piece {
    if (!this.#reader.take(/\?/y)) return this.#capture();
    const named = this.#reader.take(/P(?:<([^>]*)>|=([^)]*)\))/y);
    if (named)
      return named[1] === undefined ? this.#reference(this.#names.get(named[2] ?? "")) : this.#capture(named[1]);
    const look = this.#reader.take(/<?[=!]/y)?.[0];
    if (look) return this.#lookaround(look);
    if (this.#reader.take(/>/y)) this.#reader.unsupported("an atomic group");
    if (this.#reader.take(/\(/y)) this.#reader.unsupported("a conditional group");
    if (this.#reader.take(/[aimsux]*t/y)) this.#reader.unsupported("the flag t");
    const scoped = this.#reader.take(/([aimsux]*)(?:-([imsx]+))?:/y);
    if (!scoped) this.#reader.invalid("a (? starts no known group, or flags are not at the start");
    return this.#withFlags(scoped[1] ?? "", scoped[2] ?? "");
  }

  #capture(name?: string): Piece {
    const capture = ++this.#captures;
    if (name !== undefined) {
      if (!/^[\p{XID_Start}_]\p{XID_Continue}*$/u.test(name)) this.#reader.invalid("a group's name is no identifier");
      if (this.#names.has(name)) this.#reader.invalid("two groups have one name");
      this.#names.set(name, capture);
    }
    return { ...this.#enclosed("("), capture };
  }

  #lookaround(sign: string): Piece {
    const behind = sign.startsWith("<") ? 1 : 0;
    this.#lookbehinds += behind;
    const inner = this.#enclosed(`(?${sign}`);
    this.#lookbehinds -= behind;
    if (behind && inner.shortest !== inner.longest) this.#reader.invalid("a lookbehind has no fixed width");
    return { ...inner, shortest: 0, longest: 0 };
  }

  #withFlags(on: string, off: string): Piece {
    if ([...off].some((flag) => on.includes(flag))) this.#reader.invalid("a flag is turned both on and off");
    if (/[au]/.test(on) || (this.#has("i") ? off : on).includes("i")) {
      this.#reader.unsupported("the flag a, i or u for one group only");
    }
    const outer = this.#flags;
    this.#flags = [...outer, ...on].filter((flag) => !off.includes(flag)).join("");
    const inner = this.#enclosed("(?:");
    this.#flags = outer;
    return inner;
  }

  #enclosed(opening: string): Piece {
    if (++this.#depth > MAX_GROUP_DEPTH) this.#reader.unsupported(`groups nested over ${MAX_GROUP_DEPTH} deep`);
    const { source, shortest, longest } = this.#alternation();
    this.#depth--;
    if (!this.#reader.take(/\)/y)) this.#reader.invalid("a ( has no )");
    return { source: `${opening}${source})`, shortest, longest, kind: "group" };
  }
}
