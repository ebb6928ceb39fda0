// How a member takes in the grains and pillars of the other members' minions.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { MinionDataCache } from "../../dist/minion-data/cache.js";
import { pack } from "../../dist/wire/codec.js";
import { tempDir } from "../support/index.js";

const change = (id, version) => ({ kind: "data", id, grains: pack({ version }), pillar: pack({ version }) });
const versions = (cache, ids) => ids.map((id) => [cache.grains(id)?.get("version"), cache.pillar(id)?.get("version")]);

for (const layout of ["banks", "per-minion"]) {
  t.test(`many changes at once, in the layout ${layout}`, async (t) => {
    const [cachedir, warnings] = [tempDir(t), []];
    const log = { warn: (_facts, message) => warnings.push(message) };
    const open = () => new MinionDataCache({ cachedir, layout, log, hasKey: () => true });
    const cache = open();
    const ids = ["plain", "twice", "overtaken", "removed", "with:colon"];

    const applied = cache.applyMany([...ids.map((id) => change(id, 1)), change("twice", 2)]);
    cache.apply(change("overtaken", 3));
    cache.forget("removed");
    await applied;
    const expected = [1, 2, 3, undefined, 1].map((version) => [version, version]);
    t.strictSame(versions(cache, ids), expected, "what this member did meanwhile stands");
    t.strictSame(versions(open(), ids), expected, "also on disk");
    t.same(warnings, []);

    mkdirSync(join(cachedir, layout === "banks" ? "grains/blocked.p" : "minions/blocked/data.p"), { recursive: true });
    await cache.applyMany(["plain", "blocked", "twice"].map((id) => change(id, 4)));
    t.strictSame(
      versions(cache, ["plain", "blocked", "twice"]).flat(),
      Array(6).fill(4),
      "a failed write is in memory",
    );
    t.match(cache.fault, /EISDIR/);
  });
}
