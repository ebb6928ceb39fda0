import { memoize } from "../util/memoize.js";
import { escapeCharacter } from "./regex-characters.js";

/** Python's `fnmatch.fnmatchcase`: `*`, `?`, `[a-z]` and `[!a-z]`. Slashes, dots and backslashes are ordinary. */
export function globMatches(pattern: string, text: string): boolean {
  return hasWildcard(pattern) ? compileGlob(pattern).test(text) : pattern === text;
}

export function hasWildcard(pattern: string): boolean {
  return /[*?[]/.test(pattern);
}

const TOKEN = /\*+|\[(?:![\s\S]|[^!])[^\]]*\]|[\s\S]/gu;

const compileGlob = memoize((pattern) => {
  const runs = [""];
  for (const [token] of pattern.matchAll(TOKEN)) {
    if (token.startsWith("*")) runs.push("");
    else runs[runs.length - 1] += translateToken(token);
  }
  const first = runs.shift();
  const last = runs.pop();
  // The earliest place for each run between stars is always the best, so a lookahead pins it and nothing backtracks.
  const middle = runs.map((run, index) => `(?=(.*?${run}))(?:\\${index + 1})`).join("");
  return new RegExp(`^${first}${middle}${last === undefined ? "" : `.*${last}`}$`, "su");
});

function translateToken(token: string): string {
  if (token === "?") return ".";
  return token.startsWith("[") && token.length > 1 ? translateSet(token.slice(1, -1)) : escapeCharacter(token);
}

function translateSet(body: string): string {
  let negated = body.startsWith("!");
  const members = [...body.slice(negated ? 1 : 0).matchAll(/(.)(?:-(.))?/gsu)]
    .map(([, low = "", high]) => ({ low, high }))
    .filter(({ low, high }) => high === undefined || (low.codePointAt(0) ?? 0) <= (high.codePointAt(0) ?? 0));
  // Python drops backward ranges before it looks for the "!", so `[z-a!b]` is a negated set on every minion.
  if (!negated && members[0]?.low === "!") {
    negated = true;
    const high = members.shift()?.high;
    if (high !== undefined) members.push({ low: "-", high: undefined }, { low: high, high: undefined });
  }
  const ranges = members.map(({ low, high }) => `${escapeCharacter(low)}-${escapeCharacter(high ?? low)}`);
  return `[${negated ? "^" : ""}${ranges.join("")}]`;
}
