import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { type Dict, isDict, PyFloat, type Value } from "../python-compat/value.js";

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

export const MIB = 1024 * 1024;

export interface Section {
  readonly [name: string]: Setting<unknown> | Section;
}

/** The typed values of a section. */
export type Settings<S> = { readonly [K in keyof S]: S[K] extends Setting<infer T> ? T : Settings<S[K]> };

const ON = /^(?:true|yes|on|y|1)$/i;
const OFF = /^(?:false|no|off|n|0|none|null)$/i;

/**
 * Python takes any text for on, `"False"` too. Such a value is accepted only where Salt does what the word says, since
 * otherwise nobody can tell which of the two the site relies on.
 */
export function flag(fallback: boolean): Setting<boolean> {
  const read = (value: Value) => (!pyTruthy(value) ? false : ON.test(pyStr(value)) ? true : undefined);
  return { fallback, expected: "True or False", read };
}

/** An option that Salt takes as on only for True itself. */
export function strictFlag(fallback: boolean): Setting<boolean> {
  const isOff = (value: Value) => !pyTruthy(value) || OFF.test(pyStr(value));
  return { ...flag(fallback), read: (value) => (value === true ? true : isOff(value) ? false : undefined) };
}

/** Templates and `sdb://` put numbers in quotes. To Python, False is 0. */
function numberIn(value: Value, whenEmpty: number): number {
  if (value === null || value === "") return whenEmpty;
  if (value instanceof PyFloat) return value.value;
  const isNumeral = typeof value === "string" && /^ *[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)? *$/i.test(value);
  return isNumeral || typeof value === "number" || value === false ? Number(value) : Number.NaN;
}

export function numeric(fallback: number, expected: string, fits: (number: number) => boolean): Setting<number> {
  return { fallback, expected, read: (value) => [numberIn(value, fallback)].filter(Number.isFinite).find(fits) };
}

export function count(fallback: number, min = 0, max = Number.MAX_SAFE_INTEGER): Setting<number> {
  const expected = `a whole number from ${min}${max === Number.MAX_SAFE_INTEGER ? " up" : ` to ${max}`}`;
  return numeric(fallback, expected, (number) => Number.isInteger(number) && number >= min && number <= max);
}

export const amount = (fallback: number, unit: string) => numeric(fallback, `a number of ${unit}`, (its) => its >= 0);
export const seconds = (fallback: number) => amount(fallback, "seconds");
export const positiveSeconds = (fallback: number) => numeric(fallback, "a number of seconds above 0", (its) => its > 0);

/** The same option, where Salt takes a number below 0 for 0. */
export function offBelowZero(setting: Setting<number>): Setting<number> {
  return { ...setting, read: (value) => (numberIn(value, 0) < 0 ? 0 : setting.read(value)) };
}

/** Salt cannot start on an empty port, and a guess would open one that the site did not name. */
export function port(fallback: number): Setting<number> {
  return { fallback, expected: "a port number from 1 to 65535", read: count(Number.NaN, 1, 65535).read };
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
      if (!pyTruthy(value)) return [];
      if (typeof value === "string") return [value];
      return Array.isArray(value) && value.every((item) => typeof item === "string") ? value : undefined;
    },
  };
}

export function mapping(fallback: Dict = new Map()): Setting<Dict> {
  const read = (value: Value) => (isDict(value) ? value : pyTruthy(value) ? undefined : fallback);
  return { fallback, expected: "a mapping", read };
}

export function anything(fallback: Value): Setting<Value> {
  return { fallback, expected: "any value", read: (value) => value };
}

/** The same option, but `null` when it is not set. */
export function optional<T>(setting: Setting<T>): Setting<T | null> {
  return { ...setting, fallback: null, read: (value) => (value === null ? null : setting.read(value)) };
}
