import { PillarCompiler, pillarenvOf } from "../../pillar/compiler.js";
import { optionNeedingSalt, pillarSettings } from "../../pillar/settings.js";
import { PillarThread } from "../../pillar/thread.js";
import type { PillarOutcome, PillarRequest } from "../../pillar/types.js";
import { pack, Raw } from "../../wire/codec.js";
import { Fields } from "../../wire/fields.js";
import { pyTruthy } from "../../wire/python.js";
import { isDict } from "../../wire/value.js";
import { HOW_TO_GET_SALT } from "../../workers/needs.js";
import { whyRefused } from "../../workers/pillar-request.js";
import type { Master, MinionRequest } from "../context.js";

/** A pillar whose files come to more than this is compiled on a thread, so that parsing holds up no other request. */
const MAIN_THREAD_BYTES = 64 * 1024;
const PROBLEM_INTERVAL_MS = 60_000;
const MAX_PROBLEMS_PER_INTERVAL = 100;

export function installPillar(master: Master): void {
  const service = new PillarService(master);
  master.minionCommands.set("_pillar", (request) => service.answer(request));
  master.onStop(() => service.stop());
}

class PillarService {
  private readonly settings;
  private readonly saltOption: string | undefined;
  private readonly compiler: PillarCompiler;
  private readonly thread: PillarThread;
  private readonly pillars;
  /** A broken file fails for every minion, so each problem is logged once in an interval. */
  private logged = { since: 0, problems: new Set<string>() };

  constructor(private readonly master: Master) {
    const { timeout_seconds, queue } = master.config.brine.pillar;
    this.settings = pillarSettings(master.config);
    this.saltOption = optionNeedingSalt(master.config);
    this.compiler = new PillarCompiler(this.settings, MAIN_THREAD_BYTES);
    this.thread = new PillarThread(this.settings, { timeoutSeconds: timeout_seconds, maxWaiting: queue });
    const help = "Pillar requests, by outcome: native, errors (native, with _errors), salt (handed over) or failed.";
    this.pillars = master.metrics.counter("brine_pillars_total", help, ["outcome"]);
  }

  stop(): void {
    this.thread.stop();
  }

  async answer({ id, load: sent }: MinionRequest): Promise<Raw> {
    const load = this.corrected(id, sent);
    const refusal = whyRefused(load, this.master.config);
    if (refusal) {
      this.master.refusals.refused("pillar-request", `refused a pillar request: ${refusal}`, { id });
      return new Raw(this.failure(`The master refused this pillar request: ${refusal}`));
    }
    const request = readRequest(id, load);
    const reason = this.whyNotNative(load);
    let outcome: PillarOutcome = reason ? { kind: "declined", reason } : this.compiler.compile(request);
    if (outcome.kind === "heavy") outcome = await this.thread.compile(request);
    const pillar = await this.pillarFrom(outcome, id, load);
    this.remember(request, pillar);
    return new Raw(pillar);
  }

  /** The load as Salt compiles it: the `id` grain is the proven id, and an `ext` that is not allowed is dropped. */
  private corrected(id: string, load: Fields): Fields {
    const { config, refusals } = this.master;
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

  private whyNotNative(load: Fields): string | undefined {
    if (this.saltOption) return `the option ${this.saltOption} is set`;
    if (pyTruthy(load.value("ext"))) return "the minion asked for an on-demand ext_pillar";
    const odd = ["saltenv", "env", "pillarenv"].find((name) => typeof (load.value(name) ?? "") !== "string");
    return odd && `${odd} is not text`;
  }

  private async pillarFrom(outcome: PillarOutcome, id: string, load: Fields): Promise<Buffer> {
    const { handover, log, refusals } = this.master;
    switch (outcome.kind) {
      case "compiled": {
        const { pillar, problems } = outcome;
        for (const problem of problems) this.logProblem(id, problem);
        this.pillars.labels(problems.length > 0 ? "errors" : "native").inc();
        return Buffer.from(pillar.buffer, pillar.byteOffset, pillar.length);
      }
      case "declined":
        if (!handover.pillar) {
          this.logProblem(id, `${outcome.reason}. Only Salt can compile that. ${HOW_TO_GET_SALT}`);
          return this.failure(`This pillar needs Salt on the master, and there is none: ${outcome.reason}`);
        }
        log.debug({ id, reason: outcome.reason }, "a pillar goes to Salt");
        this.pillars.labels("salt").inc();
        return handover.pillar(id, pack(load.toMap()));
      case "refused":
        if (outcome.limit) refusals.pastLimit(outcome.limit, "refused a pillar file", { id });
        this.logProblem(id, outcome.reason);
        return this.failure(`The master could not compile this pillar: ${outcome.reason}`);
      case "heavy":
        throw new Error("the pillar thread gave up, though it has no budget");
    }
  }

  private failure(error: string): Buffer {
    this.pillars.labels("failed").inc();
    return pack({ _errors: [error] });
  }

  private remember(request: PillarRequest & { grains: Buffer }, pillar: Buffer): void {
    const { config, data, bus, dialect, keys } = this.master;
    const { id } = request;
    // A key that was removed meanwhile has had its data removed too.
    if (!config.salt.minion_data_cache || !keys.accepted(id)) return;
    // Pillar targets must not match what a minion chose itself. And in 3008 this file is also Salt's pillar cache.
    const notOurs = request.override || (dialect.cacheLayout === "banks" && pyTruthy(config.raw.get("pillar_cache")));
    data.store(id, request.grains, notOurs ? undefined : pillar, pillarenvOf(request, this.settings) ?? undefined);
    if (config.salt.minion_data_cache_events) bus.fire(`minion/refresh/${id}`, { "Minion data cache refresh": id });
  }

  private logProblem(id: string, problem: string): void {
    const now = performance.now();
    if (now - this.logged.since > PROBLEM_INTERVAL_MS) this.logged = { since: now, problems: new Set() };
    const { problems } = this.logged;
    if (problems.has(problem) || problems.size >= MAX_PROBLEMS_PER_INTERVAL) return;
    problems.add(problem);
    this.master.log.error({ id }, `pillar error: ${problem}`);
  }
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
