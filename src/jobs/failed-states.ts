import type { EventBus } from "../events/bus.js";
import { minionMayFire } from "../events/minion-tags.js";
import { clipped } from "../observability/refusals.js";
import { pyTruthy } from "../python-compat/builtins.js";
import { isDict, type Value } from "../python-compat/value.js";
import type { Raw } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";

const STATE_FUNCTIONS = new Set<Value>(["state.highstate", "state.sls"]);

/** Salt fires two more events for each failed state of a highstate, and reactors are written against them. */
export function fireFailedStates(bus: EventBus, load: Fields, jid: string, id: string, sender: string): void {
  if (load.integer("retcode") === 0) return;
  // The user and the code are copied into every event, so the minion must not choose their size.
  const user = clipped(load.text("user"));
  for (const { fun, retcode, result } of functionResults(load)) {
    const states = STATE_FUNCTIONS.has(fun) && pyTruthy(retcode) && result ? Fields.parse(result.bytes) : undefined;
    for (const name of states?.names() ?? []) {
      const state = states?.fields(name);
      const parts = name.split("_|-");
      const tag = `${parts[0]}.${parts.at(-1)}`;
      // The minion chooses the state's name, and with it this tag.
      if (state?.value("result") !== false || !/^[\w.]+$/.test(tag) || !minionMayFire(tag, () => false)) continue;
      const data = state.toMap().set("retcode", typeof retcode === "number" ? retcode : 1);
      if (state.has("id")) data.set("id", id);
      bus.fire(tag, data, "shared", sender);
      data.set("jid", jid).set("id", id).set("success", false).set("return", `Error: ${tag}`).set("fun", fun);
      if (load.has("user")) data.set("user", user ?? null);
      bus.fire(`salt/job/${jid}/sub/${id}/error/${fun}`, data, "shared", sender);
    }
  }
}

/** A job of several functions returns maps keyed by function, or lists under `multifunc_ordered`. */
function functionResults(load: Fields): { fun: Value; retcode: Value | undefined; result: Raw | undefined }[] {
  const [fun = null, retcode] = [load.value("fun"), load.value("retcode")];
  if (!Array.isArray(fun)) return [{ fun, retcode, result: load.raw("return") }];
  const [list, map] = [load.items("return"), load.fields("return")];
  return [...STATE_FUNCTIONS].flatMap((name) => {
    const index = fun.indexOf(name);
    if (index < 0) return [];
    if (Array.isArray(retcode)) return [{ fun: name, retcode: retcode[index], result: list?.[index] }];
    return [{ fun: name, retcode: isDict(retcode) ? retcode.get(name) : undefined, result: map?.raw(String(name)) }];
  });
}
