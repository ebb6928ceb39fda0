// Templates put pillar values and job arguments into states' ids, names and comments.
import { isDict, type Value } from "../python-compat/value.js";

/** Shorter values are everywhere in ordinary words, and are no secrets. */
const MIN_SECRET_CHARS = 4;
const MAX_SHOWN_CHARS = 160;
/** A secret that begins in the part that is shown is recognised by this much of it. */
const MAX_SECRET_CHARS = 256;
const MASK = "***";

/** Each line of each text and number in a value, apart from the keys of its dicts. */
export function secretsIn(value: Value | undefined, found = new Set<string>()): Set<string> {
  if (Array.isArray(value) || isDict(value)) for (const item of value.values()) secretsIn(item, found);
  else if (typeof value === "string" || typeof value === "number" || typeof value === "bigint") {
    for (const line of String(value).split("\n")) {
      const secret = line.trim().slice(0, MAX_SECRET_CHARS);
      if (secret.length < MIN_SECRET_CHARS) continue;
      found.add(secret);
      // Salt often quotes a value as Python's repr does.
      if (/[\\']/.test(secret)) found.add(secret.replace(/[\\']/g, "\\$&")).add(secret.replaceAll("\\", "\\\\"));
    }
  }
  return found;
}

/** The start of a text's first line, with `***` for each secret. A secret that is part of `known` is none. */
export function masked(text: string, secrets: Iterable<string>[], known = ""): string {
  const [line = ""] = text
    .trimStart()
    .slice(0, MAX_SHOWN_CHARS + MAX_SECRET_CHARS)
    .split("\n", 1);
  // Places are marked before any is replaced, since secrets can overlap.
  const isHidden = new Uint8Array(line.length);
  for (const some of secrets) {
    for (const secret of some) {
      for (let at = line.indexOf(secret); at >= 0 && !known.includes(secret); at = line.indexOf(secret, at + 1)) {
        isHidden.fill(1, at, at + secret.length);
      }
    }
  }
  const shown = [...isHidden.subarray(0, MAX_SHOWN_CHARS)].map((hidden, at) =>
    hidden ? (isHidden[at - 1] ? "" : MASK) : line[at],
  );
  return shown.join("").trimEnd() + (line.length > MAX_SHOWN_CHARS ? "…" : "");
}

/** A copy of the start of a text. A slice would keep the whole text in memory. */
export function shortened(text: string, maxChars = MAX_SHOWN_CHARS): string {
  return text.length > maxChars ? [...text.slice(0, maxChars), "…"].join("") : text;
}
