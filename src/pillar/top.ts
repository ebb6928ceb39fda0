import { pyRepr, pyTruthy } from "../python-compat/builtins.js";
import type { Dict, Value } from "../python-compat/value.js";
import { minionMatches } from "../targeting/match.js";
import { errorMessage } from "../util/errors.js";
import type { PillarSettings } from "./settings.js";
import type { PillarTree, SlsFile } from "./tree.js";
import { decline } from "./types.js";

const MATCHERS = new Set(
  "compound glob pcre list grain grain_pcre pillar pillar_pcre pillar_exact ipcidr nodegroup".split(" "),
);
const PLAIN_ID = /^(?!(?:and|or|not)$)[\w.-]+$/;

interface Target {
  expression: Value;
  matcher: string;
  order: number;
  names: string[];
  /** The top file, for messages. */
  label: string;
}

/** An environment's targets. Sites name hosts one by one, so plain ids are looked up rather than each tried. */
interface Environment {
  byId: Map<string, Ranked>;
  others: Ranked[];
}

type Ranked = Target & { rank: number };

/** The top files of some environments, merged. */
export interface Top {
  environments: Map<string, Environment>;
  /** By environment: the names that a target with `ignore_missing` lists. */
  optional: Map<string, Set<string>>;
  /** Set if an environment or target has nothing under it. Salt then drops all top files. */
  emptyEntry?: string;
  targetCount: number;
}

export function readTop(tree: PillarTree, envs: string[], topFile: string): Top {
  const top: Top = { environments: new Map(), optional: new Map(), targetCount: 0 };
  const merged = new Map<string, Map<Value, Target>>();
  for (const { label, content } of envs.flatMap((env) => topFiles(tree, env, topFile))) {
    for (const [env, targets] of content) {
      if (env === "include") continue;
      if (targets === null) return { ...top, emptyEntry: `${label}: ${pyRepr(env)} has no targets` };
      if (typeof env !== "string" || !(targets instanceof Map))
        decline(`${label}: ${pyRepr(env)} does not hold targets`);
      for (const [expression, items] of targets) {
        if (items === null) return { ...top, emptyEntry: `${label}: the target ${pyRepr(expression)} lists nothing` };
        if (!Array.isArray(items)) decline(`${label}: the target ${pyRepr(expression)} does not hold a list`);
        const target = readTarget(expression, items, label);
        // A later file replaces a target of the same spelling, in its place.
        merged.set(env, (merged.get(env) ?? new Map()).set(expression, target));
        if (items.some((item) => item instanceof Map && pyTruthy(item.get("ignore_missing") ?? false))) {
          const optional = top.optional.get(env) ?? new Set();
          for (const name of target.names) optional.add(name);
          top.optional.set(env, optional);
        }
      }
    }
  }
  for (const [env, targets] of merged) {
    top.environments.set(env, index([...targets.values()]));
    top.targetCount += targets.size;
  }
  return top;
}

/** An environment's top file and those it includes. Salt does not follow their includes in turn. */
function topFiles(tree: PillarTree, env: string, topFile: string): { label: string; content: Dict }[] {
  const file = tree.file(topFile, env);
  if (!file) return [];
  const first = contentOf(file);
  const names = first.content.has("include") ? (first.content.get("include") ?? null) : [];
  if (!Array.isArray(names) || !names.every((name) => typeof name === "string"))
    decline(`${file.label}: include is not a list of names`);
  return [first, ...[...new Set(names)].flatMap((name) => tree.sls(name, env) ?? []).map(contentOf)];
}

function contentOf({ label, rendered }: SlsFile): { label: string; content: Dict } {
  if ("fault" in rendered) decline(`${label}: ${rendered.reason}`);
  if (!(rendered.value instanceof Map)) decline(`${label}: it is not a mapping of environments`);
  return { label, content: rendered.value };
}

function readTarget(expression: Value, items: Value[], label: string): Target {
  const target: Target = { expression, matcher: "compound", order: 0, names: [], label };
  for (const item of items) {
    if (typeof item === "string") target.names.push(item);
    if (!(item instanceof Map)) continue;
    const matcher = item.get("match");
    if (matcher !== undefined) {
      if (typeof matcher !== "string" || !MATCHERS.has(matcher))
        decline(`${label}: it uses the matcher ${pyRepr(matcher)}`);
      target.matcher = matcher;
    }
    const order = item.get("order");
    if (order !== undefined) {
      if (!/^'?-?\d+'?$/.test(pyRepr(order))) decline(`${label}: the order ${pyRepr(order)} is not a whole number`);
      target.order = Number(order);
    }
  }
  return target;
}

function index(targets: Target[]): Environment {
  const environment: Environment = { byId: new Map(), others: [] };
  for (const [rank, target] of targets.sort((a, b) => a.order - b.order).entries()) {
    const { expression, matcher } = target;
    if (typeof expression === "string" && PLAIN_ID.test(expression) && (matcher === "compound" || matcher === "glob")) {
      environment.byId.set(expression, { ...target, rank });
    } else environment.others.push({ ...target, rank });
  }
  return environment;
}

/** The SLS names that an environment's targets give a minion, in order. */
export function namesFor(
  environment: Environment,
  minion: { id: string; grains: Dict; pillar: Dict },
  { nodegroups, regexMs }: PillarSettings,
): string[] {
  const matched = environment.others.filter(({ expression, matcher, label }) => {
    if (expression === "*" && (matcher === "compound" || matcher === "glob")) return true;
    try {
      return minionMatches(minion, expression, matcher, { nodegroups, regexMs });
    } catch (error) {
      return decline(`${label}: the target ${pyRepr(expression)} cannot be matched: ${errorMessage(error)}`);
    }
  });
  const own = environment.byId.get(minion.id);
  if (own) matched.push(own);
  return [...new Set(matched.sort((a, b) => a.rank - b.rank).flatMap((target) => target.names))];
}
