import { KEY_FOLDERS, type KeyFolders, type KeyState } from "../../keys/folders.js";
import { globMatches } from "../../python-compat/glob.js";
import { compareText } from "../../python-compat/text.js";
import type { Dict } from "../../python-compat/value.js";
import { visible } from "../../util/visible-text.js";

/** The order that shows in Salt's JSON. */
export const LISTED_STATES: KeyState[] = ["pending", "rejected", "accepted", "denied"];

export type KeyList = [KeyState, string[]][];

/** These quote or escape by themselves, or are read by programs, which need the id itself. */
const EXACT_OUTPUTTERS = ["json", "yaml", "raw", "pprint", "newline_values_only"];

/** An id that cannot be taken for another. A space at either end is as unseen in a list as a zero-width one. */
export function shownId(id: string): string {
  return visible(id).replace(/^ | $/g, "<U+0020>");
}

/** An id can also be named as it is shown. */
export function matchingNames(names: string[], globs: string): string[] {
  const patterns = globs.split(",");
  return names
    .filter((name) => patterns.some((pattern) => globMatches(pattern, name) || pattern === shownId(name)))
    .sort((left, right) => compareText(left.toLowerCase(), right.toLowerCase()) || compareText(left, right));
}

export function listKeys(folders: KeyFolders, states: KeyState[], globs = "*"): KeyList {
  return states.map((state) => [state, matchingNames(folders.list(state), globs)]);
}

export const withoutEmpty = (keys: KeyList): KeyList => keys.filter(([, ids]) => ids.length > 0);

/** By the name of each state's folder: its ids, or with `describe` a text for each id. */
export function byFolder(
  keys: KeyList,
  outputter: string | undefined,
  describe?: (state: KeyState, id: string) => string,
): Dict {
  const name = EXACT_OUTPUTTERS.includes(outputter ?? "") ? (id: string) => id : shownId;
  return new Map(
    keys.map(([state, ids]) => [
      KEY_FOLDERS[state],
      describe ? new Map(ids.map((id) => [name(id), describe(state, id)])) : ids.map(name),
    ]),
  );
}
