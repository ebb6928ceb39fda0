import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { pack, unpack } from "../../dist/wire/codec.js";
import { smallCluster, withoutNats } from "../cluster/helpers.js";
import { createSite, eventually, runPython, sharedKeyPair, withoutSalt } from "../support/index.js";
import { logins, PASSWORD } from "../workers/helpers.js";
import { assertAgree, joined, oneOf, sample } from "./cases.js";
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
  t.strictSame(await selected("*", "glob", "state.apply"), ["m1", "m2", "r1", "sw1"]);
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

t.test("a registration comes in chunks, one type at a time", async (t) => {
  const site = await createSite(t);
  // As the first release saved it.
  const saved = [{ type: "vm", id: "kept", since_ms: 1, grains: { cpus: 2 } }];
  site.write("cache/brine/resources/m1", pack({ version: 1, resources: saved }));
  await site.startBrine();
  const [m1] = await site.startCrowd(1);
  const bus = await site.listen();
  const chunk = (type, ids, chunk_index, chunk_final) =>
    m1.ask({
      cmd: "_register_resources",
      resources: type ? { [type]: ids } : {},
      chunk_rtype: type,
      chunk_index,
      chunk_final,
    });
  const known = async () => (await site.publish()).minions.sort().filter((id) => id !== "m1");

  await chunk("switch", ["a", "b"], 0, false);
  await chunk("switch", ["c", "d"], 1, false);
  await chunk("switch", [], 2, true);
  t.strictSame(
    await known(),
    ["a", "b", "c", "d", "kept"],
    "an empty last chunk erases nothing, nor does another type",
  );
  t.strictSame((await site.publish({ tgt: "cpus:2", tgt_type: "grain" })).minions, ["kept"]);
  await bus.waitFor(/\/publish$/);
  t.equal(bus.matching("resource/refresh/m1").length, 1, "only the last chunk fires the event");

  await chunk("switch", ["d", "e"], 0, false);
  t.strictSame(await known(), ["a", "b", "c", "d", "e", "kept"], "the old ones stay until the end");
  await site.restartBrine();
  for (let tries = 0; tries < 2; tries++) await chunk("switch", ["a"], 1, true);
  t.strictSame(await known(), ["a", "d", "e", "kept"], "which may come after a restart, and twice");

  await chunk("switch", ["f"], 0, false);
  await chunk("switch", ["g"], 2, true);
  t.strictSame(await known(), ["a", "d", "e", "f", "g", "kept"], "with a chunk lost, none is removed");

  const many = (prefix) => Array.from({ length: 6000 }, (_, number) => prefix + number);
  t.equal(await chunk("switch", many("x"), 0, true), true);
  t.equal(await chunk("switch", many("y"), 0, false), true, "those on their way out do not count against the limit");
  t.equal(await chunk("switch", many("z"), 1, true), false);
  t.equal((await known()).length, 12_001, "a refused chunk changes nothing");
  await chunk(null, [], 0, true);
  t.strictSame(await known(), []);
});

t.test("saved resources that cannot be read are a refusal, and no empty list", async (t) => {
  const site = await createSite(t);
  const record = pack({ version: 1, resources: [{ type: "vm", id: "vm1", since_ms: 1 }] });
  // Reading a folder fails also for root.
  site.write("cache/brine/resources/m1/in-the-way", "");
  await site.startBrine();
  await site.startCrowd(1);
  await t.rejects(site.publish(), /brine\/resources/);
  t.strictSame((await site.publish({ tgt: "m1" })).minions, ["m1"], "a minion can still be named");
  for (const release of withoutSalt ? [] : ["3006", "3008"]) {
    t.equal((await site.runStock(release, "salt", ["*", "test.ping"])).code, 2, `salt ${release} does not exit 0`);
  }
  rmSync(site.path("cache/brine/resources/m1"), { recursive: true });
  site.write("cache/brine/resources/m1", record);
  t.strictSame((await site.publish()).minions, ["m1", "vm1"]);
});

t.test("members of a cluster take up each other's chunks", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2);
  const [first, second] = cluster.members;
  first.acceptKey("host", (await sharedKeyPair()).publicKey);
  for (const site of cluster.members) await site.startBrine();
  await cluster.settled();
  const [atFirst, atSecond] = await Promise.all(
    cluster.members.map((site) => site.startSimulated("host", { accept: false, subscribe: false })),
  );
  const chunk = (minion, vm, chunk_index, chunk_final) =>
    minion.ask({ cmd: "_register_resources", resources: { vm }, chunk_rtype: "vm", chunk_index, chunk_final });
  const knows = (site, ids) =>
    eventually(async () => (await site.publish({ tgt: "T@vm", tgt_type: "compound" })).minions.sort().join() === ids);
  await chunk(atFirst, ["old"], 0, true);
  await chunk(atFirst, ["a"], 0, false);
  t.ok(await knows(second, "a,old"));
  await chunk(atSecond, ["b"], 1, true);
  t.ok(await knows(first, "a,b"));
});

t.test("over a stock master's index, Brine selects what Salt selects", { skip: withoutSalt }, async (t) => {
  const fleet = createFleet(t);
  const source = `${saltChecker(fleet)}
register = lambda *given: salt.utils.minions.update_resource_index(opts, *given)
register("web1", {"switch": ["old", "sw1"]})
register("db1", {"switch": ["sw2", "web-sw"], "router": ["r1"]})
register("web1", {"switch": ["sw1"]})
checker.cache.store("resource_grains", "switch:sw1", {"os": "Ubuntu", "resource_id": "sw1"})
def run(case):
    found = checker.check_minions(*case)["minions"]
    return [sorted(set(found)), sorted(checker.get_resource_owners(found, *case).items())]`;
  const globs = ["*", "web*", "sw?", "sw2", "db[1]", "old"];
  const word = oneOf(
    ...[...globs, "E@sw|db", "L@r1,web1,old", "G@os:Ubuntu", "P@os:ub", "I@env:prod", "S@10.0.0.0/8", "N@pair"],
    ...["T@switch", "T@switch:", "T@switch:*", "T@switch:sw[2]", "T@router:r1", "T@none", "M@db1", "M@db*", "M@sw1"],
  );
  const term = fc.tuple(oneOf("", "not "), word).map((parts) => parts.join(""));
  const compound = fc.oneof(joined(term, 3, " or ", 1), joined(term, 2, " and ", 1));
  const cases = [
    ...globs.map((glob) => [glob, "glob"]),
    ...[
      ["web1|sw", "pcre"],
      ["old,r1,web1", "list"],
      ["os:Ubuntu", "grain"],
      ["resource_id:sw*", "grain"],
    ],
    ["T@router:unknown", "compound"],
    ...sample(compound, 500).map((words) => [words, "compound"]),
  ];
  const theirs = await runPython("3008", source, cases);
  const started = fleet.restart();
  const ours = cases.map((each) => {
    const minions = started.targets.resolve(...each).minions.sort();
    return [minions, [...started.data.resources.owners(minions, fleet.accepted)]];
  });
  assertAgree(t, cases, ours, theirs);
  started.data.storeResources("db1", []);
  t.strictSame(fleet.restart().targets.resolve("T@switch", "compound").minions, ["sw1"], "it is taken over only once");
});

/** A type of resource that touches nothing. */
const BOX = `
def discover(opts): return opts["boxes"]
def init(opts): pass
def grains(): return {"kind": "box"}
`;

t.test("real minions with resources, under a stock master and then Brine", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, {
    ...logins({ ann: [{ web1: ["test.*"] }], bob: [{ "T@dummy": ["test.*"] }] }),
    peer: { host: ["test.echo"] },
  });
  site.write("types/box/__init__.py", BOX);
  const withBoxes = (boxes, config) => ({
    config: { resources_dirs: [site.path("types")], resource_types: ["box"], boxes, ...config },
  });
  await site.startStock();
  let bus = await site.listen();
  const registered = (id, types) =>
    eventually(() => bus.matching(`resource/refresh/${id}`).length >= types, { timeoutMs: 120_000 });
  const dummies = ["dummy-0000001", "dummy-0000002"];
  const both = { resource_types: ["dummy", "box"], dummy_resource_count: 2, resource_register_chunk_size: 2 };
  await site.startMinion("host", withBoxes(["shared"], both));
  await registered("host", 2);
  const web1 = await site.startMinion("web1", withBoxes(["shared", "own"]));
  await registered("web1", 1);

  const as = (username) => ({ kwargs: { eauth: "sharedsecret", username, password: PASSWORD } });
  const returnsOf = async (job) => {
    const { jid, minions } = await site.publish({ tgt: "host", ...job });
    const wait = (id) => bus.waitFor(`salt/job/${jid}/ret/${id}`, { timeoutMs: 120_000 });
    const events = await Promise.all(minions.map(wait));
    return Object.fromEntries(events.map(({ data }) => [data.id, data.return]));
  };
  const outcome = (job) =>
    returnsOf(job).then(
      (returns) => Object.keys(returns).sort(),
      ({ message }) => /AuthorizationError/.exec(message)?.[0] ?? message,
    );
  const CASES = [
    [{ tgt: "dummy-*" }, dummies],
    [{ tgt: "sha.*|web", tgt_type: "pcre" }, ["shared", "web1"]],
    [{ tgt: "M@web1 and G@kind:box", tgt_type: "compound" }, ["own"]],
    [{ tgt: "web1|dummy.*", tgt_type: "pcre", ...as("ann") }, "AuthorizationError"],
    [{ tgt: "dummy_grain_1:one", tgt_type: "grain", ...as("bob") }, dummies],
  ];
  const compare = async (what) => {
    for (const [job, expected] of CASES) t.strictSame(await outcome(job), expected, `${what}: ${job.tgt}`);
  };
  await compare("stock");

  await site.restartBrine({ salt: "3008" });
  bus = await site.listen();
  await eventually(async () => (await site.metric("brine_subscribers")) === 2, { timeoutMs: 120_000 });
  t.strictSame(
    (await site.publish({ tgt: "T@box or T@dummy", tgt_type: "compound", fun: "saltutil.running" })).minions.sort(),
    [...dummies, "own", "shared"],
    "taken over",
  );
  await site.publish({ tgt: "host,web1", tgt_type: "list", fun: "saltutil.refresh_pillar" });
  await Promise.all([registered("host", 2), registered("web1", 1)]);
  await compare("Brine");

  const { jid } = await site.publish({ tgt: "shared" });
  await bus.waitFor(`salt/job/${jid}/ret/shared`);
  const later = (await site.publish({ tgt: "web1" })).jid;
  await web1.waitForOutput(new RegExp(`Returning information for job: ${later}`));
  t.notMatch(web1.output, jid, "a resource that two minions claim runs on its first claimant only");
  t.match(unpack(readFileSync(join(site.cacheDir, "resource_grains", "box:own.p"))).get("resource_id"), "own");

  await site.startSimulated("other");
  await returnsOf({ fun: "mine.send", arg: ["test.ping", { __kwarg__: true, allow_tgt: "host" }] });
  t.equal(
    await eventually(async () => (await returnsOf({ fun: "mine.get", arg: ["*", "test.ping"] })).host.host),
    true,
  );
  const arg = ["other", "test.echo", "hi", { __kwarg__: true, timeout: 60 }];
  t.strictSame(await returnsOf({ fun: "publish.publish", arg }), { host: { other: "hi" } });
});
