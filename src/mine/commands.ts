import { MAX_MINION_DATA_BYTES } from "../minion-data/cache.js";
import { pyTruthy } from "../python-compat/builtins.js";
import type { MinionHandlers } from "../transport/request/request.js";
import { Mine, type MineParts } from "./mine.js";

export function mineCommands(parts: MineParts) {
  const mine = new Mine(parts);
  return {
    _mine({ id, load }) {
      const functions = load.fields("data");
      if (!functions) return {};
      if (mine.update(id, functions, { replace: pyTruthy(load.value("clear")) })) return true;
      const message = `refused mine data: a minion's mine holds at most ${MAX_MINION_DATA_BYTES} bytes`;
      parts.refusals.refused("mine-size", message, { id });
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
