import { KEY_FOLDERS, type KeyFolders, type KeyState } from "../../keys/folders.js";
import { globMatches } from "../../targeting/glob.js";
import { compareText } from "../../wire/python-text.js";
import type { Dict } from "../../wire/value.js";

/** The order that shows in Salt's JSON. */
export const LISTED_STATES: KeyState[] = ["pending", "rejected", "accepted", "denied"];

export type KeyList = [KeyState, string[]][];

export function matchingNames(names: string[], globs: string): string[] {
  const patterns = globs.split(",");
  return names
    .filter((name) => patterns.some((pattern) => globMatches(pattern, name)))
    .sort((left, right) => compareText(left.toLowerCase(), right.toLowerCase()) || compareText(left, right));
}

export function listKeys(folders: KeyFolders, states: KeyState[], globs = "*"): KeyList {
  return states.map((state) => [state, matchingNames(folders.list(state), globs)]);
}

export const withoutEmpty = (keys: KeyList): KeyList => keys.filter(([, ids]) => ids.length > 0);

/** By the name of each state's folder: its ids, or with `describe` a text for each id. */
export function byFolder(keys: KeyList, describe?: (state: KeyState, id: string) => string): Dict {
  return new Map(
    keys.map(([state, ids]) => [
      KEY_FOLDERS[state],
      describe ? new Map(ids.map((id) => [id, describe(state, id)])) : ids,
    ]),
  );
}
