import { MAX_MINION_DATA_BYTES } from "../minion-data/cache.js";
import { pyTruthy } from "../python-compat/builtins.js";
import type { MinionHandlers } from "../transport/request/request.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { Mine, type MineParts } from "./mine.js";

const TOO_LARGE = `refused mine data: a minion's mine holds at most ${MAX_MINION_DATA_BYTES} bytes`;

export function mineCommands(parts: MineParts) {
  const { config, data, refusals } = parts;
  const mine = new Mine(parts);
  const isKept = config.salt.minion_data_cache || config.salt.enforce_mine_cache;
  const functionsOf = (id: string) => {
    const bytes = isKept ? data.mine(id) : undefined;
    return bytes && Fields.parse(bytes);
  };

  return {
    _mine({ id, load }) {
      const sent = load.fields("data");
      if (!sent) return {};
      if (!isKept) return true;
      const kept = pyTruthy(load.value("clear")) ? undefined : functionsOf(id);
      const all = pack(
        new Map([...(kept?.toMap() ?? []), ...sent.toMap()].filter(([name]) => typeof name === "string")),
      );
      const fits = all.length <= MAX_MINION_DATA_BYTES;
      if (fits) data.storeMine(id, all);
      else refusals.refused("mine-size", TOO_LARGE, { id });
      return fits;
    },

    _mine_get({ id, load }) {
      const [target, fun] = [load.value("tgt"), load.value("fun")];
      if (target === undefined || fun === undefined) return {};
      return mine.get(id, target, load.text("tgt_type") ?? load.text("expr_form") ?? "glob", fun);
    },

    _mine_delete({ id, load }) {
      const fun = load.text("fun");
      if (fun === undefined) return {};
      const functions = functionsOf(id)?.toMap();
      if (functions?.delete(fun)) data.storeMine(id, pack(functions));
      return true;
    },

    /** Answers whether there was a mine to remove, or none is kept at all. */
    _mine_flush({ id }) {
      if (!isKept || !data.mine(id)) return !isKept;
      data.storeMine(id, undefined);
      return true;
    },
  } satisfies MinionHandlers;
}
