// The `jobs.*` runners, which read the job cache on disk.
import { textsIn } from "../../client/publish.js";
import type { Config } from "../../config/config.js";
import { JobCacheReader } from "../../jobs/cache-reader.js";
import { pyEquals, pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { globMatches } from "../../python-compat/glob.js";
import { type Dict, dict, isDict, type Value } from "../../python-compat/value.js";
import { usageError, warn } from "../exit.js";
import { abbreviated, reportSilence } from "../silence.js";
import { needsSaltRun, type Runner, type RunnerArguments, type RunnerContext } from "./runner.js";

type Names = RunnerContext["names"];

const JOB_FILTERS = ["search_metadata", "search_function", "search_target", "start_time", "end_time"];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const JID_TIME = /^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d{6})(?:_.+)?$/;

function startTime(jid: string): string {
  const [, year, month, day, hour, minute, second, micro] = JID_TIME.exec(jid) ?? [];
  return year ? `${year}, ${MONTHS[Number(month) - 1]} ${day} ${hour}:${minute}:${second}.${micro}` : "";
}

function openCache(config: Config, args: RunnerArguments): JobCacheReader {
  if (args.flag("ext_source") || pyTruthy(config.raw.get("ext_job_cache"))) {
    throw needsSaltRun("reading an external job cache", args.fun);
  }
  return new JobCacheReader(config);
}

function metadataOf(load: Dict): Value | undefined {
  const kwargs = load.get("kwargs");
  return load.get("metadata") ?? (isDict(kwargs) ? kwargs.get("metadata") : undefined);
}

function describeJob(load: Dict, { name }: Names): Dict {
  const named = (ids: Value): Value =>
    Array.isArray(ids) ? ids.map(named) : typeof ids === "string" ? name(ids) : ids;
  return dict({
    Function: load.get("fun") ?? "unknown-function",
    Arguments: load.get("arg") ?? [],
    Target: named(load.get("tgt") ?? "unknown-target"),
    "Target-type": load.get("tgt_type") ?? "list",
    User: load.get("user") ?? "root",
    Metadata: metadataOf(load),
    Minions: named(load.get("Minions") ?? null) ?? undefined,
  });
}

/** Reads a job, and says on standard error what the cache lacks of it. */
function readJob(cache: JobCacheReader, jid: string) {
  const [load, returns] = [cache.job(jid), cache.returns(jid)];
  const isUnknown = !load && returns.size === 0;
  if (isUnknown) warn(`the job cache holds no job ${jid}`);
  const silent = textsIn(load?.get("Minions")).filter((id) => !returns.has(id));
  if (silent.length > 0) warn(`the job cache holds no return so far from ${abbreviated(silent)}`);
  return { load, returns, silent, incomplete: isUnknown || silent.length > 0 };
}

/** Jids count in UTC, so a time without a zone does too. */
function parseTime(text: string): number {
  const dated = /^\d\d?:\d\d/.test(text) ? `${new Date().toISOString().slice(0, 10)} ${text}` : text;
  const hasZone = /:\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d:?\d\d)$/.test(dated);
  const ms = Date.parse(hasZone ? dated : `${dated.replace(/(\d)T/, "$1 ")} UTC`);
  if (Number.isNaN(ms)) throw usageError(`'${text}' is not a time like 2026-01-31 14:00`);
  return ms;
}

function jobFilter(args: RunnerArguments): (jid: string, load: Dict) => boolean {
  const [from, until] = [args.text("start_time"), args.text("end_time")].map((text) =>
    text ? parseTime(text) : undefined,
  );
  const wanted = args.value("search_metadata");
  if (wanted !== undefined && !isDict(wanted))
    throw usageError("search_metadata must be a dict, such as '{ticket: 12}'");
  const anyMatches = (value: Value | undefined, globs: string[] | undefined) =>
    !globs || [value ?? []].flat().some((text) => globs.some((glob) => globMatches(glob, pyStr(text))));
  const hasMetadata = (metadata: Value | undefined) =>
    !wanted?.size ||
    (isDict(metadata) &&
      [...wanted].some(([key, value]) => metadata.has(key) && pyEquals(value, metadata.get(key) ?? null)));
  return (jid, load) => {
    const startedAt = startTime(jid) ? parseTime(startTime(jid)) : Number.NaN;
    return (
      anyMatches(load.get("fun"), args.texts("search_function")) &&
      anyMatches(load.get("tgt"), args.texts("search_target")) &&
      hasMetadata(metadataOf(load)) &&
      (from === undefined || startedAt >= from) &&
      (until === undefined || startedAt <= until)
    );
  };
}

export const JOB_RUNNERS: Record<string, Runner> = {
  "jobs.lookup_jid": {
    help: "what the minions returned for a job",
    parameters: ["jid", "ext_source", "returned", "missing"],
    async run(args, { config, names }) {
      const { returns, silent, incomplete } = readJob(openCache(config, args), args.requiredText("jid"));
      const data = new Map<string, Value>();
      if (args.flag("returned", true)) for (const [id, record] of returns) data.set(id, record.get("return") ?? null);
      if (args.flag("missing")) for (const id of silent) data.set(id, "Minion did not return");
      const outputter = [...returns.values()][0]?.get("out");
      return { data: names.byName(data), outputter: typeof outputter === "string" ? outputter : undefined, incomplete };
    },
  },
  "jobs.list_job": {
    help: "a job's request and returns",
    parameters: ["jid", "ext_source"],
    async run(args, { config, names }) {
      const [cache, jid] = [openCache(config, args), args.requiredText("jid")];
      const { load, returns, incomplete } = readJob(cache, jid);
      const job = load ? describeJob(load, names) : dict({ Error: "Cannot contact returner or no job with this jid" });
      const outcome = dict({ StartTime: startTime(jid), Result: names.byName(returns), EndTime: cache.endTime(jid) });
      return { data: new Map([["jid", jid], ...job, ...outcome]), incomplete };
    },
  },
  "jobs.list_jobs": {
    help: "the jobs in the cache",
    parameters: ["ext_source", "outputter", ...JOB_FILTERS],
    async run(args, { config, names }) {
      const cache = openCache(config, args);
      const isWanted = jobFilter(args);
      const data: Dict = new Map();
      for (const { jid, load } of cache.list()) {
        if (!isWanted(jid, load)) continue;
        const endTime = config.salt.job_cache_store_endtime ? cache.endTime(jid) : undefined;
        data.set(jid, new Map([...describeJob(load, names), ...dict({ StartTime: startTime(jid), EndTime: endTime })]));
      }
      return { data, outputter: args.text("outputter") };
    },
  },
  "jobs.active": {
    help: "the jobs that minions are running now",
    parameters: [],
    async run(_args, { config, timeoutSeconds, openSession, names }) {
      const session = await openSession();
      const jobs = new Map<string, { load: Dict; running: Dict[] }>();
      const survey = await session.publishAndFollow({
        tgt: "*",
        tgtType: "glob",
        fun: "saltutil.running",
        timeoutSeconds,
      });
      for await (const { id, value } of survey) {
        for (const load of Array.isArray(value) ? value.filter(isDict) : []) {
          const jid = pyStr(load.get("jid") ?? "");
          const job = jobs.get(jid) ?? { load, running: [] };
          job.running.push(names.byName([[id, load.get("pid") ?? null]]));
          jobs.set(jid, job);
        }
      }
      const cache = new JobCacheReader(config);
      const data: Dict = new Map();
      for (const [jid, { load, running }] of jobs) {
        const returned = [...cache.returns(jid).keys()].map(names.name);
        const progress = dict({ StartTime: startTime(jid), Running: running, Returned: returned });
        data.set(jid, new Map([...describeJob(load, names), ...progress]));
      }
      return { data, incomplete: await reportSilence(config, survey) };
    },
  },
};
