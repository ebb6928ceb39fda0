import { memoize } from "../util/memoize.js";
import { globToRegExp, hasWildcard } from "./glob-syntax.js";

export { hasWildcard };

const compileGlob = memoize(globToRegExp);

/** Python's `fnmatch.fnmatchcase`: `*`, `?`, `[a-z]` and `[!a-z]`. Slashes, dots and backslashes are ordinary. */
export function globMatches(pattern: string, text: string): boolean {
  return hasWildcard(pattern) ? compileGlob(pattern).test(text) : pattern === text;
}
