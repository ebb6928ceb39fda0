import { ForeignMount, RootError } from "../files/disk/failures.js";
import { requireRoot } from "../files/disk/presence.js";
import type { RootDisk } from "../files/disk/root-disk.js";
import { hasWildcard } from "../python-compat/glob.js";
import type { Dict } from "../python-compat/value.js";
import { errorMessage } from "../util/errors.js";
import { pack, unpack } from "../wire/codec.js";
import { MAX_DECODED_VALUES } from "../wire/fields.js";
import { PillarDisk } from "./disk.js";
import { mergePillar } from "./merge.js";
import { PillarRoots } from "./roots.js";
import type { PillarSettings } from "./settings.js";
import { SlsLoader } from "./sls.js";
import { namesFor, readTop, type Top } from "./top.js";
import { PillarTree } from "./tree.js";
import { decline, GiveUp, type PillarOutcome, type PillarRequest, type Unfinished } from "./types.js";

const TARGET_BYTES = 200;
/** About what a value takes when it is written out in a file. */
const BYTES_PER_NODE = 16;

/** What the top files give one minion. Minions with the same plan have the same pillar. */
type Plan = [env: string, slsNames: string[]][];

/** Compiles pillar of plain YAML as Salt would, and declines all other. */
export class PillarCompiler {
  readonly #disk: PillarDisk;
  readonly #settings: PillarSettings;
  readonly #topVersions = new WeakMap<Top, number>();
  #lastTopVersion = 0;
  readonly #rootDisk: RootDisk;
  readonly #budgetBytes: number;

  /** A pillar whose files come to more than `budgetBytes` is given up as heavy. */
  constructor(settings: PillarSettings, rootDisk: RootDisk, budgetBytes = Infinity) {
    this.#rootDisk = rootDisk;
    this.#budgetBytes = budgetBytes;
    this.#disk = new PillarDisk(rootDisk, budgetBytes);
    this.#settings = { ...settings, maxAliasNodes: Math.min(settings.maxAliasNodes, budgetBytes / BYTES_PER_NODE) };
  }

  /** Throws `RootError` or `ForeignMount`. Neither is remembered, since no file need change with the cure. */
  compile(request: PillarRequest): PillarOutcome {
    try {
      const roots = new PillarRoots(this.#settings, this.#rootDisk, request);
      const outcome = orGiveUp(() => this.#attempt(request, roots));
      // A root that has gone has no top file, which would give an empty pillar.
      for (const root of roots.needed()) requireRoot(this.#rootDisk, root);
      return outcome;
    } catch (error) {
      if (error instanceof RootError || error instanceof ForeignMount) throw error;
      return { kind: "refused", reason: errorMessage(error) };
    }
  }

  #attempt(request: PillarRequest, roots: PillarRoots): PillarOutcome {
    const settings = this.#settings;
    const { pillarenv, dynamicEnv } = roots;
    const openTree = () => new PillarTree(roots, this.#disk, settings, this.#budgetBytes);

    let envs = roots.environments;
    if (pillarenv) envs = envs.filter((env) => env === pillarenv);
    else if (settings.mergeStrategy === "none") envs = envs.filter((env) => env === (request.saltenv || "base"));
    const top = this.#disk.remember(
      JSON.stringify(["top", dynamicEnv, envs]),
      () => orGiveUp(() => readTop(openTree(), envs, settings.topFile)),
      (made) => ("kind" in made ? 0 : made.targetCount * TARGET_BYTES),
    );
    if ("kind" in top) return top;

    const plan = this.#plan(top, request, pillarenv);
    if (request.override) {
      if (request.override.length > this.#budgetBytes) return { kind: "heavy" };
      // Releases differ on what the top file then sees of the override.
      if (settings.extPillarFirst) decline("ext_pillar_first is set and the minion sent pillar overrides");
      return this.#assemble(top, plan, openTree(), unpack(Buffer.from(request.override), MAX_DECODED_VALUES) as Dict);
    }
    if (!this.#topVersions.has(top)) this.#topVersions.set(top, ++this.#lastTopVersion);
    return this.#disk.remember(
      JSON.stringify([this.#topVersions.get(top), plan]),
      () => orGiveUp(() => this.#assemble(top, plan, openTree(), new Map())),
      (made) => (made.kind === "compiled" ? made.pillar.length : 0),
    );
  }

  #plan(top: Top, request: PillarRequest, pillarenv: string | null): Plan {
    let grains: Dict | undefined;
    const minion = {
      id: request.id,
      get grains() {
        grains ??= (unpack(Buffer.from(request.grains), MAX_DECODED_VALUES) as Dict).set("id", request.id);
        return grains;
      },
      // Targets are matched before any pillar exists.
      pillar: new Map(),
    };
    const plan: Plan = [];
    for (const env of new Set([...this.#settings.envOrder, ...top.environments.keys()])) {
      const targets = top.environments.get(env);
      if (!targets || (pillarenv && env !== pillarenv)) continue;
      plan.push([env, namesFor(targets, minion, this.#settings)]);
    }
    return plan;
  }

  #assemble(top: Top, plan: Plan, tree: PillarTree, override: Dict): PillarOutcome {
    const settings = this.#settings;
    const errors: string[] = [];
    const problems: string[] = [];
    let pillar: Dict = new Map(override);
    for (const [env, names] of plan) {
      if (!tree.roots.environments.includes(env)) {
        const unknown = names.map(() => `No matching pillar environment for environment '${env}' found`);
        errors.push(...unknown);
        problems.push(...unknown);
        continue;
      }
      const loader = new SlsLoader(tree, env, top.optional.get(env), problems);
      for (const pattern of names) {
        const matches = hasWildcard(pattern) ? tree.namesMatching(pattern, env) : [];
        for (const name of matches.length > 0 ? matches : [pattern]) {
          const loaded = loader.load(name);
          errors.push(...loaded.errors);
          if (loaded.state instanceof Map) pillar = mergePillar(pillar, loaded.state, settings);
        }
      }
    }
    if (top.emptyEntry) {
      errors.push("Error encountered while rendering pillar top file.");
      problems.push(top.emptyEntry);
    }
    // Salt applies the override before its ext_pillar step and again after it, which shows in lists.
    if (override.size > 0) pillar = mergePillar(pillar, override, settings);
    if (errors.length > 0) pillar.set("_errors", errors);
    if (override.size > 0) pillar = mergePillar(pillar, override, settings);
    return { kind: "compiled", pillar: pack(pillar, "network"), problems: [...new Set(problems)] };
  }
}

function orGiveUp<T>(work: () => T): T | Unfinished {
  try {
    return work();
  } catch (error) {
    if (error instanceof GiveUp) return error.outcome;
    throw error;
  }
}
