import type { EventBus } from "../events/bus.js";
import { RootError } from "../files/disk/failures.js";
import type { RootHistory } from "../files/disk/history.js";
import { isBefore3008_7 } from "../files/settings.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import type { Runtime } from "../observability/runtime.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { isDict, type Value } from "../python-compat/value.js";
import type { MinionRequest } from "../transport/request/request.js";
import { pack, Raw, unpack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { SaltDelegate } from "../workers/delegate.js";
import type { SaltDialect } from "../workers/dialect.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { HOW_TO_GET_SALT } from "../workers/needs.js";
import { whyRefused } from "./request.js";
import type { Environments } from "./roots.js";
import { optionNeedingSalt, type PillarSettings } from "./settings.js";
import { PillarThread } from "./thread.js";
import type { PillarOutcome, PillarRequest } from "./types.js";

const PROBLEM_INTERVAL_MS = 60_000;
const MAX_PROBLEMS_PER_INTERVAL = 100;
/** A worker answers `[path, problem]` in place of a pillar, which is a map, if it cannot read a root. */
const MSGPACK_PAIR = 0x92;

/** The way to `pillar_roots` that no hung mount can block; see roots/access.ts. */
interface RootAccess {
  readonly settings: { pillar: PillarSettings; cachedir: string };
  readonly history: RootHistory;
  run(job: "smallPillar", request: PillarRequest): Promise<PillarOutcome>;
  run(job: "pillarFolders", request: Environments): Promise<{ mayHang: boolean }>;
  recover(error: unknown, job: "largePillar", request: PillarRequest): Promise<PillarOutcome>;
  expanded(roots: Map<string, string[]>): Map<string, string[]> | null;
  onFault(error: RootError): void;
}

interface Parts extends Runtime {
  salt: SaltInstall | undefined;
  dialect: SaltDialect;
  delegate: SaltDelegate;
  keys: Pick<MinionKeys, "accepted" | "acceptedIds">;
  data: Pick<MinionDataCache, "store">;
  bus: Pick<EventBus, "fire">;
}

/** Answers `_pillar`: compiles plain YAML itself, and hands the rest to Salt. */
export class PillarService {
  readonly #saltOption: string | undefined;
  /** Minions for which `pillar_cache` may hold a pillar that was compiled while a root went away. */
  readonly #mayBeCachedWrong = new Set<string>();
  #thread: PillarThread;
  readonly #pillars;
  /** A broken file fails for every minion, so each problem is logged once in an interval. */
  #logged = { since: 0, problems: new Set<string>() };
  readonly #parts: Parts;
  readonly #roots: RootAccess;

  constructor(parts: Parts, roots: RootAccess) {
    this.#parts = parts;
    this.#roots = roots;
    this.#saltOption = optionNeedingSalt(parts.config);
    const newThread = () =>
      new PillarThread({ ...roots.settings, history: roots.history, limits: parts.config.brine.pillar });
    this.#thread = newThread();
    // The old thread finishes what it was given, and ends when it has been idle.
    parts.onReload(() => () => {
      this.#thread = newThread();
    });
    parts.onStop(() => this.#thread.stop());
    const help = "Pillar requests, by outcome: native, errors (native, with _errors), salt (handed over) or failed.";
    this.#pillars = parts.metrics.counter("brine_pillars_total", help, ["outcome"]);
  }

  async answer({ id, load: sent }: MinionRequest): Promise<Raw> {
    const load = this.#corrected(id, sent);
    const refusal = whyRefused(load);
    if (refusal) {
      this.#parts.refusals.refused("pillar-request", `refused a pillar request: ${refusal}`, { id });
      return new Raw(this.#failure(`The master refused this pillar request: ${refusal}`));
    }
    const request = readRequest(id, load);
    let pillar: Buffer;
    try {
      pillar = await this.#pillarFrom(await this.#compile(request, load), id, load);
    } catch (error) {
      if (!(error instanceof RootError)) throw error;
      this.#logProblem(id, error.message);
      pillar = this.#failure(`The master could not compile this pillar: ${error.message}`);
    }
    this.#remember(request, load, pillar);
    return new Raw(pillar);
  }

  async #compile(request: PillarRequest, load: Fields): Promise<PillarOutcome> {
    const reason = this.#whyNotNative(load);
    if (reason) return { kind: "declined", reason };
    const outcome = await this.#roots.run("smallPillar", request);
    if (outcome.kind !== "heavy") return outcome;
    return this.#thread.compile(request).catch((error) => this.#roots.recover(error, "largePillar", request));
  }

  /** The load as Salt compiles it: the `id` grain is the proven id, and an `ext` that is not allowed is dropped. */
  #corrected(id: string, load: Fields): Fields {
    const { config, refusals } = this.#parts;
    const ext = load.value("ext");
    const isAllowed = (name: unknown) => config.salt.on_demand_ext_pillar.some((allowed) => allowed === name);
    if (pyTruthy(ext) && !(isDict(ext) && [...ext.keys()].every(isAllowed))) {
      refusals.refused("on-demand-pillar", "left out an ext_pillar that is not in on_demand_ext_pillar", { id });
      load.delete("ext");
    }
    const grains = load.fields("grains");
    if (!grains || grains.text("id") === id) return load;
    return Fields.parse(pack(load.toMap().set("grains", grains.toMap().set("id", id)))) as Fields;
  }

  #whyNotNative(load: Fields): string | undefined {
    if (this.#saltOption) return `the option ${this.#saltOption} is set`;
    if (pyTruthy(load.value("ext"))) return "the minion asked for an on-demand ext_pillar";
    const odd = ["saltenv", "env", "pillarenv"].find((name) => typeof (load.value(name) ?? "") !== "string");
    return odd && `${odd} is not text`;
  }

  async #pillarFrom(outcome: PillarOutcome, id: string, load: Fields): Promise<Buffer> {
    const { delegate, log, refusals } = this.#parts;
    switch (outcome.kind) {
      case "compiled": {
        const { pillar, problems } = outcome;
        for (const problem of problems) this.#logProblem(id, problem);
        this.#pillars.labels(problems.length > 0 ? "errors" : "native").inc();
        return Buffer.from(pillar.buffer, pillar.byteOffset, pillar.length);
      }
      case "declined":
        if (!delegate.pillar) {
          this.#logProblem(id, `${outcome.reason}. Only Salt can compile that. ${HOW_TO_GET_SALT}`);
          return this.#failure(`This pillar needs Salt on the master, and there is none: ${outcome.reason}`);
        }
        log.debug({ id, reason: outcome.reason }, "a pillar goes to Salt");
        return this.#askSalt(delegate.pillar, id, load);
      case "refused":
        if (outcome.limit) refusals.pastLimit(outcome.limit, "refused a pillar file", { id });
        this.#logProblem(id, outcome.reason);
        return this.#failure(`The master could not compile this pillar: ${outcome.reason}`);
      case "heavy":
        throw new Error("the pillar thread gave up, though it has no budget");
    }
  }

  /** Salt takes a root that it cannot read for an empty one, so its folders are tried before and after. */
  async #askSalt(salt: NonNullable<SaltDelegate["pillar"]>, id: string, load: Fields): Promise<Buffer> {
    const roots = this.#roots;
    const name = (field: string) => (pyTruthy(load.value(field)) ? pyStr(load.value(field) ?? null) : null);
    const environments = { saltenv: name(load.has("saltenv") ? "saltenv" : "env"), pillarenv: name("pillarenv") };
    const { mayHang } = await roots.run("pillarFolders", environments);
    const wait_seconds = mayHang ? this.#parts.config.brine.roots.timeout_seconds : null;
    const bypass_cache = this.#mayShareCacheKey(id);
    const brine = { wait_seconds, bypass_cache, roots: roots.expanded(roots.settings.pillar.roots) };
    const call = load.toMap().set("brine", brine);
    if (this.#mayBeCachedWrong.delete(id)) call.set("clean_cache", true);
    const pillar = await salt(id, pack(call));
    if (pillar[0] === MSGPACK_PAIR) {
      const fault = new RootError(...((unpack(pillar) as Value[]).map(pyStr) as [string, string]));
      roots.onFault(fault);
      throw fault;
    }
    await roots.run("pillarFolders", environments).catch((error) => {
      this.#mayBeCachedWrong.add(id);
      throw error;
    });
    this.#pillars.labels("salt").inc();
    return pillar;
  }

  /** 3008's `pillar_cache` files a pillar under `<id>:<pillarenv>`, which may also be another minion's id. */
  #mayShareCacheKey(id: string): boolean {
    const { config, dialect, keys } = this.#parts;
    if (dialect.cacheLayout !== "banks" || !pyTruthy(config.raw.get("pillar_cache"))) return false;
    return id.includes(":") || [...keys.acceptedIds].some((other) => other.startsWith(`${id}:`));
  }

  #failure(error: string): Buffer {
    this.#pillars.labels("failed").inc();
    return pack({ _errors: [error] });
  }

  #remember(request: PillarRequest & { grains: Buffer }, load: Fields, pillar: Buffer): void {
    const { config, data, bus, dialect, keys, salt } = this.#parts;
    const { id } = request;
    // A key that was removed meanwhile has had its data removed too.
    if (!config.salt.minion_data_cache || !keys.accepted(id)) return;
    // Targets must match the pillar that the minion holds: not one that it chose or only looked at, nor a failure.
    const isHeld = !request.override && pyTruthy(load.has("snapshot") ? load.value("snapshot") : true);
    // From 3008.0 to 3008.6 this file is also Salt's pillar cache, and Salt writes it.
    const isSalts =
      dialect.cacheLayout === "banks" &&
      isBefore3008_7(salt) &&
      salt?.major === 3008 &&
      pyTruthy(config.raw.get("pillar_cache")) &&
      !this.#mayShareCacheKey(id);
    data.store(id, request.grains, isHeld && !isSalts && !hasErrors(pillar) ? pillar : undefined);
    if (config.salt.minion_data_cache_events) bus.fire(`minion/refresh/${id}`, { "Minion data cache refresh": id });
  }

  #logProblem(id: string, problem: string): void {
    const now = performance.now();
    if (now - this.#logged.since > PROBLEM_INTERVAL_MS) this.#logged = { since: now, problems: new Set() };
    const { problems } = this.#logged;
    if (problems.has(problem) || problems.size >= MAX_PROBLEMS_PER_INTERVAL) return;
    problems.add(problem);
    this.#parts.log.error({ id }, `pillar error: ${problem}`);
  }
}

/** Few pillars even hold the word `_errors`, which is quicker to rule out than to parse them. */
function hasErrors(pillar: Buffer): boolean {
  return pillar.includes("_errors") && Fields.parse(pillar)?.has("_errors") === true;
}

/** For a load that `whyRefused` has passed. */
function readRequest(id: string, load: Fields): PillarRequest & { grains: Buffer } {
  const hasOverride = (load.fields("pillar_override")?.toMap().size ?? 0) > 0;
  return {
    id,
    grains: (load.raw("grains") as Raw).bytes,
    saltenv: load.text(load.has("saltenv") ? "saltenv" : "env") ?? null,
    pillarenv: load.text("pillarenv") ?? null,
    override: hasOverride ? load.raw("pillar_override")?.bytes : undefined,
  };
}
