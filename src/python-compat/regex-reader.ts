import { MatchError, quoted } from "./match-error.js";
import { type CharacterClass, category, characterRange, unionSource } from "./regex-characters.js";

const CONTROL_ESCAPES: Record<string, string> = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** A position in a Python regular expression, and the reading of its characters, escapes and sets. */
export class RegexReader {
  #position = 0;
  readonly #pattern: string;

  constructor(pattern: string) {
    this.#pattern = pattern;
  }

  get atEnd(): boolean {
    return this.#position >= this.#pattern.length;
  }

  /** Consumes what the sticky `token` matches here, if it does. */
  take(token: RegExp): RegExpExecArray | null {
    token.lastIndex = this.#position;
    const found = token.exec(this.#pattern);
    if (found) this.#position = token.lastIndex;
    return found;
  }

  character(): string {
    return this.take(/./suy)?.[0] ?? this.invalid("it ends too early");
  }

  invalid(reason: string): never {
    throw new MatchError("PATTERN_INVALID", `${quoted(this.#pattern)} is not a regular expression: ${reason}`);
  }

  unsupported(construct: string): never {
    throw new MatchError("PATTERN_UNSUPPORTED", `${quoted(this.#pattern)} uses ${construct}, which Brine cannot match`);
  }

  /** After a backslash: the character or the class that it stands for. */
  escape(ascii: boolean): string | CharacterClass {
    const hex = this.take(/x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}/y)?.[0];
    if (hex) return this.#codePoint(Number.parseInt(hex.slice(1), 16), 0x10ffff);
    const octal = this.take(/[0-7]{1,3}/y)?.[0];
    if (octal) return this.#codePoint(Number.parseInt(octal, 8), 0xff);
    if (this.take(/N\{/y)) this.unsupported("a character by its Unicode name");
    const letter = this.character();
    if (!/[A-Za-z\d]/.test(letter)) return letter;
    return CONTROL_ESCAPES[letter] ?? category(letter, ascii) ?? this.invalid(`\\${letter} is no escape`);
  }

  /** After a `[`: RegExp source for the set. */
  set(ascii: boolean, ignoreCase: boolean): string {
    const negated = this.take(/\^/y) !== null;
    const classes: CharacterClass[] = [];
    const member = () => (this.take(/\\/y) ? this.escape(ascii) : this.character());
    do {
      const low = member();
      if (this.take(/-(?!\])/y)) classes.push(this.#range(low, member(), ignoreCase));
      else classes.push(typeof low === "string" ? characterRange(low, low, ignoreCase) : low);
    } while (!this.take(/\]/y));
    return unionSource(classes, negated);
  }

  #range(low: string | CharacterClass, high: string | CharacterClass, ignoreCase: boolean): CharacterClass {
    if (typeof low !== "string" || typeof high !== "string") this.invalid("a range ends in a class");
    if ((low.codePointAt(0) ?? 0) > (high.codePointAt(0) ?? 0)) this.invalid("a range runs backwards");
    return characterRange(low, high, ignoreCase);
  }

  #codePoint(code: number, highest: number): string {
    return code <= highest ? String.fromCodePoint(code) : this.invalid("an escape is out of range");
  }
}
