import type { Permissions } from "../acl/permissions.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import { decodeBounded } from "../minion-data/document.js";
import type { Runtime } from "../observability/runtime.js";
import { MatchError } from "../python-compat/match-error.js";
import type { Value } from "../python-compat/value.js";
import type { Targets } from "../targeting/targets.js";
import { type Packable, Raw } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";

const MAX_FUNCTIONS_PER_REQUEST = 1000;
const ACL_MARK = "__saltmine_acl__";
/** With globs allowed, a minion could spell out another's pillar from who matches. */
const EXACT_PILLAR_TYPES = new Map([
  ["pillar", "pillar_exact"],
  ["compound", "compound_pillar_exact"],
]);

export interface MineParts extends Pick<Runtime, "config" | "refusals"> {
  data: MinionDataCache;
  targets: Targets;
  permissions: Permissions;
}

/** Reads the data that minions share with each other. Values pass through as the msgpack that their minion sent. */
export class Mine {
  readonly #parts: MineParts;

  constructor(parts: MineParts) {
    this.#parts = parts;
  }

  /** `{minion: value}` for one function, and `{function: {minion: value}}` for a list or several with commas. */
  get(caller: string, target: Value, targetType: string, fun: Value): Packable {
    const { data, targets } = this.#parts;
    const asked = new Set(typeof fun === "string" ? fun.split(",") : Array.isArray(fun) ? fun : []);
    const functions = asked.size <= MAX_FUNCTIONS_PER_REQUEST ? this.#allowedFunctions(caller, [...asked]) : [];
    if (functions.length === 0) return {};
    const type = EXACT_PILLAR_TYPES.get(targetType.toLowerCase()) ?? targetType;
    const { minions, refusal } = targets.resolve(target, type, { greedy: false, writtenBy: caller });
    if (refusal) this.#report(caller, refusal);

    const mineOf = data.search("mine", minions);
    const open = this.#opener(caller);
    const wanted = new Set(functions);
    const found = new Map(functions.map((name) => [name, new Map<string, Raw>()]));
    for (const minion of minions) {
      for (const [name, entry] of mineOf(minion)?.fields(wanted) ?? []) {
        const value = open(minion, entry);
        if (value) found.get(name)?.set(minion, value);
      }
    }
    for (const [name, values] of found) if (values.size === 0) found.delete(name);
    return Array.isArray(fun) || asked.size > 1 ? found : ([...found.values()][0] ?? {});
  }

  #report(id: string, error: MatchError): void {
    // An empty answer would tell the caller that nobody matches.
    if (error.code === "MINION_DATA_UNREADABLE") throw error;
    this.#parts.refusals.target(error, "a mine target", { id });
  }

  /** Once `mine_get` is set, even to nothing, it lists all that may be read. */
  #allowedFunctions(caller: string, asked: Value[]): string[] {
    const { config, permissions } = this.#parts;
    const names = asked.filter((name) => typeof name === "string");
    if (!config.raw.has("mine_get")) return names;
    const patterns = permissions.grantedToMinion(config.salt.mine_get, caller);
    return names.filter((name) => patterns.some((pattern) => permissions.matches(pattern, name)));
  }

  /** Unwraps an entry that its minion restricted with `allow_tgt`, or withholds it from the caller. */
  #opener(caller: string): (owner: string, entry: Buffer) => Raw | undefined {
    const verdicts = new Map<string, boolean>();
    // Each rule has a time limit, but a minion can set a thousand.
    const spentMs = new Map<string, number>();
    const limitMs = this.#parts.config.brine.limits.regex_ms;
    return (owner, entry) => {
      const wrapper = entry.includes(ACL_MARK) ? Fields.parse(entry) : undefined;
      if (!wrapper?.has(ACL_MARK)) return new Raw(entry);
      const target = wrapper.raw("allow_tgt")?.bytes;
      if (!target) return wrapper.raw("__data__");
      const type = wrapper.has("allow_tgt_type") ? (wrapper.text("allow_tgt_type") ?? "") : "glob";
      const rule = `${type.length}:${type}${target.toString("latin1")}`;
      if (!verdicts.has(rule)) {
        const spent = spentMs.get(owner) ?? 0;
        if (spent > limitMs) {
          this.#report(owner, new MatchError("TARGET_TOO_SLOW", `its allow_tgt rules took longer than ${limitMs} ms`));
          return undefined;
        }
        const before = process.cpuUsage().user;
        const options = { greedy: false, among: [caller], writtenBy: owner };
        const { minions, refusal } = this.#parts.targets.resolve(decodeBounded(target) ?? null, type, options);
        spentMs.set(owner, spent + (process.cpuUsage().user - before) / 1000);
        if (refusal) this.#report(owner, refusal);
        // A minion that has to wait must not decide for others with the same rule.
        if (refusal?.code !== "TARGET_TOO_SLOW") verdicts.set(rule, minions.length > 0);
      }
      return verdicts.get(rule) ? wrapper.raw("__data__") : undefined;
    };
  }
}
