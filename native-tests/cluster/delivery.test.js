// The delivery record in a cluster. Each minion sends its requests to one member, and subscribes where the test says.
import { existsSync } from "node:fs";
import { jetstreamManager } from "@nats-io/jetstream";
import t from "tap";
import { NATS_LOGIN } from "../../harness/cluster.js";
import { Rig, startRig } from "../delivery/rig.js";
import { eventually } from "../support/index.js";
import { keylessClient, smallCluster, startAll, withoutNats } from "./helpers.js";

t.test("delivery in a cluster", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2);
  const [one, two] = (await startAll(cluster)).map((site) => new Rig(site));
  await Promise.all([one.listen(), two.listen()]);
  const roaming = new Rig(one.site);
  const at = ({ site }, act) => {
    roaming.site = site;
    return act();
  };
  const minion = (id, options) => at(one, () => roaming.minion(id, options));
  const statesAre = (rig, jid, expected) =>
    eventually(async () => JSON.stringify(await rig.states(jid)) === JSON.stringify(expected), {
      what: `${JSON.stringify(expected)} on ${rig.site.name}`,
    });
  const [mover, laptop] = [await minion("mover"), await minion("laptop", { isAway: true })];

  await t.test("a minion that changes members gets what it missed, in order", async (t) => {
    const written = await two.publish("mover");
    await eventually(() => mover.timesWritten(written));
    await mover.disconnect();
    const missed = [await one.publish("mover"), await two.publish("mover"), await one.publish("mover")];
    mover.jobs.length = 0;
    await at(two, () => mover.connect());
    const jids = mover.jobs.filter(({ fun }) => fun === "test.ping").map(({ jid }) => jid);
    t.strictSame(jids, [written, ...missed], "the first is a repeat, which the same process drops");
    for (const jid of jids) await mover.answer(jid);
    t.ok((await one.control("present")).some(([id]) => id === "mover"));
  });

  await t.test("a restart that one member saw keeps the other from sending a job again", async (t) => {
    const jid = await two.publish("mover");
    await eventually(() => mover.timesWritten(jid));
    await at(one, () => mover.start());
    await at(two, () => mover.connect());
    t.equal(mover.timesWritten(jid), 1);
    t.strictSame(await one.giveUp(jid), { mover: "uncertain: restarted" });
  });

  await t.test("did not run holds on every member, and two retries at once run the job once", async (t) => {
    const jid = await one.publish("laptop");
    t.strictSame(await two.giveUp(jid), { laptop: "did-not-run: not-connected" });
    await statesAre(one, jid, { laptop: "did-not-run: not-connected" });
    await at(one, () => laptop.connect());
    t.equal(laptop.timesWritten(jid), 0);
    for (const { bus } of [one, two]) t.equal(bus.matching(`salt/job/${jid}/delivery`).length, 1);

    const replies = await Promise.all([one, two].map((rig) => rig.ask({ cmd: "brine_publish", retry_of: jid })));
    const retries = replies.flatMap(({ load }) => load?.jid ?? []);
    t.equal(retries.length, 1);
    await laptop.sync();
    t.equal(laptop.timesWritten(retries[0]), 1);
    await laptop.answer(retries[0]);
    await laptop.disconnect();
  });

  const waiting = {};
  await t.test("a job that waits is listed and cancelled on another member", async (t) => {
    for (const name of ["kept", "cancelled"]) waiting[name] = await one.wait("laptop");
    t.match(
      await two.control("waiting-jobs"),
      Object.values(waiting).map((jid) => ({ jid, waiting: ["laptop"] })),
    );
    t.strictSame(await two.control("cancel-job", { jid: waiting.cancelled }), { cancelled: ["laptop"], sent: [] });
    t.equal((await one.control("waiting-jobs")).length, 1);
  });

  await t.test("a dead member's subscriber counts as written to, and what waits outlives every member", async (t) => {
    await two.site.master.kill();
    const jid = await one.publish(["laptop", "mover"]);
    t.strictSame(await one.states(jid), { laptop: "waiting", mover: "sent" });
    await one.ask({ cmd: "brine_delivery", jid, give_up: ["laptop"] });
    await at(one, () => mover.connect());
    t.equal(mover.timesWritten(jid), 1);
    await mover.answer(jid);

    await one.site.master.kill();
    await two.site.startBrine();
    await statesAre(two, jid, { laptop: "did-not-run: not-connected", mover: "returned" });
    await at(two, async () => (await laptop.start()).connect());
    await eventually(() => laptop.timesWritten(waiting.kept));

    // Its own disk knows only of a job that waits.
    await one.site.startBrine();
    await at(one, async () => (await laptop.start()).connect());
    t.strictSame(
      [waiting.kept, waiting.cancelled, jid].map((each) => laptop.timesWritten(each)),
      [1, 0, 0],
    );
    t.match(await one.control("waiting-jobs"), [{ jid: waiting.kept, waiting: [], sent: ["laptop"] }]);
  });

  await t.test("on streams without a record, as Brine 0.1 left them, nothing in doubt is sent", async (t) => {
    await laptop.disconnect();
    const jid = await two.wait("laptop");
    await one.site.master.stop();
    const { streams } = await jetstreamManager(await keylessClient(cluster));
    await streams.delete("brine-record");
    await streams.update("brine-journal", { max_msgs: 20, max_age: 3600e9 });
    await streams.update("brine-journal", { max_msgs: -1 });
    await one.site.startBrine();
    await statesAre(two, jid, { laptop: "uncertain: unrecorded" });
    await at(one, () => laptop.connect());
    t.equal(laptop.timesWritten(jid), 0);
    t.equal((await streams.info("brine-journal")).config.max_age, 0);
  });
});

t.test(
  "a lone master that joins a cluster names the jobs that waited, and ends them",
  { skip: withoutNats },
  async (t) => {
    const [cluster, rig] = await Promise.all([smallCluster(t, 0), startRig(t)]);
    await rig.minion("laptop", { isAway: true });
    const jid = await rig.wait("laptop");
    const record = rig.site.path("cache/brine/deliveries");
    t.ok(existsSync(record));
    rig.site.configure({ brine: { cluster: { nats: [`nats://127.0.0.1:${cluster.nats[0].port}`], ...NATS_LOGIN } } });
    await rig.restart();
    t.match(await rig.site.master.waitForLog(/will not be sent/), { jids: [jid] });
    t.notOk(existsSync(record));
  },
);

t.test("a job that waits is not sealed with an AES key that a removed minion has", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 1, { brine: { keys: { rotation_gap_seconds: 600 } } });
  const [site] = await startAll(cluster);
  const rig = new Rig(site);
  await rig.listen();
  const [web1, removed] = [await rig.minion("web1"), await rig.minion("removed")];
  await site.run("brine-key", ["-y", "-d", "removed"]);
  const jid = await rig.wait("web1");
  await eventually(() => web1.timesWritten(jid));
  t.ok(await eventually(() => rig.bus.matching("key").length === 1), "the key was replaced within the gap");
  await web1.sync();
  t.equal(removed.timesWritten(jid), 0);
});
