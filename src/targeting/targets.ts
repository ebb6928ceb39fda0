import type { Config } from "../config/config.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import type { Value } from "../wire/value.js";
import { hasWildcard } from "./glob.js";
import { Refusal } from "./refusal.js";
import { listedIds, Selection } from "./selection.js";
import { withTimeLimit } from "./time-limit.js";

/** Without a regular expression, time grows only with the fleet and the target, so the limit is wider. */
const PLAIN_LIMIT_FACTOR = 4;
/** A larger fleet gets the limit once for each so many ids, or honest targets would fail as it grows. */
const IDS_PER_LIMIT = 2500;
/** A minion whose target ran into the limit waits this many times as long before it may search again. */
const PAUSE_FACTOR = 20;
/** For these a minion reports its resources inside its own return, so no separate returns are expected. */
const MERGING_FUNCTIONS = new Set<Value>([
  "state.apply",
  "state.highstate",
  "state.sls",
  "state.sls_id",
  "state.single",
]);

export interface ResolveOptions {
  delimiter?: string;
  /** Whether a minion counts as selected when the master has no data to tell. True by default. */
  greedy?: boolean;
  /** The function of the job, which decides whether resources answer for themselves. */
  fun?: Value;
  /** The minion that wrote the target, if one did. */
  writtenBy?: string;
  /** Refuses a glob or a regular expression for a pillar value, with which a minion could spell out a secret. */
  literalPillar?: boolean;
  /** Tests only these ids. */
  among?: readonly string[];
}

export interface Resolved {
  /** The ids that are expected to answer: accepted minions, and resources. */
  minions: string[];
  /** Listed ids that the master does not know. */
  missing: string[];
  /** Why nothing is selected, if the target is at fault. */
  refusal?: Refusal;
}

/** The master's view of which minions a target means, for publishing, the mine and permissions alike. */
export class Targets {
  private readonly pausedUntilMs = new Map<string, number>();

  constructor(private readonly parts: { config: Config; accepted: () => ReadonlySet<string>; data: MinionDataCache }) {}

  resolve(target: Value, targetType: string, options: ResolveOptions = {}): Resolved {
    try {
      return this.select(target, targetType, options);
    } catch (error) {
      // Data can be nested deeper than the stack lets a match follow.
      const refusal = error instanceof RangeError ? new Refusal("TARGET_INVALID", "the target nests too deep") : error;
      if (refusal instanceof Refusal) return { minions: [], missing: [], refusal };
      throw error;
    }
  }

  /** Whether a target that grants a right selects every one of `ids`. A guess, or a refused target, grants nothing. */
  covers(target: Value, targetType: string, ids: readonly string[]): boolean {
    const { minions, refusal } = this.resolve(target, targetType, { greedy: false, among: ids });
    return !refusal && minions.length === ids.length;
  }

  private select(pattern: Value, type: string, options: ResolveOptions): Resolved {
    const { config, data } = this.parts;
    const { delimiter = ":", greedy = true, fun = null, among, literalPillar = false } = options;
    const accepted = this.parts.accepted();
    const { nodegroups, minion_data_cache: dataCacheIsOn } = config.salt;
    const fleet = { accepted, among, data, dataCacheIsOn, nodegroups, greedy, literalPillar };
    const selection = new Selection(fleet, { type, pattern, delimiter });
    const { missing } = selection;
    if (type === "list") return { minions: selection.filter(among ?? [...new Set(listedIds(pattern))]), missing };
    const glob = type === "glob" && typeof pattern === "string" ? pattern : undefined;
    if (glob !== undefined && !hasWildcard(glob)) return { minions: selection.filter(among ?? [glob]), missing };

    const resources = among ? [] : data.resources.ids(accepted);
    const others = new Set([...resources, ...selection.namedResources].filter((id) => !accepted.has(id)));
    const candidates = among ?? [...accepted, ...others];
    const minions =
      glob === "*" ? selection.filter(candidates) : this.limited(selection, candidates, options.writtenBy);
    if (glob === undefined || resources.length === 0 || MERGING_FUNCTIONS.has(fun)) return { minions, missing };
    const managers = new Set<string | undefined>(minions);
    return {
      minions: minions.concat(resources.filter((id) => managers.has(data.resources.manager(id, accepted)))),
      missing,
    };
  }

  private limited(selection: Selection, ids: readonly string[], writtenBy: string | undefined): string[] {
    const factor = Math.max(1, Math.ceil(ids.length / IDS_PER_LIMIT)) * (selection.usesRegex ? 1 : PLAIN_LIMIT_FACTOR);
    const limitMs = this.parts.config.brine.limits.regex_ms * factor;
    if (writtenBy !== undefined && performance.now() < (this.pausedUntilMs.get(writtenBy) ?? 0)) {
      throw new Refusal("TARGET_TOO_SLOW", "an earlier target of this minion took too long, so it has to wait");
    }
    try {
      return withTimeLimit(limitMs, () => selection.filter(ids));
    } catch (error) {
      if (writtenBy !== undefined && error instanceof Refusal && error.code === "TARGET_TOO_SLOW") {
        this.pausedUntilMs.set(writtenBy, performance.now() + limitMs * PAUSE_FACTOR);
      }
      throw error;
    }
  }
}
