import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { createSite, eventually, runPython, withoutSalt } from "../support/index.js";
import { createFleet, saltChecker } from "./fleet.js";

const register = (minion, resources, resource_grains = {}) =>
  minion.ask({ cmd: "_register_resources", resources, resource_grains });

t.test("only the minion that registered a resource speaks for it", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const [m1, m2] = await site.startCrowd(2);
  const bus = await site.listen();
  const selected = async (tgt, tgt_type, fun = "test.ping") =>
    (await site.publish({ tgt, tgt_type, fun })).minions.sort();
  const speaks = async (minion, resource_id) =>
    (await minion.ask({ cmd: "_return", jid: "req", fun: "test.ping", return: minion.id, resource_id })) !== false;

  t.equal(await register(m1, { switch: ["sw1", "../out"], "../x": ["y"] }, { "switch:sw1": { ports: 48 } }), true);
  await bus.waitFor("resource/refresh/m1");
  await register(m2, { router: ["sw1", "m1", "r1"] }, { "router:sw1": { ports: 8 } });
  t.strictSame(await selected("*", "glob"), ["m1", "m2", "r1", "sw1"]);
  t.strictSame(await selected("m[1]", "glob"), ["m1", "sw1"]);
  t.strictSame(await selected("*", "glob", "state.apply"), ["m1", "m2"]);
  t.strictSame(await selected("T@router", "compound"), ["r1"]);
  t.strictSame(await selected("G@ports:48 or L@r1", "compound"), ["r1", "sw1"]);
  t.ok(existsSync(join(site.cacheDir, "resource_grains", "switch:sw1.p")));

  t.strictSame([await speaks(m2, "sw1"), await speaks(m2, "m1"), await speaks(m2, "unknown")], [false, false, false]);
  t.ok(await speaks(m1, "sw1"));
  t.match((await bus.waitFor(/\/ret\/sw1$/)).data, { id: "sw1", return: "m1", resource_id: undefined });

  await site.restartBrine();
  t.strictSame([await speaks(m1, "sw1"), await speaks(m2, "sw1")], [true, false], "also after a restart");
  await register(m1, {});
  t.strictSame([await speaks(m1, "sw1"), await speaks(m2, "sw1")], [false, true], "a resource can move");
  rmSync(join(site.pkiDir, "minions", "m2"));
  await eventually(() => !existsSync(join(site.cacheDir, "resource_grains", "router:sw1.p")));
  t.strictSame(await selected("*", "glob"), ["m1"], "resources go with their minion's key");
});

t.test("what a stock master registered is taken over, once", { skip: withoutSalt }, async (t) => {
  const fleet = createFleet(t);
  const source = `${saltChecker(fleet)}
def run(case):
    salt.utils.minions.update_resource_index(opts, "web1", {"switch": ["old", "sw1"]})
    salt.utils.minions.update_resource_index(opts, "db1", {"switch": ["sw2"], "router": ["r1"]})
    salt.utils.minions.update_resource_index(opts, "web1", {"switch": ["sw1"]})
    checker.cache.store("resource_grains", "switch:sw1", {"os": "Ubuntu"})
    return [sorted(checker.check_minions(*each)["minions"]) for each in case]`;
  const cases = [
    ["web*", "glob"],
    ["sw2", "glob"],
    ["old,r1,web1", "list"],
    ["os:Ubuntu", "grain"],
    ...[
      "T@switch",
      "T@router:unknown",
      "not T@switch",
      "T@switch and G@os:Ubuntu",
      "T@switch not sw1",
      "M@db1 or sw*",
    ].map((words) => [words, "compound"]),
  ];
  const [theirs] = await runPython("3008", source, [cases]);
  const started = fleet.restart();
  t.strictSame(
    cases.map((each) => started.targets.resolve(...each).minions.sort()),
    theirs,
  );
  started.data.storeResources("db1", []);
  t.strictSame(fleet.restart().targets.resolve("T@switch", "compound").minions, ["sw1"]);
});

t.test(
  "a real 3008 minion runs jobs for its resources, and uses the mine and its peers",
  { skip: withoutSalt },
  async (t) => {
    const site = await createSite(t, { peer: { host: ["test.echo"] } });
    site.write("pillar/top.sls", "base:\n  host: [resources]\n");
    site.write("pillar/resources.sls", "resources:\n  dummy:\n    resource_ids: [d1, d2]\n");
    await site.startBrine();
    const bus = await site.listen();
    await site.startSimulated("other");
    await site.startMinion("host", { release: "3008" });
    await bus.waitFor("resource/refresh/host");
    const returnsOf = async (job) => {
      const { jid, minions } = await site.publish({ tgt: "host", ...job });
      const events = await Promise.all(minions.map((id) => bus.waitFor(`salt/job/${jid}/ret/${id}`)));
      return Object.fromEntries(events.map(({ data }) => [data.id, data.return]));
    };
    t.strictSame(await returnsOf({ tgt: "T@dummy", tgt_type: "compound" }), { d1: true, d2: true });
    t.strictSame(await returnsOf({ tgt: "resource_id:d2", tgt_type: "grain" }), { d2: true });
    t.strictSame(await returnsOf({ tgt: "h*" }), { host: true, d1: true, d2: true });

    await returnsOf({ fun: "mine.send", arg: ["test.ping", { __kwarg__: true, allow_tgt: "host" }] });
    const mined = await eventually(
      async () => (await returnsOf({ fun: "mine.get", arg: ["*", "test.ping"] })).host.host,
    );
    t.equal(mined, true);
    const arg = ["other", "test.echo", "hi", { __kwarg__: true, timeout: 60 }];
    t.strictSame(await returnsOf({ fun: "publish.publish", arg }), { host: { other: "hi" } });
  },
);
