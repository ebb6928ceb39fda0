/** The inside of a JavaScript `[...]`, and whether everything but these characters is meant. */
export interface CharacterClass {
  members: string;
  negated: boolean;
}

/** What `str.isspace` accepts. JavaScript's `\s` adds U+FEFF and lacks U+001C to U+001F and U+0085. */
export const PYTHON_SPACE = "\\t-\\r\\x1c-\\x20\\x85\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000";

const CATEGORIES = new Map([
  ["d", { ascii: "0-9", unicode: "\\p{Nd}" }],
  ["s", { ascii: "\\t-\\r ", unicode: PYTHON_SPACE }],
  ["w", { ascii: "0-9A-Za-z_", unicode: "\\p{L}\\p{N}_" }],
]);

/** One character as it is safe anywhere in a RegExp with the `u` flag. */
export function escapeCharacter(character: string): string {
  return /^[A-Za-z]$/.test(character) ? character : `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

/** Python's `\d`, `\s`, `\w` and their capitals; undefined for any other letter. */
export function category(letter: string, ascii: boolean): CharacterClass | undefined {
  const known = CATEGORIES.get(letter.toLowerCase());
  return known && { members: ascii ? known.ascii : known.unicode, negated: !CATEGORIES.has(letter) };
}

export function characterRange(low: string, high: string, ignoreCase: boolean): CharacterClass {
  const coversTurkishI = (low.codePointAt(0) ?? 0) <= 0x131 && (high.codePointAt(0) ?? 0) >= 0x130;
  const extra = ignoreCase && coversTurkishI ? "i" : "";
  return { members: `${escapeCharacter(low)}-${escapeCharacter(high)}${extra}`, negated: false };
}

/** Ignoring case, Python takes the Turkish İ and ı for an i, and JavaScript does not. */
export function foldTurkishI(text: string): string {
  return text.replace(/[\u0130\u0131]/g, "i");
}

/** RegExp source for one character out of any of `classes`, or with `negated` out of none. */
export function unionSource(classes: CharacterClass[], negated = false): string {
  const plain = classes.map((each) => (each.negated ? "" : each.members)).join("");
  const inverted = classes.filter((each) => each.negated).map((each) => `[^${each.members}]`);
  if (inverted.length === 0) return `[${negated ? "^" : ""}${plain}]`;
  return `(?:(?${negated ? "!" : "="}[${plain}]|${inverted.join("|")})[^])`;
}

export function boundarySource(wanted: boolean, ascii: boolean): string {
  const word = `[${category("w", ascii)?.members}]`;
  const boundary = `(?<=${word})(?!${word})|(?<!${word})(?=${word})`;
  // Python's \B does not match in an empty text.
  return wanted ? `(?:${boundary})` : `(?!${boundary}|^$)`;
}
