// The `publish` command: what goes in the request, and what the reply means.
import type { Config } from "../config/config.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { numberOf } from "../python-compat/text.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import type { Packable } from "../wire/codec.js";
import { expandTarget, type Target } from "./target.js";

/** Each syndic takes a second off `to`, and gives its own master what is left to answer in. At 0 it drops the job. */
const MIN_RELAY_SECONDS = 10;

/** How long the caller waits. */
export interface Timing {
  /** How long to wait before asking silent minions whether the job still runs, and then for their answer. */
  timeoutSeconds?: number;
  gatherSeconds?: number;
  /** How long the master keeps the job for minions that are not connected, even once the caller has left. */
  deliverWithinSeconds?: number;
}

export interface JobRequest extends Target, Timing {
  /** With a list of functions, `arg` holds one list of arguments for each. */
  fun: string | string[];
  arg?: Packable[];
  /** Returners on the minions, separated by commas. */
  returner?: string;
  /** Salt's further options, such as `metadata` and `ret_config`. */
  options?: Record<string, Packable | undefined>;
}

/** An earlier job again, for the targets on which it did not run. */
export interface RetryRequest extends Timing {
  retryOf: string;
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
  /** The publish port takes no job just now. */
  held: boolean;
  /** How long the master waits for absent minions. Undefined from a master that keeps no record of delivery. */
  deadlineMs: number | undefined;
  /** Those of `minions` that are not subscribed: for a short time, and for long. */
  dropped: string[];
  gone: string[];
  /** The syndics that get the job, each with a few of the minions below it, if the master knows any. */
  syndics: Map<string, string[]>;
}

/** Has the master run the job on a few minions of a list at a time. */
export interface BatchOptions {
  size: number;
  waitSeconds: number;
  failhard: boolean;
  maxFailures: number | undefined;
  /** Targets that did not answer the ping. They count as failed, and are not sent the job. */
  down: string[];
  /** What was pinged, which a retry needs. */
  target: Target;
}

export function timesOf({ salt }: Config, { timeoutSeconds, gatherSeconds }: Timing) {
  return {
    timeoutMs: Math.ceil((timeoutSeconds ?? salt.timeout) * 1000),
    gatherMs: Math.ceil((gatherSeconds ?? salt.gather_job_timeout) * 1000),
  };
}

/** As long as a silent minion is waited for. Unless the caller has chosen, that is long enough to reconnect in. */
function deadlineMs(config: Config, timing: Timing): number {
  const { timeoutMs, gatherMs } = timesOf(config, timing);
  const leastMs = timing.timeoutSeconds === undefined ? config.brine.publish.hold_seconds * 1000 : 0;
  return Math.ceil(Math.max(timeoutMs + gatherMs, leastMs));
}

/** All of the request but the caller's name and credentials. */
export async function publishLoad(config: Config, request: JobRequest | RetryRequest, batch?: BatchOptions) {
  const { timeoutMs } = timesOf(config, request);
  const within = request.deliverWithinSeconds;
  const timing = {
    deadline_ms: within === undefined ? deadlineMs(config, request) : undefined,
    deliver_within_ms: within === undefined ? undefined : Math.ceil(within * 1000),
    to: config.salt.order_masters ? Math.max(MIN_RELAY_SECONDS, Math.ceil(timeoutMs / 1000)) : undefined,
  };
  if ("retryOf" in request) return { cmd: "brine_publish", retry_of: request.retryOf, ...timing };
  const { tgt, tgtType, delimiter } = await expandTarget(config, request);
  const externalCache = config.raw.get("ext_job_cache");
  const pinged = batch && (await expandTarget(config, batch.target));
  return {
    // These have commands of their own, since a stock master would run a `publish` on whoever is there, at once.
    cmd: batch ? "brine_batch" : within === undefined ? "publish" : "brine_publish",
    batch: batch && {
      batch_size: batch.size,
      failhard: batch.failhard,
      max_failures: batch.maxFailures,
      down: batch.down,
      target: pinged && { tgt: pinged.tgt, tgt_type: pinged.tgtType, delimiter: pinged.delimiter },
      wait_ms: Math.ceil(batch.waitSeconds * 1000),
      timeout_ms: timeoutMs,
    },
    tgt,
    fun: request.fun,
    arg: request.arg ?? [],
    tgt_type: tgtType,
    ret: [request.returner, typeof externalCache === "string" && externalCache].filter(Boolean).join(","),
    jid: "",
    kwargs: { delimiter, ...request.options },
    ...timing,
  };
}

export const textsIn = (value: Value | undefined): string[] =>
  Array.isArray(value) ? value.filter((item) => typeof item === "string") : [];

/** The map under `name` in a reply. Throws the master's refusal if there is none. */
export function fieldOfReply(reply: Value, name: string, what: string): Dict {
  const field = isDict(reply) ? reply.get(name) : undefined;
  const error = isDict(reply) ? (reply.get("reason") ?? reply.get("error")) : undefined;
  if (error !== undefined || !isDict(field)) throw refusal(error ?? reply, what);
  return field;
}

export function readPublishReply(reply: Value): PublishReply {
  const load = fieldOfReply(reply, "load", "the job");
  if (!load.has("jid")) throw refusal(reply, "the job");
  const [jid, syndics, managers, deadline] = ["jid", "syndics", "managers", "deadline_ms"].map((name) =>
    load.get(name),
  );
  return {
    jid: typeof jid === "string" ? jid : undefined,
    minions: textsIn(load.get("minions")),
    missing: textsIn(load.get("missing")),
    managers: isDict(managers) ? managers : new Map(),
    held: pyTruthy(load.get("held")),
    deadlineMs: deadline === undefined ? undefined : Number(numberOf(deadline)),
    dropped: textsIn(load.get("dropped")),
    gone: textsIn(load.get("gone")),
    syndics: new Map(isDict(syndics) ? [...syndics].map(([id, below]) => [pyStr(id), textsIn(below)]) : []),
  };
}

function refusal(error: Value, what: string): BrineError {
  const name = isDict(error) ? pyStr(error.get("name") ?? "") : "";
  const message = pyStr((isDict(error) && error.get("message")) || error);
  if (/Authentication|Authorization/.test(name)) {
    return new BrineError("JOB_NOT_PERMITTED", message);
  }
  if (name === "Uncertain") {
    return new BrineError("JOB_UNCERTAIN", message);
  }
  return new BrineError("JOB_REFUSED", `the master refused ${what}: ${message}`);
}
