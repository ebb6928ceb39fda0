/** Characters that people paste and cannot see, or cannot tell from the ASCII that they meant. */

const PLAIN = /^[ -~]*$/;

/** U+2800 is the empty Braille cell, which Unicode counts as a symbol. */
const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** Joiners and selectors are part of the spelling of emoji, and of the scripts whose letters join. */
const JOINING = String.raw`[\p{scx=Arab}\p{scx=Syrc}\p{scx=Deva}\p{scx=Beng}\p{scx=Mlym}\p{scx=Knda}\p{scx=Telu}\p{scx=Sinh}]`;
const SPELLING = new RegExp(
  [
    String.raw`(?<=${JOINING})[\u200c\u200d](?=${JOINING})`,
    String.raw`(?<=\p{Extended_Pictographic})\ufe0f`,
    String.raw`(?<=\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]?)\u200d(?=\p{Extended_Pictographic})`,
  ].join("|"),
  "uy",
);

const NAME = /[^\p{C}\p{Z}]+/gu;
const WORD = /[\p{L}\p{M}\p{N}]+/gu;
const NOT_ASCII = /\P{ASCII}/gu;
const LATIN = /\p{sc=Latin}/gu;
const CYRILLIC_OR_GREEK = /[\p{sc=Cyrillic}\p{sc=Greek}]/gu;

/** The Cyrillic and Greek letters that pass for Latin ones. Unicode has no property for this, and "μs" is honest. */
const TWIN = /[аеорсухіјѕһԁԛԝӏүкгпАВЕКМНОРСТУХІЈЅԚԜӀҮЗαγικνορτυχϲϳΑΒΕΖΗΙΚΜΝΟΡΤΥΧϹͿ]/u;

/** What word processors and input methods put for - ' " / : * ~ and the full stop. */
const TYPOGRAPHIC = /[\p{Dash}\p{Quotation_Mark}´ʹʻʼ′″⁄∕∖∗∶∼꞉。]/u;

/** Where in `text` the first character is that `visible` escapes, or -1. */
export function firstHidden(text: string): number {
  return PLAIN.test(text) ? -1 : (hiddenPlaces(text)[0] ?? -1);
}

/** Whether a character that `visible` escapes is one that cannot be seen at all, and so no look-alike. */
export function isUnseen(character: string): boolean {
  return character.search(UNSEEN) === 0;
}

/**
 * `text` on one line, with nothing in it that a terminal acts on or a reader misses: `web<U+200B>1`, and `\x1b` for a
 * control. Accents and other scripts stay as they are.
 */
export function visible(text: string): string {
  return replaceHidden(text, (character) =>
    /\p{Cc}/u.test(character) ? `\\x${codePoint(character).slice(2).toLowerCase()}` : `<U+${codePoint(character)}>`,
  );
}

/** The same characters as JSON's own escapes, so that a person sees them and a program still reads the true text. */
export function visibleJson(json: string): string {
  if (!/[^ -~\n]/.test(json)) return json;
  const escaped = (character: string) => character.replace(/./gs, (unit) => `\\u${codePoint(unit).toLowerCase()}`);
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"/gs, (literal) => replaceHidden(literal, escaped));
}

/** As Unicode writes it: `200B`. */
export function codePoint(character: string): string {
  return (character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
}

function replaceHidden(text: string, escaped: (character: string) => string): string {
  if (PLAIN.test(text)) return text;
  const places = new Set(hiddenPlaces(text));
  return text.replace(/[^ -~]/gu, (character, at: number) => (places.has(at) ? escaped(character) : character));
}

function hiddenPlaces(text: string): number[] {
  const unseen = [...text.matchAll(UNSEEN)].map(({ index }) => index).filter((at) => !isSpelling(text, at));
  const lookAlikes = [...text.matchAll(NAME)].flatMap(({ 0: name, index }) =>
    PLAIN.test(name) ? [] : [...imitations(name), ...strayLetters(name)].map((at) => index + at),
  );
  return [...unseen, ...lookAlikes].sort((a, b) => a - b);
}

function isSpelling(text: string, at: number): boolean {
  SPELLING.lastIndex = at;
  return SPELLING.test(text);
}

/** Full-width forms, ligatures and typographic marks, in a name that is otherwise ASCII. */
function imitations(name: string): number[] {
  if (!/[a-z\d]/i.test(name.normalize("NFKC"))) return [];
  const others = [...name.matchAll(NOT_ASCII)];
  const found = others.filter(([character]) => TYPOGRAPHIC.test(character) || PLAIN.test(character.normalize("NFKC")));
  const imitating = new Set(found);
  return others.every((other) => imitating.has(other) || TWIN.test(other[0])) ? found.map(({ index }) => index) : [];
}

/** Cyrillic and Greek letters that pass for Latin in a Latin word, or alone in a Latin name such as `web-a1`. */
function strayLetters(name: string): number[] {
  if (name.search(LATIN) < 0) return [];
  return [...name.matchAll(WORD)].flatMap(({ 0: word, index }) => {
    const foreign = [...word.matchAll(CYRILLIC_OR_GREEK)];
    const twins = foreign.filter(([letter]) => TWIN.test(letter));
    const latin = word.match(LATIN)?.length ?? 0;
    const isLatinWord =
      latin >= foreign.length || (twins.length === foreign.length && (latin > 0 || twins.length === 1));
    return isLatinWord ? twins.map((twin) => index + twin.index) : [];
  });
}
