import { type Dict, isDict, PyFloat, type Value } from "../wire/value.js";

/** How one option is read. `read` gives `undefined` for a value that is not `expected`. */
export interface Setting<T> {
  readonly fallback: T;
  readonly expected: string;
  /** A path that `root_dir` goes in front of. */
  readonly rooted?: boolean;
  /** A wrong value is not shown in the error. */
  readonly secret?: boolean;
  read(value: Value): T | undefined;
}

export interface Section {
  readonly [name: string]: Setting<unknown> | Section;
}

/** The typed values of a section. */
export type Settings<S> = { readonly [K in keyof S]: S[K] extends Setting<infer T> ? T : Settings<S[K]> };

export function flag(fallback: boolean): Setting<boolean> {
  return {
    fallback,
    expected: "True or False",
    read(value) {
      // Salt takes some options as on only for True itself, and others for anything but 0 or nothing.
      if (value === 0 || (value === null && !fallback)) return false;
      return typeof value === "boolean" ? value : undefined;
    },
  };
}

export function count(fallback: number, min = 0, max = Number.MAX_SAFE_INTEGER): Setting<number> {
  return {
    fallback,
    expected: `a whole number from ${min}${max === Number.MAX_SAFE_INTEGER ? " up" : ` to ${max}`}`,
    read: (value) => (typeof value === "number" && value >= min && value <= max ? value : undefined),
  };
}

export function seconds(fallback: number): Setting<number> {
  return {
    fallback,
    expected: "a number of seconds",
    read(value) {
      const number = value instanceof PyFloat ? value.value : value;
      return typeof number === "number" && number >= 0 && Number.isFinite(number) ? number : undefined;
    },
  };
}

export function port(fallback: number): Setting<number> {
  const { read } = count(fallback, 1, 65535);
  return {
    fallback,
    expected: "a port number from 1 to 65535",
    read: (value) => read(typeof value === "string" && /^\d+$/.test(value) ? Number(value) : value),
  };
}

export function text(fallback: string): Setting<string> {
  return { fallback, expected: "text", read: (value) => (typeof value === "string" ? value : undefined) };
}

export function rootedPath(fallback: string): Setting<string> {
  return { ...text(fallback), expected: "a path", rooted: true };
}

export function oneOf<const T extends string>(fallback: NoInfer<T>, choices: readonly T[]): Setting<T> {
  return { fallback, expected: `one of ${choices.join(", ")}`, read: (value) => choices.find((its) => its === value) };
}

export function texts(fallback: readonly string[] = []): Setting<readonly string[]> {
  return {
    fallback,
    expected: "a list of text",
    read(value) {
      // A key whose entries are all commented out holds null.
      if (value === null) return [];
      return Array.isArray(value) && value.every((item) => typeof item === "string") ? value : undefined;
    },
  };
}

export function mapping(fallback: Dict = new Map()): Setting<Dict> {
  return {
    fallback,
    expected: "a mapping",
    read: (value) => (value === null ? fallback : isDict(value) ? value : undefined),
  };
}

export function anything(fallback: Value): Setting<Value> {
  return { fallback, expected: "any value", read: (value) => value };
}

/** The same option, but `null` when it is not set. */
export function optional<T>(setting: Setting<T>): Setting<T | null> {
  return { ...setting, fallback: null, read: (value) => (value === null ? null : setting.read(value)) };
}
