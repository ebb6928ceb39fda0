// The resource index that a stock 3008 master leaves. Minions register only when they start or refresh their pillar,
// so after a swap this is the only record of who may answer for a resource.
import { closeSync, openSync, readFileSync, readSync, statSync } from "node:fs";
import { unlessMissing } from "../util/errors.js";

const SLOT_BYTES = 128;
const KEY_BYTES = 64;
const OCCUPIED = 1;
const CHECKSUM_BYTES = 8;
const INDEX = "resources/resource_index.by_id.mmap";

/** Changes whenever a stock master writes to the index; undefined if there is none. */
export function stockIndexVersion(cachedir: string): string | undefined {
  const times = ["heap", "roster"].map((part) => unlessMissing(() => statSync(`${cachedir}/${INDEX}.${part}`).mtimeMs));
  return times.includes(undefined) ? undefined : times.join();
}

/** The index is a large sparse hash table. The roster lists its used slots, which point to JSON in the heap. */
export function readStockIndex(cachedir: string): { minion: string; type: string; id: string }[] {
  const roster = readFileSync(`${cachedir}/${INDEX}.roster`);
  const heap = readFileSync(`${cachedir}/${INDEX}.heap`);
  const table = openSync(`${cachedir}/${INDEX}`, "r");
  try {
    return Array.from({ length: Math.floor(roster.length / 4) }).flatMap((_, index) => {
      const slot = Buffer.alloc(SLOT_BYTES);
      readSync(table, slot, 0, SLOT_BYTES, roster.readUInt32LE(index * 4) * SLOT_BYTES);
      if (slot[0] !== OCCUPIED) return [];
      const name = slot.toString("utf8", 1, 1 + KEY_BYTES).replace(/\0+$/, "");
      const start = Number(slot.readBigUInt64LE(1 + KEY_BYTES)) + CHECKSUM_BYTES;
      const { m, t } = JSON.parse(heap.toString("utf8", start, start + slot.readUInt32LE(1 + KEY_BYTES + 8)));
      return { minion: String(m), type: String(t), id: name.slice(name.indexOf(":") + 1) };
    });
  } finally {
    closeSync(table);
  }
}
