// The `publish` command: what goes in the request, and what the reply means.
import type { Config } from "../config/config.js";
import { BrineError } from "../errors.js";
import type { Packable } from "../wire/codec.js";
import { pyStr, pyTruthy } from "../wire/python.js";
import { isDict, type Value } from "../wire/value.js";
import { callerName, type Login } from "./credentials.js";
import { expandTarget, type Target } from "./target.js";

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

export interface Publication {
  /** Undefined when nothing matched, so that nothing was sent. */
  jid: string | undefined;
  /** Those that the master expects to answer. */
  minions: string[];
  /** Named in a list target, but without an accepted key. */
  missing: string[];
  /** The master keeps the job until its minions have subscribed again. */
  held: boolean;
}

/** All of the request but the key. */
export async function publishLoad(
  config: Config,
  request: JobRequest,
  login?: Login,
): Promise<Record<string, Packable | undefined>> {
  const { tgt, tgtType, delimiter } = await expandTarget(config, request);
  const externalCache = config.raw.get("ext_job_cache");
  return {
    cmd: "publish",
    tgt,
    fun: request.fun,
    arg: request.arg ?? [],
    tgt_type: tgtType,
    ret: [request.returner, typeof externalCache === "string" && externalCache].filter(Boolean).join(","),
    jid: "",
    kwargs: { delimiter, ...request.options, ...login },
    user: callerName(),
    to: config.salt.order_masters ? Math.ceil(request.timeoutSeconds ?? config.salt.timeout) : undefined,
  };
}

export const textsIn = (value: Value | undefined): string[] =>
  Array.isArray(value) ? value.filter((item) => typeof item === "string") : [];

export function readPublishReply(reply: Value): Publication {
  const load = isDict(reply) ? reply.get("load") : undefined;
  if (!isDict(load)) throw refusal(isDict(reply) ? (reply.get("error") ?? reply) : reply);
  const jid = load.get("jid");
  return {
    jid: typeof jid === "string" ? jid : undefined,
    minions: textsIn(load.get("minions")),
    missing: textsIn(load.get("missing")),
    held: pyTruthy(load.get("held")),
  };
}

function refusal(error: Value): BrineError {
  const name = isDict(error) ? pyStr(error.get("name") ?? "") : "";
  const message = pyStr((isDict(error) && error.get("message")) || error);
  if (/Authentication|Authorization/.test(name)) {
    return new BrineError("JOB_NOT_PERMITTED", message, {
      remedy: "No job was sent. Check the login, and publisher_acl or external_auth in the master's config.",
    });
  }
  return new BrineError("JOB_REFUSED", `the master refused the job: ${message}`, {
    remedy: "No job was sent. The master's log may say more.",
  });
}
