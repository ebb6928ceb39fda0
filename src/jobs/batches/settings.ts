// How a batch is to be run, under the names that its state has for that.
import { pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { type Dict, dict, isDict, PyFloat } from "../../python-compat/value.js";
import type { PublishedTarget } from "../../targeting/confine.js";
import type { Fields } from "../../wire/fields.js";
import { ID_TARGET_TYPES, type Retry } from "../delivery/retry.js";
import { idsIn, secondsIn } from "./state.js";

const KEPT_FOR_A_RETRY = ["batch_size", "failhard", "brine_max_failures", "batch_wait", "timeout", "brine_target"];

/** From the `batch` field of a request. */
export function readSettings(request: Fields): Dict {
  const seconds = (name: string) => new PyFloat(secondsIn(request.value(name)) / 1000);
  return dict({
    batch_size: request.integer("batch_size") ?? 1,
    failhard: pyTruthy(request.value("failhard")),
    brine_max_failures: request.integer("max_failures"),
    batch_wait: seconds("wait_ms"),
    timeout: seconds("timeout_ms"),
    brine_target: request.value("target"),
    failed: new Map(idsIn(request.value("down")).map((id) => [id, "down"])),
  });
}

/** A batch is tried again as a batch, or a halted rollout would go to all its remaining minions at once. */
export function planBatchRetry(stored: Dict, lastTries: Retry["lastTries"]): Retry & { settings: Dict } {
  const options = stored.get("brine_options");
  const call = { fun: stored.get("fun") ?? "", arg: stored.get("arg") ?? [], ret: stored.get("ret") };
  const job = { ...call, tgt: [...lastTries.keys()], tgtType: "list", options: isDict(options) ? options : new Map() };
  const settings: Dict = new Map([...stored].filter(([name]) => KEPT_FOR_A_RETRY.includes(pyStr(name))));
  return { job, lastTries, settings: settings.set("brine_is_retry", true) };
}

/** What the minions of a retry must still match. No ping has shown that they do, and some have never answered one. */
export function conditionOf(stored: Dict): (PublishedTarget & { delimiter: string }) | undefined {
  const target = stored.get("brine_target");
  if (!stored.has("brine_is_retry") || !isDict(target)) return undefined;
  const [tgtType, delimiter] = [pyStr(target.get("tgt_type") ?? "glob"), pyStr(target.get("delimiter") ?? ":")];
  return ID_TARGET_TYPES.has(tgtType) ? undefined : { tgt: target.get("tgt") ?? "", tgtType, delimiter };
}
