// Options that Salt accepts in several shapes, or rewrites as it loads them.
import { pyStr, pyTruthy } from "../wire/python.js";
import { type Dict, dict, isDict } from "../wire/value.js";
import { expandGlob } from "./path-glob.js";
import { mapping, type Setting, texts } from "./setting.js";

/** The same option, where an empty value means the default. */
export function orDefault<T>(setting: Setting<T>): Setting<T> {
  return { ...setting, read: (value) => (pyTruthy(value) ? setting.read(value) : setting.fallback) };
}

export function lowerCased(setting: Setting<string>): Setting<string> {
  return { ...setting, read: (value) => setting.read(value)?.toLowerCase() };
}

export const masterId: Setting<string | null> = {
  fallback: null,
  expected: "text",
  read: (value) => (value === null ? null : pyStr(value)),
};

export const oneOrMoreTexts: Setting<readonly string[]> = orDefault({
  fallback: [],
  expected: "text or a list of text",
  read: (value) => texts().read(typeof value === "string" ? [value] : value),
});

export const backends: Setting<readonly string[]> = {
  ...texts(["roots"]),
  read: (value) =>
    texts()
      .read(value)
      ?.map((name) => name.replace(/^(?:git|hg|svn|minion)$/, "$&fs")),
};

/** A mapping, or a list of mappings with one group each. */
export const nodegroups: Setting<Dict> = {
  ...mapping(),
  read(value) {
    if (!Array.isArray(value)) return mapping().read(value);
    const groups = value.filter(isDict).filter((group) => group.size === 1);
    return groups.length === value.length ? new Map(groups.flatMap((group) => [...group])) : undefined;
  },
};

/** Gives each environment's name as text, and its folders as a list of text with globs expanded. */
export function roots(baseFolders: string[]): Setting<Dict> {
  const environments = mapping(dict({ base: baseFolders }));
  return {
    ...environments,
    expected: "a mapping from each environment to a list of folders",
    read(value) {
      const written = environments.read(value);
      if (!written) return undefined;
      const result: Dict = new Map();
      for (const [env, list] of written) {
        const folders = texts().read(list);
        if (!folders) return undefined;
        result.set(
          pyStr(env),
          folders.flatMap((folder) => (/[*?[]/.test(folder) ? expandGlob(folder) : folder)),
        );
      }
      return result;
    },
  };
}
