import type { Config } from "../config/config.js";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { pyStr } from "../python-compat/builtins.js";
import { MatchError } from "../python-compat/match-error.js";
import { regexMatches } from "../python-compat/regex.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import type { Targets } from "../targeting/targets.js";

/** What a user may publish: everything, or what a permission list allows. */
export type Rights = "all" | Value[];

/**
 * Whether a job is allowed on every one of these minions, or undefined if that cannot be told. With none, whether it is
 * allowed anywhere.
 */
export type Standing = (ids: readonly string[]) => boolean | undefined;

const FIND_JOB = "saltutil.find_job";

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
  /** Counts the patterns that could not be evaluated. A refusal during which it rose may be mistaken. */
  refusedPatterns = 0;
  readonly #warn: ThrottledLog;
  readonly #parts: { config: Config; targets: Targets; log: Logger; salt?: { major: number } };

  constructor(parts: { config: Config; targets: Targets; log: Logger; salt?: { major: number } }) {
    this.#parts = parts;
    this.#warn = throttled(parts.log);
  }

  /** Whether a user may publish the job. `saltutil.find_job` comes with any permission, since every client sends it. */
  allowUser(rights: Rights, job: RequestedJob): boolean {
    return rights === "all" || (rights.length > 0 && this.allow(rights, job, FIND_JOB));
  }

  /** Every function of the job must be allowed. Salt is content with any one of them. */
  allow(entries: readonly Value[], job: RequestedJob, alwaysAllowed?: string): boolean {
    const covered = new Map<Value, boolean>();
    const covers = (target: Value) => {
      if (!covered.has(target)) covered.set(target, this.#covers(target, job.minions));
      return covered.get(target);
    };
    return callsOf(job).every((call) => this.#targetsFor(entries, call, alwaysAllowed).some(covers));
  }

  /** As `allowUser`, for any part of `ids`. Each minion counts by itself, whichever entry covers it. */
  standing(rights: Rights, job: Pick<RequestedJob, "fun" | "arg">, ids: readonly string[]): Standing {
    if (rights === "all" || rights.length === 0) return () => rights === "all";
    const coverages = callsOf(job).map((call) =>
      this.#targetsFor(rights, call, FIND_JOB)
        .filter(isMinionTarget)
        .map((target) => (target === "*" ? () => true : this.#parts.targets.coverage(target, ids))),
    );
    const holds = (some: readonly string[], inDoubt: boolean) =>
      coverages.every((its) => its.length > 0 && some.every((id) => its.some((covers) => covers(id) ?? inDoubt)));
    return (some) => holds(some, false) || (holds(some, true) ? undefined : false);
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
      this.refusedPatterns++;
      this.#warn(code, { code, reason }, "a pattern in the permissions cannot be used");
      return fallback;
    }
  }

  /** The targets on which the entries allow a call. */
  #targetsFor(entries: readonly Value[], call: Call | undefined, alwaysAllowed: string | undefined): Value[] {
    if (!call) return [];
    if (call.fun === alwaysAllowed) return ["*"];
    const targets: Value[] = [];
    for (const entry of entries) {
      const [target, functions] = typeof entry === "string" ? ["*", entry] : (onlyEntry(entry) ?? []);
      if (target === undefined || !asList(functions).some((each) => this.#callMatches(each, call))) continue;
      if (target === "*") return [target];
      targets.push(target);
    }
    return targets;
  }

  #covers(target: Value, minions: RequestedJob["minions"]): boolean {
    if (target === "*") return true;
    if (minions === "any" || !isMinionTarget(target)) return false;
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

/** The others, such as `@runner`, are about the master. */
function isMinionTarget(target: Value): target is string {
  return typeof target === "string" && !target.startsWith("@");
}

/** Undefined stands for a call that nothing allows. */
function callsOf({ fun, arg }: Pick<RequestedJob, "fun" | "arg">): (Call | undefined)[] {
  if (!Array.isArray(fun) || fun.length === 0) return [toCall(fun, arg)];
  return fun.map((each, index) => toCall(each, Array.isArray(arg) ? arg[index] : undefined));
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
