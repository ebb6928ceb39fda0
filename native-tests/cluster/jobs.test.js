import { readdirSync, rmSync } from "node:fs";
import { jetstreamManager } from "@nats-io/jetstream";
import t from "tap";
import { eventually, NEWEST, withoutSalt } from "../support/index.js";
import { logins, PASSWORD, PROBE_REACTION, reactorListens } from "../workers/helpers.js";
import { clusterStatus, enrol, keylessClient, notReady, smallCluster, startAll, withoutNats } from "./helpers.js";

const LARGE = "0123456789".repeat(500_000);
const lookUp = async (site, jid) => (await site.run("brine-run", ["jobs.lookup_jid", jid, "--out=json"])).json;
const targeted = async (site, ...args) => (await site.run("brine", [...args, "--preview-target", "--out=json"])).json;

t.test("jobs and data in a cluster", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 3, { member: { cuttable: true }, peer: { m1: ["test.ping"] } });
  const [first, second, third] = await startAll(cluster);
  const functions = { "test.large": () => LARGE, "test.length": ({ args }) => args[0].length };
  const minions = await Promise.all(
    cluster.members.map((site, index) => enrol(site, `m${index + 1}`, { functions, grains: { rack: index + 1 } })),
  );
  const ran = (minion) => minion.jobs.map(({ jid }) => jid);
  const answered = (jid, by = minions) =>
    eventually(() => by.every(({ returned }) => returned.includes(jid)), { intervalMs: 20 });

  await t.test("jobs from all members at once leave every member in one order, with unique jids", async (t) => {
    const published = await Promise.all(Array.from({ length: 30 }, (_, n) => cluster.members[n % 3].publish()));
    const jids = published.map(({ jid }) => jid);
    await eventually(() => minions.every(({ returned }) => returned.length === jids.length));
    t.equal(new Set(jids.map((jid) => jid.slice(-2))).size, 3, "each member has its own last digits");
    t.same(ran(minions[0]).sort(), jids.sort());
    for (const minion of minions) t.same(ran(minion), ran(minions[0]));
    t.same(
      minions.flatMap(({ errors }) => errors),
      [],
      "no minion saw a serial that did not rise",
    );
  });

  await t.test("large jobs and returns reach the caller on any member, and can be looked up on any", async (t) => {
    const { jid } = await first.publish({ tgt: "m3", fun: "test.length", arg: [LARGE.slice(0, 2_000_000)] });
    await answered(jid, [minions[2]]);
    await eventually(async () => (await lookUp(second, jid)).m3 === 2_000_000);
    const { json } = await first.run("brine", ["m2", "test.large", "--out=json", "-t", "30"]);
    t.ok(json.m2 === LARGE);
    await eventually(async () => (await lookUp(third, minions[1].jobs.at(-1).jid)).m2 === LARGE);
  });

  await t.test("each event shows once on every member's bus", async (t) => {
    const buses = await Promise.all(cluster.members.map((site) => site.listen()));
    const { jid } = await second.publish({ tgt: "m1" });
    await answered(jid, [minions[0]]);
    await minions[0].ask({ cmd: "_minion_event", tag: "deploy/done", data: {} });
    for (const bus of buses) {
      await bus.waitFor("deploy/done");
      const counts = [`salt/job/${jid}/new`, `salt/job/${jid}/ret/m1`, "deploy/done"].map(
        (tag) => bus.matching(tag).length,
      );
      t.same(counts, [1, 1, 1]);
    }
  });

  await t.test("grains, mine data, presence, peers' jobs and sessions are shared", async (t) => {
    await eventually(async () => (await targeted(first, "-G", "rack:3")).join() === "m3");
    await minions[1].ask({ cmd: "_mine", data: { "net.ip": "10.0.0.2" } });
    await eventually(
      async () => (await minions[2].ask({ cmd: "_mine_get", tgt: "*", fun: "net.ip" })).m2 === "10.0.0.2",
    );
    await eventually(async () => (await third.metric("brine_minions_connected")) === 3);

    const { jid } = await minions[0].ask({ cmd: "minion_pub", tgt: "m2", fun: "test.ping", arg: [] });
    const elsewhere = await third.startSimulated("m1", { accept: false, subscribe: false });
    await eventually(async () => (await elsewhere.ask({ cmd: "pub_ret", jid })).m2?.ret === true);
    t.not(await elsewhere.send(minions[0].session.envelope({ cmd: "_file_envs" })), "bad load");
    elsewhere.stop();
  });

  await t.test("status shows the members, of which one is the leader", async (t) => {
    const { members } = await clusterStatus(second);
    t.match(
      members,
      ["master1", "master2", "master3"].map((name) => ({ name, state: "ready", subscribers: 1 })),
    );
    t.equal(members.filter(({ duty }) => duty).length, 1);
  });

  await t.test("a member that was cut off sends no old job, and has their returns", async (t) => {
    third.cutOff(true);
    await notReady(third, /cut off/);
    const { jid: missed } = await first.publish();
    await answered(missed, minions.slice(0, 2));
    await third.master.waitForLog(/closing the minions' connections/);
    third.cutOff(false);
    await cluster.settled({ subscribers: 3 });
    await answered((await first.publish()).jid);
    t.notOk(ran(minions[2]).includes(missed));
    t.same(await lookUp(third, missed), { m1: true, m2: true });
  });

  await t.test("a member that was down sends no old job; one that lost its cache is given the data", async (t) => {
    await third.master.kill();
    const { jid: missed } = await first.publish();
    await answered(missed, minions.slice(0, 2));
    t.match(await first.run("brine-master", ["drain"]), { code: 1, stderr: /already out: master3/ });
    t.equal((await first.health("/readyz")).status, 200);

    rmSync(third.cacheDir, { recursive: true });
    const manager = await jetstreamManager(await keylessClient(cluster));
    await manager.streams.update("brine-feed", { max_msgs: 1 });
    await manager.streams.update("brine-feed", { max_msgs: -1 });
    await third.startBrine();
    t.same(await targeted(third, "-G", "rack:2"), ["m2"]);
    t.same(await minions[2].ask({ cmd: "_mine_get", tgt: "*", fun: "net.ip" }), { m2: "10.0.0.2" });
    await cluster.settled({ subscribers: 3 });
    await answered((await first.publish()).jid);
    t.notOk(ran(minions[2]).includes(missed));
  });

  await t.test("of two members that drain at once at most one does, unless forced", async (t) => {
    const results = await Promise.all([first, second].map((site) => site.run("brine-master", ["drain"])));
    t.ok(results.some(({ code, stderr }) => code === 1 && /already out/.test(stderr)));
    for (const site of [first, second]) t.equal((await site.run("brine-master", ["drain", "--force"])).code, 0);
    for (const site of [first, second]) await site.run("brine-master", ["resume"]);
    await cluster.settled({ subscribers: 3 });
  });

  await t.test("when NATS loses everything, the members make the cluster anew", async (t) => {
    const [server] = cluster.nats;
    const rejoins = ({ master }) => master.log.filter(({ msg }) => /joining the cluster anew/.test(msg)).length;
    const before = cluster.members.map(rejoins);
    await server.program.kill();
    await notReady(first, /cut off/);
    rmSync(server.storeDir, { recursive: true });
    await server.start();
    await eventually(() => cluster.members.every((site, index) => rejoins(site) > before[index]));
    await cluster.settled({ subscribers: 3 });
    await answered((await second.publish()).jid);
    for (const minion of minions) t.equal(new Set(ran(minion)).size, minion.jobs.length, "no job ran twice");
  });
});

t.test("Salt's workers in a cluster", { skip: withoutNats || withoutSalt }, async (t) => {
  const cluster = await smallCluster(t, 0);
  const reaction = (name, text) => [cluster.front.write(`reactor/${name}.sls`, text)];
  const echo = "echo: {local.test.echo: [{tgt: web1}, {args: [{text: {{ data.data.word }} }]}]}";
  const reactor = [{ "probe/question": reaction("probe", PROBE_REACTION) }, { "deploy/*": reaction("echo", echo) }];
  const options = { reactor, worker_threads: 1, ...logins({ alice: ["test.ping"] }) };
  const members = [await cluster.addMember(options), await cluster.addMember(options)];
  await startAll(cluster, { salt: NEWEST });
  const leader = (await clusterStatus(members[0])).members.findIndex(({ duty }) => duty);
  const [holder, other] = [members[leader], members[1 - leader]];
  const minion = await enrol(other, "web1");

  await t.test("a reactor fires once for an event on another member", async (t) => {
    const words = ["one", "two", "three"];
    await reactorListens(other, await other.listen());
    const before = minion.jobs.length;
    for (const word of words) {
      await minion.ask({ cmd: "_minion_event", tag: "deploy/web", data: { word } });
      await eventually(() => minion.jobs.at(-1)?.arg[0]?.text === word);
    }
    t.same(
      minion.jobs.slice(before).map(({ arg }) => arg[0].text),
      words,
    );
  });

  await t.test("a token from one member is good on the other", async (t) => {
    const login = { eauth: "sharedsecret", username: "alice", password: PASSWORD };
    const { token } = await holder.clearRequest({ cmd: "mk_token", ...login });
    await eventually(() => readdirSync(other.path("cache/tokens")).length > 0);
    t.has(await other.publish({ key: "", kwargs: { token } }), { minions: ["web1"] });
  });
});
