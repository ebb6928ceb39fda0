import { createHash } from "node:crypto";
import { existsSync, readFileSync, rmSync } from "node:fs";
import t from "tap";
import { eventually, NEWEST, withoutSalt } from "../support/index.js";
import { clusterStatus, smallCluster, startAll, withoutNats } from "./helpers.js";

t.test("members whose roots or config differ are named", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 0, {
    brine: { cluster: { deploy_seconds: 1.5, may_differ: ["base:local/*"] } },
  });
  const members = [await cluster.addMember(), await cluster.addMember()];
  for (const site of members) {
    site.configure({ file_roots: { base: [site.path("files")] }, pillar_roots: { base: [site.path("pillar")] } });
    for (const path of ["files/a.sls", "files/web/b.sls", "pillar/db1.sls"]) site.write(path, "same: 1");
    for (const path of ["files/.git/index", "files/local/motd"]) site.write(path, site.name);
  }
  const [first, second] = await startAll(cluster);
  const check = async (site) => /.*cluster_drift.*/.exec((await site.health("/readyz?verbose")).body)[0];
  const differences = (site, count) =>
    eventually(async () => {
      const found = (await clusterStatus(site)).differences;
      return found.length === count && found.every(({ first }) => first) && found;
    });

  second.write("files/web/b.sls", "same: 2");
  second.write("files/z.sls", "only: here");
  t.match(await check(first), "[+]", "not while a deploy may be under way");
  t.same(await differences(first, 1), [{ member: "master2", in: "file_roots", first: "base:web/b.sls" }]);
  t.same(await differences(second, 1), [{ member: "master1", in: "file_roots", first: "base:web/b.sls" }]);

  const secret = "hunter2";
  first.write("files/web/b.sls", "same: 2");
  first.write("pillar/db1.sls", secret);
  first.configure({ sharedsecret: secret });
  await first.run("brine-master", ["reload"]);
  await second.master.waitForLog(({ first }) => first === "base:z.sls");
  t.same(await differences(second, 3), [
    { member: "master1", in: "file_roots", first: "base:z.sls" },
    { member: "master1", in: "pillar_roots", first: "base:db1.sls" },
    { member: "master1", in: "config", first: "sharedsecret" },
  ]);
  t.match(await check(second), /^\[!\].*pillar_roots differs on master1/);
  t.notMatch(await check(second), "db1", "the health port names no path");
  const shown = [first.master.output, second.master.output, JSON.stringify(await clusterStatus(second))].join();
  const hashes = ["hex", "base64"].map((form) => createHash("sha256").update(secret).digest(form));
  for (const text of [secret, ...hashes]) t.notOk(shown.includes(text));

  rmSync(second.path("files/z.sls"));
  second.write("pillar/db1.sls", secret);
  second.configure({ sharedsecret: secret });
  await second.run("brine-master", ["reload"]);
  for (const site of members) t.ok(await eventually(async () => (await check(site)).startsWith("[+]")));
});

t.test("what one member is given, all have", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2, { file_recv: true, order_masters: true });
  const [first, second] = cluster.members;
  const [minion, syndic] = [await first.createSimulated("web1"), await first.createSimulated("syndic1")];
  first.write("cache/syndics/syndic1", "");
  second.write("cache/syndics/syndic2", "");
  await first.startBrine();
  await startAll(cluster, undefined, [second]);

  await t.test("a pushed file, also when its chunks go to different members", async (t) => {
    const moved = await second.startSimulated("web1", { accept: false, subscribe: false });
    await minion.signInUntilAccepted();
    const push = (from, loc, data) => from.ask({ cmd: "_file_recv", path: ["etc", "motd"], loc, data });
    const holds = (site, text) => readFileSync(site.path("cache/minions/web1/files/etc/motd"), "utf8") === text;
    t.equal(await push(minion, 0, "hello "), true);
    await eventually(() => holds(second, "hello "));
    t.equal(await push(moved, 6, "world"), true);
    t.ok(await eventually(() => holds(first, "hello world") && holds(second, "hello world")));
  });

  await t.test("the list of syndics, and the minions that a syndic expects", async (t) => {
    const has = (site, id) => existsSync(site.path("cache/syndics", id));
    await eventually(() => has(second, "syndic1") && has(first, "syndic2"));
    await syndic.signInUntilAccepted();
    const { jid } = await second.publish({ tgt: "web1" });
    const events = [{ tag: `salt/job/${jid}/new`, data: { jid, minions: ["below1"] } }];
    await syndic.ask({ cmd: "_minion_event", pretag: "syndic/syndic1", events });
    t.ok(
      await eventually(async () => (await second.run("brine-run", ["jobs.list_job", jid])).stdout.includes("below1")),
    );
    rmSync(second.path("cache/syndics/syndic2"));
    t.ok(await eventually(() => !has(first, "syndic2")), "a removal too");
  });

  await t.test("the job record of a runner", { skip: withoutSalt }, async (t) => {
    const bus = await second.listen();
    await first.runStock(NEWEST, "salt-run", ["test.arg", "shared-result"]);
    const { jid } = (await bus.waitFor(/^salt\/run\/\d+\/ret$/)).data;
    const lookUp = async (site) => (await site.run("brine-run", ["jobs.list_job", jid, "--out=json"])).stdout;
    t.match(await lookUp(second), "shared-result");
    t.equal(await lookUp(second), await lookUp(first));
  });
});
