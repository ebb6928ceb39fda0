// What a lone master writes to minions that come and go, and what it says of them.
import { deepStrictEqual } from "node:assert";
import t from "tap";
import { eventually, eventuallyPasses, signal } from "../support/index.js";
import { LONG, startRig } from "./rig.js";

const rig = await startRig(t, {
  gather_job_timeout: 1,
  sudo_acl: true,
  publisher_acl: { bob: ["test.true"] },
  brine: { publish: { hold_seconds: 300 } },
});
const { site } = rig;
const missed = (labels) => site.metric("brine_job_targets_missed_total", labels);

t.test("a minion that comes back gets what it missed, in order and once, and delays nobody", async (t) => {
  const [here, away] = [await rig.minion("here"), await rig.minion("away", { isAway: true })];
  const reply = await site.publish({ tgt: ["here", "away"], tgt_type: "list" });
  t.match(reply, { deadline_ms: 300_000, dropped: ["away"], gone: undefined });
  const jids = [reply.jid, await rig.publish("away"), await rig.publish("[ha]*")];
  const forOthers = await rig.publish("here");
  await here.sync();
  await here.answer(reply.jid);
  t.strictSame(await rig.states(reply.jid), { away: "waiting", here: "returned" });

  await away.start();
  await away.connect();
  const late = away.jobs.filter(({ jid }) => jids.includes(jid));
  t.strictSame(
    late.map(({ jid }) => jid),
    jids,
  );
  t.equal(late[2].tgt, "[ha]*", "its target is unchanged");
  t.equal(away.timesWritten(forOthers), 0);
  t.equal(here.timesWritten(reply.jid), 1);
  t.match((await rig.bus.waitFor(`salt/job/${reply.jid}/delivery`)).data, {
    state: "sent",
    reason: "late",
    ids: ["away"],
  });
  await away.answer(reply.jid);
  t.strictSame(await rig.states(reply.jid), { away: "returned", here: "returned" });
});

t.test("after the deadline the job is never sent, and the minion is named", async (t) => {
  const minion = await rig.minion("late", { isAway: true });
  const before = await missed({ state: "did-not-run" });
  const jid = await rig.publish("late", { deadline_ms: 1 });
  const { data } = await rig.bus.waitFor(`salt/job/${jid}/delivery`);
  t.match(data, { jid, state: "did-not-run", reason: "not-connected", detail: /not connected/, ids: ["late"] });
  t.ok((await missed({ state: "did-not-run" })) > before);
  await minion.connect();
  t.equal(minion.timesWritten(jid), 0);
  t.strictSame(await rig.states(jid), { late: "did-not-run: not-connected" });
});

t.test("stock salt's find_job brings the deadline forward, and names those that do not answer", async (t) => {
  const [busy] = [
    await rig.minion("ask-busy"),
    await rig.minion("ask-frozen"),
    await rig.minion("ask-off", { isAway: true }),
  ];
  const { jid } = await site.publish({ tgt: "ask-*" });
  const own = await rig.publish("ask-off");
  const question = await site.publish({ tgt: "ask-*", fun: "saltutil.find_job", arg: [jid] });
  await busy.answer(question.jid, { jid, pid: 1 });
  await site.publish({ tgt: "ask-off", fun: "saltutil.find_job", arg: [own] });
  const expected = {
    "ask-busy": "uncertain: no-return",
    "ask-frozen": "uncertain: no-answer",
    "ask-off": "did-not-run: not-connected",
  };
  await eventuallyPasses(async () => deepStrictEqual(await rig.states(jid), expected));
  t.strictSame(
    rig.bus
      .matching(`salt/job/${jid}/delivery`)
      .flatMap(({ data }) => data.ids)
      .sort(),
    ["ask-frozen", "ask-off"],
  );
  t.strictSame(rig.bus.matching(`salt/job/${question.jid}/delivery`), []);
  t.strictSame(await rig.states(own), { "ask-off": "waiting" }, "a caller's own deadline stands");
  await busy.answer(jid);
  t.match(await rig.states(jid), { "ask-busy": "returned" });
});

t.test("a job is sent again only if the minion is certain to drop a repeat", async (t) => {
  const cases = {
    same: [(minion) => minion.signIn(), 2, "no-answer"],
    restarted: [(minion) => minion.start(), 1, "restarted"],
    "salt-call": [
      async ({ id }) => (await site.startSimulated(id, { subscribe: false })).signInUntilAccepted(),
      1,
      "restarted",
    ],
    resources: [
      (minion) => minion.process.request({ cmd: "_register_resources", resources: { dummy: ["d1"] } }),
      1,
      "not-repeatable",
    ],
  };
  for (const [id, [meanwhile, times, reason]] of Object.entries(cases)) {
    const minion = await rig.minion(id);
    const jid = await rig.publish([id]);
    await minion.sync();
    await minion.disconnect();
    await meanwhile(minion);
    await minion.connect();
    t.equal(minion.timesWritten(jid), times, id);
    t.strictSame(await rig.giveUp(jid), { [id]: `uncertain: ${reason}` });
  }
});

t.test("nor after 50 more jobs that could match it", async (t) => {
  const minion = await rig.minion("window", { grains: { role: "window" } });
  await rig.minion("other", { grains: { role: "other" } });
  const [tooOld, lastInTime] = [await rig.publish("window"), await rig.publish("window")];
  for (let count = 0; count < 20; count++) await rig.publish("other");
  for (let count = 0; count < 48; count++) await rig.publish("role:other", { tgt_type: "grain" });
  await minion.sync();
  await minion.connect({ sync: false });
  await eventually(() => minion.timesWritten(lastInTime) === 2);
  t.equal(minion.timesWritten(tooOld), 1);
});

t.test("a job under a key that the minion never got is sealed again, whatever its token", async (t) => {
  const minion = await rig.minion("paused", { signIns: 1 });
  let resume;
  minion.paused = new Promise((resolve) => (resume = resolve));
  await rig.rotate();
  const jid = await rig.publish("paused");
  await rig.rotate();
  resume();
  await eventually(() => minion.timesWritten(jid) > 0);
  await minion.sync();
  t.equal(minion.timesWritten(jid), 1);
});

t.test("a job that a frozen publish daemon never took is sent once by the next", async (t) => {
  const minion = await rig.minion("frozen-port", { signIns: 1 });
  const [pid] = site.master.descendants(/publish-daemon/);
  signal(pid, "SIGSTOP");
  const { jid } = await site.publish({ tgt: "frozen-port", ...LONG });
  signal(pid, "SIGKILL");
  await minion.signIn();
  await minion.sync();
  t.equal(minion.timesWritten(jid), 1);
});

t.test("a caller gives up absent minions, but only those of its own job", async (t) => {
  const [, away] = [await rig.minion("up-here"), await rig.minion("up-away", { isAway: true })];
  await site.createSimulated("up-never");
  await eventually(async () => (await site.publish({ tgt: "up-*" })).gone?.includes("up-never"));
  const jid = await rig.publish("up-*");
  const request = { cmd: "brine_delivery", jid, give_up: ["up-here", "up-away"] };
  t.match(await site.clearRequest({ ...request, key: "wrong" }), { error: { name: "AuthenticationError" } });
  t.match(await rig.ask({ ...request, user: "sudo_bob" }), { error: { name: "AuthorizationError" } });
  t.match((await rig.ask(request)).targets, {
    "up-away": { state: "did-not-run", reason: "not-connected" },
    "up-here": { state: "sent" },
    "up-never": { state: "waiting" },
  });
  await away.connect();
  t.equal(away.timesWritten(jid), 0);
});

t.test("a link that breaks after the deadline names the minion for the job that it may have swallowed", async (t) => {
  const [broken, sound] = [await rig.minion("swallow-broken"), await rig.minion("swallow-sound")];
  const [jid, answered] = [await rig.publish("swallow-*"), await rig.publish("swallow-broken")];
  await Promise.all([broken.sync(), sound.sync()]);
  await broken.answer(answered);
  const short = await rig.publish("swallow-*", { deadline_ms: 1000 });
  await eventually(async () => (await rig.states(short))["swallow-broken"] === "uncertain: no-return");
  await broken.disconnect();
  const { data } = await rig.bus.waitFor(`salt/job/${short}/delivery`);
  t.match(data, { state: "uncertain", reason: "disconnected", ids: ["swallow-broken"] });
  t.equal((await rig.states(short))["swallow-sound"], "uncertain: no-return");
  t.equal((await rig.states(jid))["swallow-broken"], "sent", "an open job can still be sent again");
  t.strictSame(rig.bus.matching(`salt/job/${answered}/delivery`), []);
});

t.test("a deltaproxy is caught up, and the ids behind it are never said not to have run", async (t) => {
  site.write("pillar/top.sls", "base:\n  control: [control]\n  device: [device]\n");
  site.write("pillar/control.sls", "proxy: {proxytype: deltaproxy, ids: [device]}\n");
  site.write("pillar/device.sls", "proxy: {proxytype: dummy}\n");
  const control = await rig.minion("control", { isAway: true });
  await (await site.startSimulated("device", { subscribe: false })).refreshPillar();
  const jid = await rig.publish("device");
  await control.connect();
  t.equal(control.timesWritten(jid), 1);
  t.strictSame(await rig.giveUp(jid), { device: "uncertain: relayed" });
});

t.test("nor is any id while a nameless subscriber gets the job", async (t) => {
  await rig.minion("maybe", { isAway: true });
  const close = await rig.nameless();
  t.strictSame(await rig.giveUp(await rig.publish("maybe")), { maybe: "uncertain: nameless-subscriber" });
  close();
});

t.test("a syndic gets the jobs that it missed, and never a repeat", async (t) => {
  const top = await startRig(t, { order_masters: true, job_cache: false, brine: { syndics: ["syndic"] } });
  const syndic = await top.minion("syndic");
  const own = await top.minion("own");
  await top.site.createSimulated("below");
  const written = await top.publish("below*");
  await syndic.sync();
  await syndic.disconnect();
  const late = await top.publish("below*");
  await syndic.connect();
  await syndic.disconnect();
  await syndic.connect();
  t.strictSame(
    [written, late].map((jid) => syndic.timesWritten(jid)),
    [1, 1],
  );
  const jid = await top.publish(["below", "own"]);
  await own.answer(jid);
  t.strictSame(await top.giveUp(jid), { below: "uncertain: relayed", own: "returned" }, "also with job_cache off");
  await top.restart();
  t.strictSame(await top.states(jid), { below: "uncertain: relayed", own: "returned" }, "and after a restart");
});
