import type { Config } from "../config/config.js";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { pyStr } from "../python-compat/builtins.js";
import { MatchError } from "../python-compat/match-error.js";
import { regexMatches } from "../python-compat/regex.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import type { Targets } from "../targeting/targets.js";

/** What a user may publish: everything, or what a permission list allows. */
export type Rights = "all" | Value[];

interface RequestedJob {
  /** One function and its arguments, or a list of functions and a list of argument lists. */
  fun: Value;
  arg: Value;
  /** Whom the job reaches. "any" asks whether it is allowed whatever its target. */
  minions: readonly string[] | "any";
}

interface Call {
  fun: string;
  args: Value[];
  kwargs: Dict | undefined;
}

/**
 * Reads Salt's permission lists, as found in `publisher_acl`, `external_auth` and `peer`. An entry is a function
 * pattern, or `{target: [function pattern or {function pattern: {args, kwargs}}]}`.
 */
export class Permissions {
  readonly #warn: ThrottledLog;
  readonly #parts: { config: Config; targets: Targets; log: Logger; salt?: { major: number } };

  constructor(parts: { config: Config; targets: Targets; log: Logger; salt?: { major: number } }) {
    this.#parts = parts;
    this.#warn = throttled(parts.log);
  }

  /** Whether a user may publish the job. `saltutil.find_job` comes with any permission, since every client sends it. */
  allowUser(rights: Rights, job: RequestedJob): boolean {
    return rights === "all" || (rights.length > 0 && this.allow(rights, job, "saltutil.find_job"));
  }

  /** Every function of the job must be allowed. Salt is content with any one of them. */
  allow(entries: readonly Value[], { fun, arg, minions }: RequestedJob, alwaysAllowed?: string): boolean {
    const calls = Array.isArray(fun)
      ? fun.map((each, index) => toCall(each, Array.isArray(arg) ? arg[index] : undefined))
      : [toCall(fun, arg)];
    const covered = new Map<Value, boolean>();
    const covers = (target: Value) => {
      if (!covered.has(target)) covered.set(target, this.#covers(target, minions));
      return covered.get(target);
    };
    const allowedBy = (entry: Value, call: Call) => {
      if (typeof entry === "string") return this.matches(entry, call.fun);
      const [target, functions] = onlyEntry(entry) ?? [];
      return target !== undefined && asList(functions).some((each) => this.#callMatches(each, call)) && covers(target);
    };
    const allowed = (call: Call | undefined) =>
      call !== undefined && (call.fun === alwaysAllowed || entries.some((entry) => allowedBy(entry, call)));
    return calls.length > 0 && calls.every(allowed);
  }

  /** The lists that an option such as `peer` or `mine_get` gives to a minion, joined. */
  grantedToMinion(option: Dict, id: string): Value[] {
    // Before 3008 a pattern had to match only the start of the id, so that "web" also meant "web-test".
    const anchoring = (this.#parts.salt?.major ?? 3008) < 3008 ? "start" : "whole";
    return [...option].flatMap(([ids, list]) => (Array.isArray(list) && this.matches(ids, id, anchoring) ? list : []));
  }

  /** A pattern that cannot be evaluated allows nothing. */
  matches(pattern: Value, text: string, anchoring: "start" | "whole" = "start"): boolean {
    const { regex_ms } = this.#parts.config.brine.limits;
    return (
      typeof pattern === "string" && this.unlessRefused(false, () => regexMatches(pattern, text, anchoring, regex_ms))
    );
  }

  unlessRefused(fallback: boolean, match: () => boolean): boolean {
    try {
      return match();
    } catch (error) {
      if (!(error instanceof MatchError)) throw error;
      const { code, message: reason } = error;
      this.#warn(code, { code, reason }, "a pattern in the permissions cannot be used");
      return fallback;
    }
  }

  #covers(target: Value, minions: RequestedJob["minions"]): boolean {
    if (target === "*") return true;
    if (minions === "any" || typeof target !== "string" || target.startsWith("@")) return false;
    // Above syndics, a job that selects no known minion is still published, to minions unknown here (CVE-2022-22941).
    if (minions.length === 0) return !this.#parts.config.salt.order_masters;
    return this.#parts.targets.covers(target, "compound", minions);
  }

  #callMatches(condition: Value, call: Call): boolean {
    if (typeof condition === "string") return this.matches(condition, call.fun);
    const [pattern, alternatives] = onlyEntry(condition) ?? [];
    if (pattern === undefined || !this.matches(pattern, call.fun)) return false;
    return asList(alternatives).some((each) => isDict(each) && this.#argumentsMatch(each, call));
  }

  /** Each listed argument must be there. A null pattern takes any value, and further arguments are free. */
  #argumentsMatch(condition: Dict, { args, kwargs }: Call): boolean {
    const positional = condition.has("args") ? condition.get("args") : [];
    const named = condition.has("kwargs") ? condition.get("kwargs") : new Map<Value, Value>();
    const fits = (pattern: Value, given: Value | undefined) =>
      given !== undefined && (pattern === null || this.matches(pattern, pyStr(given)));
    return (
      Array.isArray(positional) &&
      isDict(named) &&
      positional.every((pattern, index) => fits(pattern, args[index])) &&
      [...named].every(([name, pattern]) => fits(pattern, kwargs?.get(name)))
    );
  }
}

function toCall(fun: Value, arg: Value | undefined): Call | undefined {
  if (typeof fun !== "string") return undefined;
  const args = Array.isArray(arg) ? arg : [];
  const last = args.at(-1);
  if (isDict(last) && last.has("__kwarg__")) return { fun, args: args.slice(0, -1), kwargs: last };
  return { fun, args, kwargs: undefined };
}

function onlyEntry(value: Value): [Value, Value] | undefined {
  return isDict(value) && value.size === 1 ? [...value][0] : undefined;
}

export function asList(value: Value | undefined): Value[] {
  if (value === undefined || value === null) return [];
  return Array.isArray(value) ? value : [value];
}
