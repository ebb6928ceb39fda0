// The `publish` command: what goes in the request, and what the reply means.
import type { Config } from "../config/config.js";
import { callerName } from "../os/account-name.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import type { Packable } from "../wire/codec.js";
import type { Login } from "./credentials.js";
import { expandTarget, type Target } from "./target.js";

/** Each syndic takes a second off `to`, and gives its own master what is left to answer in. At 0 it drops the job. */
const MIN_RELAY_SECONDS = 10;

export interface JobRequest extends Target {
  /** With a list of functions, `arg` holds one list of arguments for each. */
  fun: string | string[];
  arg?: Packable[];
  /** Returners on the minions, separated by commas. */
  returner?: string;
  /** Salt's further options, such as `metadata` and `ret_config`. */
  options?: Record<string, Packable | undefined>;
  /** How long to wait before asking silent minions whether the job still runs, and then for their answer. */
  timeoutSeconds?: number;
  gatherSeconds?: number;
}

export interface PublishReply {
  /** Undefined when nothing matched, so that nothing was sent. */
  jid: string | undefined;
  /** Those that the master expects to answer. */
  minions: string[];
  /** Named in a list target, but without an accepted key. */
  missing: string[];
  /** For each resource among `minions`, the minion that runs its jobs. */
  managers: Dict;
  /** The master keeps the job until its minions have subscribed again. */
  held: boolean;
  /** The syndics that get the job, each with a few of the minions below it, if the master knows any. */
  syndics: Map<string, string[]>;
}

/** Has the master run the job on a few minions of a list at a time. */
export interface BatchOptions {
  size: number;
  waitSeconds: number;
  failhard: boolean;
}

/** All of the request but the key. */
export async function publishLoad(config: Config, request: JobRequest, login?: Login, batch?: BatchOptions) {
  const timeout = request.timeoutSeconds ?? config.salt.timeout;
  const { tgt, tgtType, delimiter } = await expandTarget(config, request);
  const externalCache = config.raw.get("ext_job_cache");
  return {
    // A batch has a command of its own, since a stock master would run a `publish` on all its minions at once.
    cmd: batch ? "brine_batch" : "publish",
    batch: batch && {
      batch_size: batch.size,
      failhard: batch.failhard,
      wait_ms: Math.ceil(batch.waitSeconds * 1000),
      timeout_ms: Math.ceil(timeout * 1000),
    },
    tgt,
    fun: request.fun,
    arg: request.arg ?? [],
    tgt_type: tgtType,
    ret: [request.returner, typeof externalCache === "string" && externalCache].filter(Boolean).join(","),
    jid: "",
    kwargs: { delimiter, ...request.options, ...login },
    user: callerName(),
    to: config.salt.order_masters ? Math.max(MIN_RELAY_SECONDS, Math.ceil(timeout)) : undefined,
  };
}

export const textsIn = (value: Value | undefined): string[] =>
  Array.isArray(value) ? value.filter((item) => typeof item === "string") : [];

export function readPublishReply(reply: Value): PublishReply {
  const load = isDict(reply) ? reply.get("load") : undefined;
  const error = isDict(reply) ? (reply.get("reason") ?? reply.get("error")) : undefined;
  if (error !== undefined || !isDict(load) || !load.has("jid")) throw refusal(error ?? reply);
  const [jid, syndics, managers] = [load.get("jid"), load.get("syndics"), load.get("managers")];
  return {
    jid: typeof jid === "string" ? jid : undefined,
    minions: textsIn(load.get("minions")),
    missing: textsIn(load.get("missing")),
    managers: isDict(managers) ? managers : new Map(),
    held: pyTruthy(load.get("held")),
    syndics: new Map(isDict(syndics) ? [...syndics].map(([id, below]) => [pyStr(id), textsIn(below)]) : []),
  };
}

function refusal(error: Value): BrineError {
  const name = isDict(error) ? pyStr(error.get("name") ?? "") : "";
  const message = pyStr((isDict(error) && error.get("message")) || error);
  if (/Authentication|Authorization/.test(name)) {
    return new BrineError("JOB_NOT_PERMITTED", message);
  }
  if (name === "Uncertain") {
    return new BrineError("JOB_UNCERTAIN", message);
  }
  return new BrineError("JOB_REFUSED", `the master refused the job: ${message}`);
}
