import type { Config } from "../config/config.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import { decodeBounded } from "../minion-data/document.js";
import { CacheUnreadable } from "../minion-data/folder.js";
import { hasWildcard } from "../python-compat/glob.js";
import { MatchError, withoutQuoted } from "../python-compat/match-error.js";
import { withTimeLimit } from "../python-compat/time-limit.js";
import type { Value } from "../python-compat/value.js";
import type { Term } from "./compound.js";
import { allBut, onlyAmong, type PublishedTarget, soleResourceTerm } from "./confine.js";
import { isByPillar } from "./logged.js";
import { requireWholeValues, withPlainValue } from "./pillar-guesses.js";
import { listedIds, Selection } from "./selection.js";

/** Without a regular expression, time grows only with the fleet and the target, so the limit is wider. */
const PLAIN_LIMIT_FACTOR = 4;
/** A larger fleet gets the limit once for each so many ids, or honest targets would fail as it grows. */
const IDS_PER_LIMIT = 2500;
/** A minion whose target ran into the limit waits this many times as long before it may search again. */
const PAUSE_FACTOR = 20;
/** Terms that every release of Salt reads alike, from the id alone. */
const ID_TERMS = new Set(["glob", "list", "pcre"]);
/** Terms whose outcome the master knows for certain. */
const CERTAIN_TERMS = new Set([...ID_TERMS, "resource", "managing_minion"]);
/** A minion runs these for its resources inside a job of its own. */
export const INLINE_FUNCTIONS = new Set<Value>([
  "state.apply",
  "state.highstate",
  "state.sls",
  "state.sls_id",
  "state.single",
]);

interface ResolveOptions {
  delimiter?: string;
  /** Whether a minion counts as selected when the master has no data to tell. True by default. If false, resources are left out unless `among` names them. */
  greedy?: boolean;
  /** The function of the job, which decides the `hosts`. */
  fun?: Value;
  /** The minion that wrote the target, if one did. It may name only whole pillar values. */
  writtenBy?: string;
  /** Tests only these ids. */
  among?: readonly string[];
}

interface Resolved {
  /** The ids that are expected to answer: accepted minions, and resources. */
  minions: string[];
  /** Listed ids that the master does not know. */
  missing: string[];
  /** Minions that are not selected, but would run the job on themselves too because their resources are. */
  hosts: string[];
  /** Why nothing is selected, if the target is at fault. */
  refusal?: MatchError;
}

/** The master's view of which minions a target means, for publishing, the mine and permissions alike. */
export class Targets {
  readonly #pausedUntilMs = new Map<string, number>();
  readonly #parts: { config: Config; accepted: () => ReadonlySet<string>; data: MinionDataCache };

  constructor(parts: { config: Config; accepted: () => ReadonlySet<string>; data: MinionDataCache }) {
    this.#parts = parts;
  }

  resolve(target: Value, targetType: string, options: ResolveOptions = {}): Resolved {
    try {
      const { delimiter = ":", greedy = true, among, fun = null } = options;
      const { selection, ids } = this.#select({ type: targetType, pattern: target, delimiter }, options);
      const accepted = this.#parts.accepted();
      const minions = greedy || among ? ids : ids.filter((id) => accepted.has(id));
      const hosts = this.#hosts({ tgt: target, tgtType: targetType }, fun, minions);
      return { minions, missing: selection.missing, hosts };
    } catch (error) {
      let refusal = error;
      if (error instanceof CacheUnreadable) refusal = new MatchError("MINION_DATA_UNREADABLE", error.message);
      // Data can be nested deeper than the stack lets a match follow.
      if (error instanceof RangeError) refusal = new MatchError("TARGET_INVALID", "the target nests too deep");
      if (!(refusal instanceof MatchError)) throw error;
      // Refusals are logged.
      const shown = isByPillar(target, targetType) ? withoutQuoted(refusal) : refusal;
      return { minions: [], missing: [], hosts: [], refusal: shown };
    }
  }

  /** Whether a target that grants a right selects every one of `ids`. A guess, or a refused target, grants nothing. */
  covers(target: Value, targetType: string, ids: readonly string[]): boolean {
    const { minions, refusal } = this.resolve(target, targetType, { greedy: false, among: ids });
    return !refusal && minions.length === ids.length;
  }

  /** For a compound target that grants a right: whether it selects each of `ids`, or undefined if that cannot be told. */
  coverage(target: string, ids: readonly string[]): (id: string) => boolean | undefined {
    try {
      const found = this.#select({ type: "compound", pattern: target, delimiter: ":" }, { greedy: false, among: ids });
      const selected = new Set(found.ids);
      const unknown = new Set(ids.filter((id) => found.selection.lacksData(id)));
      return (id) => selected.has(id) || (unknown.has(id) ? undefined : false);
    } catch (error) {
      if (!(error instanceof MatchError || error instanceof CacheUnreadable || error instanceof RangeError))
        throw error;
      return () => undefined;
    }
  }

  /**
   * A target that no minion known here takes to mean itself, or a resource of its own, unless that is one of `minions`.
   * It stays as it is wherever that is certain already. Its nodegroups must be written out.
   */
  confine(target: PublishedTarget, fun: Value, minions: readonly string[]): PublishedTarget {
    const { config, data } = this.#parts;
    const { tgt, tgtType, delimiter = ":" } = target;
    // No minion has a matcher of this name.
    if (tgtType === "compound_pillar_exact") return target;
    const accepted = this.#parts.accepted();
    const term = { type: tgtType, pattern: tgt, delimiter };
    const types = this.#selection(term, { among: [] }).terms.map(({ type }) => type);
    const checked = new Set(minions);
    if (data.resources.managers().some((id) => accepted.has(id) && !followsOwners(data, id))) {
      if (INLINE_FUNCTIONS.has(fun) && sparesHost(target, accepted)) return target;
    } else if (types.every((type) => ID_TERMS.has(type))) {
      const onWindows = types.includes("glob") ? this.#select(term, {}, true).ids : [];
      if (onWindows.every((id) => checked.has(id) || !accepted.has(id))) return target;
    }
    if (config.salt.order_masters) {
      // The masters below check the minions that only they know.
      const others = [...accepted, ...data.resources.claimedIds()].filter((id) => !checked.has(id));
      // In a compound target, a glob does not bring in its minions' resources.
      return allBut(target, others, tgtType === "glob" ? minions.filter((id) => !accepted.has(id)) : []);
    }
    return types.every((type) => CERTAIN_TERMS.has(type))
      ? { tgt: [...minions], tgtType: "list" }
      : onlyAmong(target, minions);
  }

  #hosts(target: PublishedTarget, fun: Value, minions: readonly string[]): string[] {
    const accepted = this.#parts.accepted();
    if (!INLINE_FUNCTIONS.has(fun) || sparesHost(target, accepted)) return [];
    const { data } = this.#parts;
    const hosts = new Set(minions.flatMap((id) => data.resources.claimants(id)));
    for (const id of minions) hosts.delete(id);
    return [...hosts].filter((id) => accepted.has(id) && !followsOwners(data, id));
  }

  #selection(term: Term, { greedy = true, among, writtenBy }: ResolveOptions, ignoreCase = false): Selection {
    const { config, data } = this.#parts;
    const { nodegroups, minion_data_cache: dataCacheIsOn } = config.salt;
    const fleet = { accepted: this.#parts.accepted(), among, data, dataCacheIsOn, nodegroups, greedy, ignoreCase };
    if (writtenBy === undefined) return new Selection(fleet, term);
    const selection = new Selection(fleet, withPlainValue(term));
    requireWholeValues(selection.terms);
    return selection;
  }

  #select(term: Term, options: ResolveOptions, ignoreCase = false): { selection: Selection; ids: string[] } {
    const { data } = this.#parts;
    const { type, pattern } = term;
    const { among, writtenBy } = options;
    const accepted = this.#parts.accepted();
    const glob = type === "glob" && typeof pattern === "string" ? pattern : undefined;
    const named = type === "list" ? listedIds(pattern) : glob === undefined ? undefined : [glob];
    if (options.greedy !== false && !named?.every((id) => accepted.has(id))) data.resources.requireLoaded();
    const selection = this.#selection(term, options, ignoreCase);
    if (type === "list") return { selection, ids: selection.filter(among ?? [...new Set(named)]) };
    if (glob !== undefined && !hasWildcard(glob) && !ignoreCase)
      return { selection, ids: selection.filter(among ?? [glob]) };

    const resources = among ? [] : data.resources.ids(accepted);
    const others = new Set([...resources, ...selection.namedResources].filter((id) => !accepted.has(id)));
    const candidates = among ?? [...accepted, ...others];
    const ids = glob === "*" ? selection.filter(candidates) : this.#limited(selection, candidates, writtenBy);
    if (glob === undefined || resources.length === 0) return { selection, ids };
    const matched = new Set<string | undefined>(ids);
    const managed = resources.filter((id) => !matched.has(id) && matched.has(data.resources.manager(id, accepted)));
    return { selection, ids: ids.concat(managed) };
  }

  #limited(selection: Selection, ids: readonly string[], writtenBy: string | undefined): string[] {
    const factor = Math.max(1, Math.ceil(ids.length / IDS_PER_LIMIT)) * (selection.usesRegex ? 1 : PLAIN_LIMIT_FACTOR);
    const limitMs = this.#parts.config.brine.limits.regex_ms * factor;
    if (writtenBy !== undefined && performance.now() < (this.#pausedUntilMs.get(writtenBy) ?? 0)) {
      throw new MatchError("TARGET_TOO_SLOW", "an earlier target of this minion took too long, so it has to wait");
    }
    try {
      return withTimeLimit(limitMs, () => selection.filter(ids));
    } catch (error) {
      if (writtenBy !== undefined && error instanceof MatchError && error.code === "TARGET_TOO_SLOW") {
        this.#pausedUntilMs.set(writtenBy, performance.now() + limitMs * PAUSE_FACTOR);
      }
      throw error;
    }
  }
}

/**
 * Whether a minion is known to run 3008.7 or later. Before it, a minion ignores `resource_owners`, and runs a job on all
 * its resources for most targets, even those that do not match it.
 */
function followsOwners(data: MinionDataCache, id: string): boolean {
  try {
    const version = decodeBounded(data.search("grains", [id])(id)?.field("saltversioninfo"));
    const [major = 0, minor = 0] = Array.isArray(version) ? version.filter((part) => typeof part === "number") : [];
    return major > 3008 || (major === 3008 && minor >= 7);
  } catch (error) {
    if (error instanceof CacheUnreadable) return false;
    throw error;
  }
}

/** Before 3008.7, only these targets keep a minion from running a state on itself as well as on its resources. */
function sparesHost(target: PublishedTarget, accepted: ReadonlySet<string>): boolean {
  const { tgt, tgtType } = target;
  if (tgtType === "glob") return typeof tgt === "string" && !hasWildcard(tgt) && !accepted.has(tgt);
  return soleResourceTerm(target) !== undefined;
}
