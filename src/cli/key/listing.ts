import { KEY_FOLDERS, type KeyFolders, type KeyState } from "../../keys/folders.js";
import { globMatches } from "../../python-compat/glob.js";
import { compareText } from "../../python-compat/text.js";
import type { Dict } from "../../python-compat/value.js";
import { visible } from "../../util/visible-text.js";

/** The order that shows in Salt's JSON. */
export const LISTED_STATES: KeyState[] = ["pending", "rejected", "accepted", "denied"];

export type KeyList = [KeyState, string[]][];

/** An id that cannot be taken for another. A space at either end is as invisible in a list as a zero-width one. */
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

/** Every key that matches, without the states that have none. */
export const findKeys = (folders: KeyFolders, globs: string, states = LISTED_STATES): KeyList =>
  listKeys(folders, states, globs).filter(([, ids]) => ids.length > 0);

/** By the name of each state's folder: its ids, or with `describe` a text for each id. */
export function byFolder(keys: KeyList, exactIds: boolean, describe?: (state: KeyState, id: string) => string): Dict {
  const name = exactIds ? (id: string) => id : shownId;
  return new Map(
    keys.map(([state, ids]) => [
      KEY_FOLDERS[state],
      describe ? new Map(ids.map((id) => [name(id), describe(state, id)])) : ids.map(name),
    ]),
  );
}
