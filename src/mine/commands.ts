import { MAX_MINION_DATA_BYTES } from "../minion-data/cache.js";
import type { Runtime } from "../observability/runtime.js";
import { pyTruthy } from "../python-compat/builtins.js";
import type { MinionHandlers } from "../transport/request/request.js";
import type { MineParts } from "./mine.js";
import { Mine } from "./mine.js";

export function mineCommands(parts: Runtime & MineParts) {
  const { refusals } = parts;
  const mine = new Mine(parts, (id, refusal) => {
    // An empty answer would tell the caller that nobody matches.
    if (refusal.code === "MINION_DATA_UNREADABLE") throw refusal;
    refusals.target(refusal, "a mine target", { id });
  });

  return {
    _mine({ id, load }) {
      const functions = load.fields("data");
      if (!functions) return {};
      if (mine.update(id, functions, { replace: pyTruthy(load.value("clear")) })) return true;
      refusals.refused("mine-size", `refused mine data: a minion's mine holds at most ${MAX_MINION_DATA_BYTES} bytes`, {
        id,
      });
      return false;
    },

    _mine_get({ id, load }) {
      const [target, fun] = [load.value("tgt"), load.value("fun")];
      if (target === undefined || fun === undefined) return {};
      return mine.get(id, target, load.text("tgt_type") ?? load.text("expr_form") ?? "glob", fun);
    },

    _mine_delete({ id, load }) {
      const fun = load.text("fun");
      if (fun === undefined) return {};
      mine.delete(id, fun);
      return true;
    },

    _mine_flush: ({ id }) => mine.flush(id),
  } satisfies MinionHandlers;
}
