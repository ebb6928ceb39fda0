import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { DocumentPool } from "../../dist/minion-data/document.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { SEED } from "./cases.js";
import { createFleet } from "./fleet.js";

function createCache(t, layout, minions = { web1: undefined }) {
  const fleet = createFleet(t, { layout, minions });
  const { cachedir } = fleet.config.salt;
  const path = (name) => join(cachedir, name);
  return {
    ...fleet,
    path,
    read: (name) => toPlain(unpack(readFileSync(path(name)))),
    write(name, value, ageSeconds = 0) {
      mkdirSync(dirname(path(name)), { recursive: true });
      writeFileSync(path(name), Buffer.isBuffer(value) ? value : pack(value));
      utimesSync(path(name), Date.now() / 1000 - ageSeconds, Date.now() / 1000 - ageSeconds);
    },
    select: (target, type = "grain") => fleet.targets.resolve(target, type).minions,
  };
}

for (const layout of ["per-minion", "banks"]) {
  t.test(`writing ${layout}: the newest file of either layout wins, and both are kept up to date`, async (t) => {
    const { data, write, read } = createCache(t, layout);
    write("minions/web1/data.p", { grains: { from: "3006" }, pillar: { from: "3006" } }, 100);
    write("grains/web1.p", { from: "3008" }, 50);
    write("pillar/web1.p", { from: "3008" }, 200);
    write("minions/web1/mine.p", { from: "3006" }, 100);
    write("mine/web1.p", { from: "3008" }, 200);
    t.equal(data.grains("web1").get("from"), "3008");
    t.equal(data.pillar("web1").get("from"), "3006");
    t.equal(unpack(data.mine("web1")).get("from"), "3006");

    data.store("web1", pack({ g: 1 }), pack({ p: 2 }));
    data.storeMine("web1", pack({ m: 3 }));
    t.strictSame(read("minions/web1/data.p"), { grains: { g: 1 }, pillar: { p: 2 } });
    t.strictSame(
      ["grains", "pillar", "mine"].map((bank) => read(`${bank}/web1.p`)),
      [{ g: 1 }, { p: 2 }, { m: 3 }],
    );
    t.strictSame(read("minions/web1/mine.p"), { m: 3 });
  });

  t.test(`writing ${layout}: the same data again renews the file, unless another program changed it`, async (t) => {
    const { data, path, read, select } = createCache(t, layout);
    const name = layout === "banks" ? "grains/web1.p" : "minions/web1/data.p";
    const store = () => data.store("web1", pack({ os: "a" }), pack({ p: 1 }));
    store();
    const [{ ino }, saved] = [statSync(path(name)), read(name)];
    utimesSync(path(name), 1000, 1000);
    store();
    t.equal(statSync(path(name)).ino, ino);
    t.ok(statSync(path(name)).mtimeMs > 1_000_000);

    writeFileSync(path(name), readFileSync(path(name), "latin1").replace("os\xa1a", "os\xa1b"), "latin1");
    utimesSync(path(name), 2000, 2000);
    t.strictSame(select("os:b"), ["web1"]);
    store();
    t.strictSame([read(name), select("os:a")], [saved, ["web1"]]);
  });

  t.test(`writing ${layout}: grains stored alone leave the pillar as it is`, async (t) => {
    const { data, restart } = createCache(t, layout);
    data.store("web1", pack({ n: 1 }), pack({ n: 1 }));
    data.store("web1", pack({ n: 2 }), undefined);
    for (const each of [data, restart().data])
      t.strictSame([each.grains("web1").get("n"), each.pillar("web1").get("n")], [2, 1]);
  });

  t.test(`writing ${layout}: a pillar replaces one kept by pillarenv, and forgetting leaves nothing`, async (t) => {
    const { data, path, write, restart, select } = createCache(t, layout);
    write("pillar/web1:old.p", { env: "old" }, 100);
    data.store("web1", pack({ os: "a" }), pack({ env: "dev" }));
    data.storeMine("web1", pack({ m: 3 }));
    t.strictSame(select("env:dev", "pillar"), ["web1"]);
    t.equal(restart().data.pillar("web1").get("env"), "dev");
    t.equal(existsSync(path("pillar/web1.p")), layout === "banks");
    data.forget("web1");
    t.strictSame(select("os:a"), []);
    t.strictSame(
      readdirSync(path(""), { recursive: true }).filter((name) => name.includes("web1")),
      [],
    );
  });
}

t.test("a pillar kept by pillarenv and that of an id with a colon are never taken for each other", async (t) => {
  const { data, accepted, path, write, read, restart } = createCache(t, "banks");
  const owners = (cache) => ["web1", "web1:dev"].map((id) => cache.pillar(id)?.get("of"));
  data.store("web1", pack({}), pack({ of: "web1" }));
  write("pillar/web1:dev.p", { of: "web1 in dev" }, -100);
  const running = restart().data;
  t.strictSame(owners(running), ["web1 in dev", undefined]);

  accepted.add("web1:dev");
  t.strictSame(owners(running), ["web1", undefined], "a file that could be either's is neither's");
  running.store("web1:dev", pack({}), undefined);
  t.strictSame(owners(restart().data), ["web1", undefined]);
  running.store("web1:dev", pack({}), pack({ of: "web1:dev" }));
  for (const cache of [running, restart().data]) t.strictSame(owners(cache), ["web1", "web1:dev"]);

  restart().data.forget("web1");
  t.strictSame(read("pillar/web1:dev.p"), { of: "web1:dev" });
  accepted.delete("web1:dev");
  restart().data.forget("web1:dev");
  t.strictSame(readdirSync(path("pillar")), []);
});

t.test("what a stock tool clears or rewrites is noticed, and an old copy does not take its place", async (t) => {
  const { data, path, write, select, restart } = createCache(t, "banks");
  write("minions/web1/data.p", { grains: { os: "old" } }, 100);
  data.store("web1", pack({ os: "new" }), pack({}));
  t.strictSame(select("os:new"), ["web1"]);
  rmSync(path("grains/web1.p"));
  t.strictSame(select("os:*"), []);
  t.equal(restart().data.grains("web1"), undefined);
  write("grains/web1.p", { os: "again" });
  t.strictSame(select("os:again"), ["web1"]);
});

t.test("in a large fleet, repeated checks get round to every minion", async (t) => {
  const ids = Array.from({ length: 400 }, (_, index) => `m${index}`);
  const minions = Object.fromEntries(ids.map((id) => [id, { grains: { id, os: "a" }, pillar: {} }]));
  const { data, path, select } = createCache(t, "banks", minions);
  t.strictSame(select("id:m399"), ["m399"]);
  for (const id of ids) rmSync(path(`grains/${id}.p`));
  for (let round = 0; round < 4; round++) data.recheckSome();
  t.strictSame(select("os:a"), []);
});

t.test("a damaged file costs only its own minion, and a disk that fails costs nothing", async (t) => {
  const { data, path, write, select, warnings } = createCache(t, "banks", { web1: undefined, web2: undefined });
  write("grains/web1.p", Buffer.from([0x85, 0xa2]));
  write("pillar", "a file where the folder belongs");
  data.store("web2", pack({ os: "a" }), pack({ env: "prod" }));
  t.strictSame(select("G@os:* and I@env:prod", "compound"), ["web2"]);
  t.match(warnings, [
    { id: "web2", message: /cannot write/ },
    { id: "web1", message: /cannot read/ },
  ]);
  rmSync(path("pillar"));
  data.store("web2", pack({ os: "a" }), pack({ env: "dev" }));
  t.ok(existsSync(path("pillar/web2.p")), "it heals");
});

t.test("no id leads out of the cache", async (t) => {
  const { data, dir } = createCache(t, "banks");
  t.throws(() => data.store("../../out", pack({}), pack({})), /not a minion id/);
  t.throws(() => data.forget(".."), /not a minion id/);
  t.strictSame(
    readdirSync(dir, { recursive: true }).filter((name) => name.includes("out")),
    [],
  );
});

t.test("changes can be replayed on another master, which does not echo them", async (t) => {
  const [here, there] = [createCache(t, "banks"), createCache(t, "per-minion")];
  here.data.onChange((change) => there.data.apply(change));
  there.data.onChange(() => t.fail("echoed"));
  here.data.store("web1", pack({ os: "a" }), pack({ env: "prod" }));
  here.data.storeMine("web1", pack({ m: 1 }));
  here.data.storeResources("web1", [{ type: "switch", id: "sw1", grains: pack({ os: "a" }) }]);
  t.strictSame(there.select("os:a"), ["web1", "sw1"]);
  t.strictSame(there.read("minions/web1/mine.p"), { m: 1 });
  here.data.forget("web1");
  t.strictSame([there.select("os:a"), there.data.mine("web1")], [[], undefined]);
});

t.test("sharing values between minions loses nothing, also once the pool is full", async (t) => {
  const pool = new DocumentPool();
  const key = fc.oneof({ weight: 20, arbitrary: fc.constantFrom("a", "b", "é") }, fc.string(), fc.nat());
  const value = fc.oneof(
    fc.jsonValue({ maxDepth: 1 }),
    fc.nat().map((seed) => `${seed}`.repeat(5000)),
  );
  const survives = (entries) => {
    const bytes = pack(new Map(entries));
    const document = pool.document(bytes);
    const named = [...new Map(entries)].filter(([name]) => typeof name === "string");
    return document.bytes().equals(bytes) && named.every(([name, each]) => document.field(name).equals(pack(each)));
  };
  t.doesNotThrow(() => fc.assert(fc.property(fc.array(fc.tuple(key, value)), survives), { seed: SEED, numRuns: 500 }));
});

t.test("the folder of the older layout, once moved, fails a search and loses no write", async (t) => {
  const { data, path, read, restart } = createCache(t, "per-minion", { web1: { grains: { os: "a" }, pillar: {} } });
  data.storeMine("web1", pack({ m: 1 }));
  const next = restart();
  next.data.recheckSome();
  renameSync(path("minions"), path("away"));
  t.match(next.targets.resolve("os:a", "grain").refusal.message, `${path("minions")} is gone`);
  t.throws(() => next.data.mine("web1"), /is gone/);
  next.data.store("web1", pack({ os: "b" }), pack({ p: 1 }));
  next.data.store("web1", pack({ os: "c" }), undefined);
  renameSync(path("away"), path("minions"));
  next.data.recheckSome();
  t.strictSame(read("minions/web1/data.p"), { grains: { os: "c" }, pillar: { p: 1 } });
  t.equal(next.data.pillar("web1").get("p"), 1);
  t.equal(next.data.fault, undefined);
});
