import { LRUCache } from "lru-cache";
import { pyStr } from "../../python-compat/builtins.js";
import type { Dict } from "../../python-compat/value.js";
import type { JobCacheReader } from "../cache-reader.js";
import { idsIn } from "./state.js";
import type { BatchSummary } from "./summary.js";

const MAX_REMEMBERED_IDS = 200_000;

/** The batches that other members of a cluster run, as far as their events and the shared job records tell. */
export class RemoteBatches {
  readonly #known = new LRUCache<string, BatchSummary>({
    maxSize: MAX_REMEMBERED_IDS,
    sizeCalculation: ({ minions }) => minions.length + 1,
  });
  readonly #cache: JobCacheReader;

  constructor(cache: JobCacheReader) {
    this.#cache = cache;
  }

  /** Each of a batch's events names all its minions. */
  note(jid: string, kind: string, data: Dict): void {
    const halted = kind === "halted" ? pyStr(data.get("reason") ?? null) : null;
    this.#known.set(jid, {
      ...{ user: pyStr(data.get("user") ?? ""), minions: idsIn(data.get("tgt")), halted },
      ...{ pending: idsIn(data.get("abandoned_pending")), down: [], silent: [] },
      isOver: kind === "halted" || kind === "complete",
    });
  }

  describe(jid: string): BatchSummary | undefined {
    const batch = this.#known.get(jid);
    if (!batch) return undefined;
    const placed = new Set([...idsIn(this.#cache.job(jid)?.get("Minions")), ...batch.pending]);
    const unsent = batch.minions.filter((id) => !placed.has(id));
    return batch.isOver ? { ...batch, down: unsent } : { ...batch, pending: unsent };
  }
}
