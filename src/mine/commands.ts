import type { Master } from "../master/context.js";
import { MAX_MINION_DATA_BYTES } from "../minion-data/cache.js";
import { pyTruthy } from "../python-compat/builtins.js";
import { Mine } from "./mine.js";

export function installMine(master: Master): void {
  const { minionCommands, refusals } = master;
  const mine = new Mine(master, (id, refusal) => {
    // An empty answer would tell the caller that nobody matches.
    if (refusal.code === "MINION_DATA_UNREADABLE") throw refusal;
    refusals.target(refusal, "a mine target", { id });
  });

  minionCommands.set("_mine", ({ id, load }) => {
    const functions = load.fields("data");
    if (!functions) return {};
    if (mine.update(id, functions, { replace: pyTruthy(load.value("clear")) })) return true;
    refusals.refused("mine-size", `refused mine data: a minion's mine holds at most ${MAX_MINION_DATA_BYTES} bytes`, {
      id,
    });
    return false;
  });

  minionCommands.set("_mine_get", ({ id, load }) => {
    const [target, fun] = [load.value("tgt"), load.value("fun")];
    if (target === undefined || fun === undefined) return {};
    return mine.get(id, target, load.text("tgt_type") ?? load.text("expr_form") ?? "glob", fun);
  });

  minionCommands.set("_mine_delete", ({ id, load }) => {
    const fun = load.text("fun");
    if (fun === undefined) return {};
    mine.delete(id, fun);
    return true;
  });

  minionCommands.set("_mine_flush", ({ id }) => mine.flush(id));
}
