// Finds the state runs in a return, and what kind each is.
import { pyTruthy } from "../python-compat/builtins.js";
import { isDict, type Value } from "../python-compat/value.js";
import type { Fields } from "../wire/fields.js";
import { sortArguments } from "../yaml/arguments.js";

const WITH_OPTIONAL_SLS = ["state.apply", "state.test"];
const RUN_STATES = new Set<Value | undefined>([
  ...WITH_OPTIONAL_SLS,
  ...["state.highstate", "state.sls", "state.sls_id", "state.top", "state.single", "state.high"],
]);
const MAX_CALLS = 8;
/** Under these, a run may see a pillar that the master has not cached. */
const CHOOSE_PILLAR = ["pillar", "pillarenv", "saltenv", "localconfig"];

export interface StateCall {
  fun: string;
  /** The msgpack of what the function returned. */
  result: Buffer;
  highstate: boolean;
  /** Undefined if the arguments leave it to the minion's config. */
  test: boolean | undefined;
  argumentValues: Value[];
  choosesPillar: boolean;
}

export const runsStates = (fun: Value | undefined): boolean =>
  Array.isArray(fun) ? fun.some((name) => RUN_STATES.has(name)) : RUN_STATES.has(fun);

/** A job of several functions returns maps keyed by function, or lists under `multifunc_ordered`. */
export function stateCalls(load: Fields): StateCall[] {
  const fun = load.value("fun");
  const args = load.value("fun_args") ?? load.value("arg");
  const isScheduled = load.has("schedule");
  if (!Array.isArray(fun)) return describe(fun, args, load.raw("return")?.bytes, isScheduled);
  const [list, map] = [load.items("return"), load.fields("return")];
  const indexes = fun.flatMap((name, index) => (RUN_STATES.has(name) ? [index] : [])).slice(0, MAX_CALLS);
  return indexes.flatMap((index) => {
    const name = String(fun[index]);
    return describe(
      name,
      Array.isArray(args) ? args[index] : [],
      (list?.[index] ?? map?.raw(name))?.bytes,
      isScheduled,
    );
  });
}

function describe(
  name: Value | undefined,
  args: Value | undefined,
  result: Buffer | undefined,
  isScheduled: boolean,
): StateCall[] {
  const fun = String(name);
  // `salt-call` reports the words as they were typed, and a schedule its named arguments as an unmarked dict.
  const marked = (arg: Value) => (isScheduled && isDict(arg) ? new Map(arg).set("__kwarg__", true) : arg);
  const { positional, named } = sortArguments(Array.isArray(args) ? args.map(marked) : []);
  if (!result || pyTruthy(named.get("mock"))) return [];

  const namesSls = pyTruthy(positional[0] ?? named.get("mods"));
  const highstate = fun === "state.highstate" || (WITH_OPTIONAL_SLS.includes(fun) && !namesSls);
  const isInCapitals = [...named].some(([key, value]) => String(key).toLowerCase() === "test" && value === true);
  const given = named.get("test") ?? (fun === "state.highstate" ? positional[0] : undefined) ?? undefined;
  // Salt takes every value but False for True.
  const test = fun === "state.test" || (given === undefined ? isInCapitals || undefined : given !== false);
  const choosesPillar = CHOOSE_PILLAR.some((option) => named.has(option));
  return [{ fun, result, highstate, test, argumentValues: [...positional, ...named.values()], choosesPillar }];
}
