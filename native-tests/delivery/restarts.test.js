// The delivery record across restarts, crashes and faults of its disk, and the jobs that wait in it.
import { appendFileSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import t from "tap";
import { Journal } from "../../dist/jobs/delivery/journal.js";
import { eventually, newKeyPair, run, runOrThrow, tempDir } from "../support/index.js";
import { startRig } from "./rig.js";

const KILL = { signal: "SIGKILL" };
const canMount = (await run("unshare", ["-rm", "mount", "-t", "tmpfs", "tmpfs", "/tmp"])).code === 0;

t.test("one SIGKILL of the master", async (t) => {
  const rig = await startRig(t, { brine: { publish: { absent_seconds: 300 } } });
  const { site } = rig;
  const [here, restarted] = [await rig.minion("here"), await rig.minion("restarted")];
  const away = {};
  for (const id of ["away", "told", "laptop", "replaced", "cancelled"])
    away[id] = await rig.minion(id, { isAway: true });
  await site.createSimulated("never");
  const ordinary = await rig.publish(["here", "restarted", "away", "told"]);
  await rig.ask({ cmd: "brine_delivery", jid: ordinary, give_up: ["told"] });
  const waiting = await rig.wait(["here", "laptop", "replaced", "cancelled"], { arg: ["secret"] });
  const second = await rig.wait("laptop");
  await eventually(() => here.timesWritten(waiting) > 0);
  await here.answer(waiting);
  t.strictSame(await rig.control("cancel-job", { jid: waiting, ids: ["cancelled"] }), {
    cancelled: ["cancelled"],
    sent: [],
  });
  await restarted.disconnect();
  await restarted.start();
  t.equal(statSync(site.path("cache/brine/deliveries")).mode & 0o777, 0o600);

  await site.master.stop(KILL);
  const keys = await newKeyPair();
  site.acceptKey("replaced", keys.publicKey);
  await site.startBrine();
  await rig.listen();
  t.match(await site.publish({ tgt: ["laptop", "never"], tgt_type: "list" }), { dropped: ["laptop"], gone: ["never"] });
  t.match(await rig.control("waiting-jobs"), [
    { jid: waiting, fun: "test.ping", waiting: ["laptop"], sent: [] },
    { jid: second, waiting: ["laptop"] },
  ]);

  await away.laptop.start();
  await away.replaced.start({ keys });
  const all = [here, restarted, ...Object.values(away)];
  await here.sync();
  for (const minion of all.slice(1)) await minion.connect();
  await eventually(() => away.laptop.timesWritten(second) > 0);
  for (const minion of all) await minion.sync();
  const written = (jid) =>
    Object.fromEntries(all.filter((it) => it.timesWritten(jid)).map((it) => [it.id, it.timesWritten(jid)]));
  t.strictSame(written(ordinary), { here: 2, restarted: 1, away: 1 });
  t.strictSame(written(waiting), { here: 1, laptop: 1 });
  t.strictSame(
    away.laptop.jobs.map(({ jid }) => jid).filter((jid) => [waiting, second].includes(jid)),
    [waiting, second],
  );
  await away.laptop.answer(waiting);
  t.strictSame(await rig.states(waiting), {
    cancelled: "did-not-run: cancelled",
    here: "returned",
    laptop: "returned",
    replaced: "did-not-run: key-removed",
  });
  t.strictSame(rig.bus.matching(/probe/), [], "a probe fires no event");

  await here.disconnect();
  await site.master.stop();
  // As a stock master does at its start. The minion may have restarted under that master, unseen.
  rmSync(site.path(`cache/.${userInfo().username}_key`));
  await site.startBrine();
  await here.connect();
  t.equal(here.timesWritten(ordinary), 2, "nothing is sent again after another master has run");
  t.match(await rig.states(ordinary), { here: "uncertain: unrecorded" });
  t.strictSame(await rig.states(second), { laptop: "sent" }, "but jobs that wait go on");

  await site.master.stop();
  const path = site.path("cache/brine/deliveries");
  writeFileSync(path, readFileSync(path, "utf8").replace('"subscribe"', '"subscriBe"'));
  await site.startBrine();
  t.strictSame(await rig.states(second), { laptop: "uncertain: unrecorded" }, "a damaged record is not believed");
});

t.test("jobs that wait", async (t) => {
  const publish = { waiting_jobs: 2, waiting_bytes: 4096 };
  const rig = await startRig(t, { keep_jobs_seconds: 1, loop_interval: 1, brine: { publish } });
  const [deaf, off] = [await rig.minion("deaf"), await rig.minion("off", { isAway: true })];
  deaf.answersProbes = false;
  const jid = await rig.wait(["deaf", "off"]);
  await eventually(() => deaf.probes.length > 0);
  await deaf.sync();
  t.equal(deaf.timesWritten(jid), 0, "a connection that answers no ping is not written to");
  await off.answer(deaf.probes[0]);
  await deaf.disconnect();
  await deaf.connect();
  await deaf.answer(deaf.probes[0]);
  await eventually(() => deaf.probes.length > 1);
  await deaf.sync();
  t.equal(deaf.timesWritten(jid), 0, "nor on another's answer, or one for an earlier connection");

  await t.rejects(rig.wait("off", { arg: ["x".repeat(4096)] }), /waiting_bytes/);
  for (const deliver_within_ms of [0, 31 * 86_400_000, "soon"]) {
    await t.rejects(rig.wait("off", { deliver_within_ms }), /from 1 second to 30 days/);
  }
  const short = await rig.wait("deaf", { deliver_within_ms: 1000 });
  t.match((await rig.bus.waitFor(`salt/job/${short}/delivery`)).data, { state: "did-not-run", reason: "unresponsive" });
  const cancelled = await rig.wait("off");
  await t.rejects(rig.wait("off"), /waiting_jobs/);
  t.strictSame(await rig.control("cancel-job", { jid: cancelled }), { cancelled: ["off"], sent: [] });
  await t.rejects(rig.control("cancel-job", { jid: cancelled }), { code: "NO_SUCH_WAITING_JOB" });

  rmSync(rig.site.path("pki/minions/deaf"));
  await rig.bus.waitFor(({ tag, data }) => tag === `salt/job/${jid}/delivery` && data.reason === "key-removed");
  await eventually(() => rig.cache.job(short) === undefined, { what: "a later job to expire" });
  t.equal(rig.cache.job(jid)?.get("fun"), "test.ping", "it outlasts keep_jobs_seconds");
  await off.connect();
  await eventually(() => off.timesWritten(jid) > 0);
  t.equal(off.timesWritten(cancelled), 0);
});

t.test(
  "past queue_length, the oldest ordinary job is given up, and jobs that wait still arrive in order",
  async (t) => {
    const rig = await startRig(t, { brine: { publish: { queue_length: 1 } } });
    const laptop = await rig.minion("laptop", { isAway: true });
    const jids = [await rig.wait("laptop"), await rig.wait("laptop"), await rig.wait("laptop")];
    const [older, newer] = [await rig.publish("laptop"), await rig.publish("laptop")];
    t.match((await rig.bus.waitFor(`salt/job/${older}/delivery`)).data, { state: "did-not-run", reason: "overflow" });
    t.strictSame(await rig.states(newer), { laptop: "waiting" });

    await laptop.connect({ sync: false });
    const written = () => laptop.jobs.map(({ jid }) => jid).filter((jid) => jids.includes(jid));
    await eventually(() => written().length >= jids.length);
    t.strictSame(written(), jids);
    t.ok(await rig.site.metric("brine_publications_total", { outcome: "queue-full" }));
  },
);

t.test("faults of the record's disk", { skip: !canMount && "this kernel allows no private mounts" }, async (t) => {
  const mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && exec sleep 600';
  const rig = await startRig(t);
  const { site } = rig;
  const folder = site.path("cache/brine");
  await site.master.stop();
  // The mount must outlive the master, so another process holds it.
  const holder = site.spawn("unshare", ["-rm", "sh", "-c", mount, folder]);
  await holder.waitForOutput(/mounted/);
  const wrapper = ["nsenter", "-t", String(holder.pid), "-U", "-m", "--preserve-credentials"];
  const shell = (script) => runOrThrow(wrapper[0], [...wrapper.slice(1), "sh", "-c", `cd "$0" && ${script}`, folder]);
  const recordIs = (sign) =>
    eventually(async () => (await site.health("/readyz?verbose")).body.includes(`[${sign}] delivery_record`));
  await site.startBrine({ wrapper });
  const [away, laptop] = [await rig.minion("away", { isAway: true }), await rig.minion("laptop", { isAway: true })];
  const [before, waiting] = [await rig.publish("away"), await rig.wait("laptop")];

  await shell("cat /dev/zero > filler; true");
  const during = await rig.publish("away", { arg: ["x".repeat(10_000)] });
  await recordIs("!");
  await t.rejects(rig.wait("laptop"), /ENOSPC/);
  await t.rejects(rig.control("cancel-job", { jid: waiting }), { code: "DELIVERY_UNRECORDED" });
  await away.connect();
  t.strictSame(
    [before, during].map((jid) => away.timesWritten(jid)),
    [1, 1],
    "jobs are caught up from memory",
  );
  await laptop.connect();
  await eventually(() => laptop.probes.length > 0);
  await laptop.sync();

  await away.disconnect();
  await away.start();
  t.equal(laptop.timesWritten(waiting), 0, "a job that waits is not sent unrecorded");
  await site.master.stop(KILL);
  await site.startBrine({ wrapper });
  await away.connect();
  t.equal(away.timesWritten(before), 1, "a write that could not be recorded is not made again");
  t.strictSame(await rig.states(before), { away: "uncertain: unrecorded" });

  await shell("rm filler");
  await recordIs("+");
  await eventually(() => laptop.timesWritten(waiting) > 0, { what: "the job that waits to go out" });
  await laptop.answer(waiting);
  await away.disconnect();
  const kept = await rig.publish("away");
  await site.master.stop(KILL);
  await shell('mount -o remount,ro "$0"');
  await site.startBrine({ wrapper });
  await away.connect();
  t.equal(away.timesWritten(kept), 1, "on a read-only disk too");
  await site.master.stop(KILL);
  await shell('mount -o remount,rw "$0"');
  await site.startBrine({ wrapper });
  await away.start();
  await away.connect();
  t.equal(away.timesWritten(kept), 1);
  t.strictSame(await rig.states(kept), { away: "uncertain: unrecorded" });
});

t.test("the journal says what it may lack", async (t) => {
  const cachedir = tempDir(t);
  const open = (key = "key", boot = "boot") => new Journal({ cachedir, sock_dir: cachedir }, key, boot);
  const change = { type: "lapse", before: 1 };
  t.equal(open().read(), undefined);
  const journal = open();
  journal.rewrite([]);
  journal.append([change], false);
  appendFileSync(journal.path, "cut sho");
  t.strictSame(open().read(), { snapshot: [], changes: [change], mayLack: "nothing" }, "a SIGKILL loses nothing");

  const afterBoot = () => open("key", "another boot").read().mayLack;
  t.equal(afterBoot(), "unflushed", "a power cut may");
  journal.rewrite([]);
  journal.close();
  t.equal(afterBoot(), "nothing", "unless the master had stopped");
});
