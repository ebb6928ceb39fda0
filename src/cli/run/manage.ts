// The `manage.*` runners: which minions are there.
import type { Job } from "../../client/job.js";
import type { Target } from "../../client/target.js";
import type { Config } from "../../config/config.js";
import { askMaster } from "../../control/client.js";
import type { FleetTable } from "../../fleet/report.js";
import { worstRetcode } from "../../jobs/retcode.js";
import { pyStr } from "../../python-compat/builtins.js";
import { compareText } from "../../python-compat/text.js";
import { type Dict, dict } from "../../python-compat/value.js";
import { BrineError } from "../../util/errors.js";
import { VERSION } from "../../util/version.js";
import { findSalt } from "../../workers/find-salt.js";
import { EXIT, Exit, warn } from "../exit.js";
import { askWhy, diagnoseTarget, printReasons, reportSyndics } from "../silence.js";
import { idsIn } from "../target-options.js";
import type { Runner, RunnerArguments, RunnerContext } from "./runner.js";

const PING_PARAMETERS = ["tgt", "tgt_type", "timeout", "gather_job_timeout"];
/** The reasons for silence that say nothing of the minion. */
const MASTERS_FAULTS = new Set(["not-sent", "overflow", "master-away"]);

function targetOf(args: RunnerArguments): Target {
  const tgt = args.value("tgt") ?? "*";
  if (Array.isArray(tgt)) return { tgt: tgt.map(pyStr), tgtType: args.text("tgt_type") ?? "list" };
  const tgtType = args.text("tgt_type") ?? "glob";
  return { tgt: tgtType === "list" ? idsIn(pyStr(tgt)) : pyStr(tgt), tgtType };
}

/** Without this check an undelivered ping makes every minion count as down, and `removekeys` would delete the fleet. */
function requireDelivered({ undelivered, interrupted, silent, unanswered }: Job): void {
  const untried = unanswered.find(({ reason }) => MASTERS_FAULTS.has(reason));
  const why = undelivered?.detail ?? (interrupted ? "it went away meanwhile" : untried?.detail);
  if (why === undefined || silent.length === 0) return;
  throw new BrineError("PING_UNDELIVERED", `the master could not deliver the ping (${why})`);
}

/** A silent minion is what the caller asked about. The result is incomplete only for targets that are in neither list. */
async function ping(args: RunnerArguments, context: RunnerContext) {
  const session = await context.openSession();
  const job = await session.publishAndFollow({
    ...targetOf(args),
    fun: "test.ping",
    timeoutSeconds: args.number("timeout") || context.timeoutSeconds,
    gatherSeconds: args.number("gather_job_timeout") || undefined,
  });
  const up = [];
  for await (const { id } of job) up.push(id);
  requireDelivered(job);
  const missing = new Set(job.missing.filter((id) => job.syndics.syndicOf(id) === undefined));
  const down = job.silent.filter((id) => !missing.has(id));
  const unknown = job.silent.filter((id) => missing.has(id));
  const explained = args.fun === "manage.up" ? unknown : job.silent;
  if (explained.length > 0) printReasons(await askWhy(context.config, job, explained));
  if (up.length + job.silent.length === 0) warn("no minions matched the target");
  const named = (ids: string[]) => ids.sort(compareText).map(context.names.name);
  const keyed = new Set(job.minions);
  const removable = down.filter((id) => keyed.has(id));
  return { up: named(up), down: named(down), removable, incomplete: reportSyndics(job) || unknown.length > 0 };
}

/** By release, and then by its patch number. */
const compareVersions = (left: string, right: string) => left.localeCompare(right, "en", { numeric: true });

/** A user who may not ask the master gets none, as from Salt. */
async function lastKnownVersions(config: Config, ids: string[]): Promise<Map<string, string | undefined>> {
  if (ids.length === 0) return new Map();
  try {
    const { minions } = await askMaster<FleetTable>(config, "fleet", { tgt: ids, tgtType: "list", detail: "brief" });
    return new Map(minions.map(({ id, version }) => [id, version]));
  } catch (error) {
    if (!(error instanceof BrineError)) throw error;
    warn(`cannot tell the versions of offline minions: ${error.message}`);
    return new Map();
  }
}

const versionLabel = (order: number) =>
  order === 0 ? "Up to date" : order < 0 ? "Minion requires update" : "Minion newer than master";

export const MANAGE_RUNNERS: Record<string, Runner> = {
  "manage.up": {
    help: "the minions that answer a ping",
    parameters: PING_PARAMETERS,
    run: (args, context) => ping(args, context).then(({ up, incomplete }) => ({ data: up, incomplete })),
  },
  "manage.down": {
    help: "the minions that do not answer a ping; removekeys=True deletes their keys",
    parameters: ["removekeys", ...PING_PARAMETERS],
    async run(args, context) {
      const removesKeys = args.strictFlag("removekeys");
      const { down, removable, incomplete } = await ping(args, context);
      if (removesKeys) {
        const { changeKeys } = await import("../key/changes.js");
        await changeKeys(context.config, "delete", [["accepted", removable]]);
      }
      return { data: down, incomplete };
    },
  },
  "manage.status": {
    help: "both lists",
    parameters: ["output", ...PING_PARAMETERS],
    run: (args, context) =>
      ping(args, context).then(({ up, down, incomplete }) => ({ data: dict({ up, down }), incomplete })),
  },
  "manage.present": {
    help: "the minions that are connected now, with no job sent",
    parameters: ["subset", "show_ip"],
    async run(args, { config, names }) {
      const subset = args.texts("subset");
      const wanted = new Set(subset);
      const connected = (await askMaster<[id: string, address: string][]>(config, "present"))
        .filter(([id]) => !subset || wanted.has(id))
        .sort(([left], [right]) => compareText(left, right));
      return { data: args.flag("show_ip") ? names.byName(connected) : connected.map(([id]) => names.name(id)) };
    },
  },
  "manage.versions": {
    help: "the minions' Salt versions, against the Salt on this host or else the newest of them",
    parameters: [],
    async run(_args, { config, timeoutSeconds, openSession, names }) {
      const job = await (await openSession()).publishAndFollow({
        tgt: "*",
        tgtType: "glob",
        fun: "test.version",
        timeoutSeconds,
      });
      const found = new Map<string, string | false>();
      for await (const result of job) found.set(result.id, worstRetcode(result) === 0 && pyStr(result.value));
      requireDelivered(job);
      for (const id of job.silent) found.set(id, false);
      const installed = findSalt(config)?.version;
      const reported = [...found.values()].filter((version) => version !== false);
      const standard = installed ?? reported.sort(compareVersions).at(-1) ?? "";
      const lastKnown = await lastKnownVersions(config, job.silent);
      const groups = new Map<string, Dict>();
      for (const [id, version] of [...found].sort(([left], [right]) => compareText(left, right))) {
        const label = version === false ? "Minion offline" : versionLabel(compareVersions(version, standard));
        groups.set(
          label,
          (groups.get(label) ?? new Map()).set(names.name(id), version || (lastKnown.get(id) ?? false)),
        );
      }
      const data = (new Map(groups) as Dict).set("Master", installed ?? `Brine ${VERSION}`);
      return { data, incomplete: reportSyndics(job) };
    },
  },
  "manage.why": {
    help: "what the master knows about each minion's key and connections, with no job sent",
    parameters: ["tgt", "tgt_type"],
    async run(args, { config, names }) {
      const diagnoses = await diagnoseTarget(config, targetOf(args));
      if (diagnoses.length === 0) throw new Exit(EXIT.noReturn, "No minion or key matches the target.");
      return { data: names.byName(diagnoses.map(({ id, reason, detail }) => [id, dict({ reason, detail })])) };
    },
  },
};
