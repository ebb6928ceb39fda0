// Options that Salt accepts in several shapes, or rewrites as it loads them.
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { type Dict, dict, isDict, type Value } from "../python-compat/value.js";
import { mapping, optional, type Setting, text, texts } from "./setting.js";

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

/** A name that YAML may take for a number, such as the environment `2024`. */
export const optionalName: Setting<string | null> = {
  fallback: null,
  expected: "text",
  read: (value) => (typeof value === "number" ? String(value) : optional(text("")).read(value)),
};

/** Python's numbers for log levels, which Salt takes too. */
const LEVELS = { garbage: 1, trace: 5, debug: 10, profile: 15, info: 20, warning: 30, error: 40, critical: 50 };

export function logLevel(fallback: string): Setting<string> {
  const nameOf = (value: Value) => Object.entries(LEVELS).find(([, number]) => number === value)?.[0];
  return orDefault({ ...text(fallback), read: (value) => nameOf(value) ?? text("").read(value) });
}

/** A list of names, or one text that holds them. */
export function names(fallback: readonly string[] = []): Setting<readonly string[]> {
  return {
    ...texts(fallback),
    read(value) {
      if (typeof value === "string") return value.split(/[, ]+/).filter(Boolean);
      return texts().read(Array.isArray(value) ? value.map((name) => optionalName.read(name) ?? null) : value);
    },
  };
}

export const backends: Setting<readonly string[]> = {
  ...texts(["roots"]),
  read: (value) =>
    names()
      .read(value ?? "roots")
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

/** Gives each environment's name as text, and its folders as a list of text. */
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
        // Salt serves nothing from a folder that is not in a list.
        const folders = typeof list === "string" ? undefined : texts().read(list);
        if (!folders) return undefined;
        result.set(pyStr(env), [...folders]);
      }
      return result;
    },
  };
}
