import { setTimeout as sleep } from "node:timers/promises";
import { pyStr } from "../python-compat/builtins.js";
import { type Dict, isDict, toPlain, type Value } from "../python-compat/value.js";
import type { Packable } from "../wire/codec.js";

/** What the built-in functions use of a minion. */
export interface FunctionHost {
  readonly grains: Dict;
  readonly pillarData: Dict;
  readonly running: ReadonlyMap<Value, Dict>;
  readonly stopped: AbortSignal;
  pillar(): Promise<Dict>;
  refreshPillar(): Promise<void>;
  findFunction(name: string): MinionFunction | undefined;
}

/** One call of a function. The function may set `retcode` and `out`. */
export interface FunctionCall {
  minion: FunctionHost;
  args: Value[];
  kwargs: Dict;
  retcode: number;
  out?: string;
}

export type MinionFunction = (call: FunctionCall) => Packable | undefined | Promise<Packable | undefined>;

/** An argument given by position or by name. Without a `fallback` it is required. */
function argument({ args, kwargs }: FunctionCall, position: number, name: string, fallback?: Value): Value {
  const value = [args[position], kwargs.get(name), fallback].find((candidate) => candidate !== undefined);
  if (value === undefined) throw new Error(`the argument '${name}' is missing`);
  return value;
}

function numberArgument(call: FunctionCall, name: string, fallback?: number): number {
  const number = Number(toPlain(argument(call, 0, name, fallback)));
  if (!Number.isFinite(number)) throw new Error(`the argument '${name}' must be a number`);
  return number;
}

/** Follows a path such as `roles:0`. */
function lookUp(data: Dict, path: Value): Value | undefined {
  let found: Value | undefined = data;
  for (const step of pyStr(path).split(":")) {
    if (isDict(found)) found = found.get(step);
    else found = Array.isArray(found) && /^-?\d+$/.test(step) ? found.at(Number(step)) : undefined;
  }
  return found;
}

function get(data: Dict, call: FunctionCall): Value {
  const found = lookUp(data, argument(call, 0, "key"));
  return found === undefined ? argument(call, 1, "default", "") : found;
}

export const FUNCTIONS: Record<string, MinionFunction> = {
  "test.ping": () => true,
  "test.true": () => true,
  "test.false": () => false,
  "test.echo": (call) => argument(call, 0, "text"),
  "test.arg": ({ args, kwargs }) => ({ args, kwargs }),
  "test.sleep": (call) => sleep(numberArgument(call, "length") * 1000, true, { signal: call.minion.stopped }),
  "test.retcode": (call) => {
    call.retcode = numberArgument(call, "code", 42);
    return true;
  },
  "test.exception": (call) => Promise.reject(new Error(pyStr(argument(call, 0, "message", "Test Exception")))),
  "grains.items": ({ minion }) => minion.grains,
  "grains.ls": ({ minion }) => [...minion.grains.keys()].map(pyStr).sort(),
  "grains.get": (call) => get(call.minion.grains, call),
  "grains.item": ({ minion, args }) => new Map(args.map((key) => [key, lookUp(minion.grains, key) ?? ""])),
  "pillar.items": ({ minion }) => minion.pillar(),
  "pillar.get": (call) => get(call.minion.pillarData, call),
  "saltutil.refresh_pillar": ({ minion }) => minion.refreshPillar().then(() => true),
  "saltutil.find_job": (call) => {
    const job = call.minion.running.get(pyStr(argument(call, 0, "jid")));
    return job ? new Map([...job, ["pid", process.pid]]) : {};
  },
};
