// Orders of faults that the seeded schedules meet too seldom. Each is played under all the checks of the simulation.
import t from "tap";
import { Stream } from "../../dist/cluster/nats/stream.js";
import { seeded, World } from "./simulation/schedule.js";

/** Its network never loses or holds up a message by chance. */
async function begin() {
  const random = seeded(1);
  const world = new World(() => 0.02 + random() * 0.98);
  await world.begin();
  return world;
}

async function until(world, condition) {
  const end = world.timeline.now + 30_000;
  while (!condition()) {
    if (world.timeline.now > end) throw new Error(`never came true: ${condition}`);
    await world.pass(1);
  }
}

/** NATS stores the key, and the member is cut off before it hears of that. */
async function acceptUnanswered(world, host, id) {
  const { lastSeq } = world.nats.open("state");
  world.accept(host, id);
  await until(world, () => world.nats.open("state").lastSeq > lastSeq);
  host.cutOff(true);
  host.joiner.session.connection.store.reset();
}

const leaderOf = (world) => world.hosts.find(({ leadership }) => leadership.held);
const keysOf = (world, id) => world.hosts.map(({ keys }) => keys.accepted(id)?.pem);

t.test("a member that is paused across a rollback drops the lost entries that it was pushed", async (t) => {
  const world = await begin();
  const [first, paused] = world.hosts;
  paused.process.pause();
  await world.pass(100);
  const restore = world.nats.backUp();
  void world.fleet.publish(first);
  await world.pass(300);
  world.loseData(restore);
  await world.pass(3000);
  paused.process.resume(false);
  await world.finish();
  t.equal(new Set(world.hosts.map(({ jobs }) => jobs.record.jobs.size)).size, 1, "all have the same jobs");
});

t.test("a member that never read the lost entries sends no job before its peers could tell it", async (t) => {
  const world = await begin();
  const [witness, unaware, other] = world.hosts;
  const [minion] = world.fleet.minions;
  minion.drop(60_000);
  await world.pass(500);
  void world.fleet.publish(witness);
  await world.pass(500);
  unaware.cutOff(true);
  await world.pass(100);
  const restore = world.nats.backUp();
  world.fleet.giveUp(witness);
  await world.pass(500);
  world.loseData(restore);
  unaware.cutOff(false);
  other.process.pause();
  witness.process.pause();
  minion.drop(0);
  await world.pass(1500);
  for (const host of [witness, other]) host.process.resume(false);
  await world.finish();
  t.equal(minion.ran.size, 0, "the job that was reported as not run");
});

for (const order of ["before", "after"]) {
  t.test(`a job that NATS stored and lost is uncertain, if peers notice ${order} its author is back`, async (t) => {
    const world = await begin();
    const [author, ...witnesses] = world.hosts;
    const { store } = author.joiner.session.connection;
    store.push = () => {};
    store.fetch = () => Promise.reject(new Error("it reads nothing"));
    await world.pass(100);
    const restore = world.nats.backUp();
    const send = t.capture(author.jobs, "send", author.jobs.send);
    void world.fleet.publish(author);
    await until(world, () => witnesses.every(({ jobs }) => jobs.record.jobs.size === 1));
    author.cutOff(true);
    world.loseData(restore);
    if (order === "after") for (const { process } of witnesses) process.pause();
    else await world.pass(2500);
    delete store.push;
    delete store.fetch;
    author.cutOff(false);
    await world.pass(1500);
    for (const { process } of witnesses) process.resume(false);
    await world.finish();
    t.has(await send()[0].returned, { reason: "uncertain" });
  });
}

t.test("a stream that grows back while a member verifies it is still known to have lost entries", async (t) => {
  const world = await begin();
  const { nats } = world;
  const { connection } = world.hosts[0].joiner.session;
  const end = new AbortController();
  const abandon = (reason) => end.abort(reason);
  const place = nats.open("feed");
  const stream = new Stream({ ...connection, ended: end.signal, abandon }, place, { open: () => true, apply() {} });
  const append = () => nats.append("feed", "topic", connection.vault.seal("entry", "place"));
  const restore = nats.backUp();
  stream.follow(0);
  stream.expect(append());
  await until(world, () => stream.cursor === 1);
  restore();
  const fetch = nats.fetch.bind(nats);
  nats.fetch = (kind, seq) => {
    const found = fetch(kind, seq);
    if (kind === "feed" && !found) append();
    return found;
  };
  void stream.verified();
  await until(world, () => stream.isVerified || end.signal.aborted);
  t.equal(end.signal.reason, "NATS has lost entries of feed");
});

t.test("a former leader waits out a successor whose claim NATS has lost", async (t) => {
  const world = await begin();
  const former = leaderOf(world);
  const others = world.hosts.filter((host) => host !== former);
  former.cutOff(true);
  await world.pass(100);
  const restore = world.nats.backUp();
  await until(world, () => others.includes(leaderOf(world)));
  for (const host of others) host.cutOff(true);
  world.loseData(restore);
  former.cutOff(false);
  await until(world, () => leaderOf(world) === former);
  for (const host of others) host.cutOff(false);
  await t.resolves(world.finish());
});

t.test("a member that has just started takes over from a draining leader at once", async (t) => {
  const world = await begin();
  const leader = leaderOf(world);
  const [started, stopped] = world.hosts.filter((host) => host !== leader);
  for (const host of [started, stopped]) void host.stop();
  await until(world, () => !started.isUp && !stopped.isUp);
  const startedAt = world.timeline.now;
  started.start();
  await until(world, () => started.isReady);
  void leader.stop();
  await until(world, () => started.leadership.held);
  t.ok(world.timeline.now - startedAt < 2000);
});

t.test("the late deletion of an id's old key leaves its new key", async (t) => {
  const world = await begin();
  const [first, late] = world.hosts;
  world.accept(first, "a");
  await world.calm();
  late.cutOff(true);
  for (const host of [first, late]) void world.delete(host, "a", "deleted");
  await world.pass(4000);
  world.accept(first, "a");
  await world.pass(100);
  late.cutOff(false);
  await world.finish();
  t.strictSame(keysOf(world, "a"), ["a1", "a1", "a1"]);
});

for (const isLost of [false, true]) {
  t.test(
    `a key stays deleted if its accepter missed NATS's answer${isLost ? ", and NATS lost both" : ""}`,
    async (t) => {
      const world = await begin();
      const [accepter, deleter] = world.hosts;
      const restore = world.nats.backUp();
      await acceptUnanswered(world, accepter, "a");
      await until(world, () => deleter.keys.accepted("a"));
      void world.delete(deleter, "a", "deleted");
      await world.pass(4000);
      if (isLost) world.loseData(restore);
      await world.pass(3000);
      accepter.cutOff(false);
      await world.finish();
      t.strictSame(keysOf(world, "a"), [undefined, undefined, undefined]);
    },
  );
}

t.test("a member that missed NATS's answer to an acceptance can still replace that key", async (t) => {
  const world = await begin();
  const [host] = world.hosts;
  await acceptUnanswered(world, host, "a");
  void world.delete(host, "a", "deleted");
  world.accept(host, "a");
  await world.pass(2900);
  host.cutOff(false);
  await world.finish();
  t.strictSame(keysOf(world, "a"), ["a1", "a1", "a1"]);
});

t.test("two deleted keys of an id stay deleted, though no member knows of both deletions", async (t) => {
  const world = await begin();
  const [first, second, third] = world.hosts;
  const give = (host, pem) => host.keys.write("a", undefined, { key: pem && { state: "accepted", pem } });
  for (const host of world.hosts) t.capture(host.keys, "setAside");
  for (const host of world.hosts) host.cutOff(true);
  give(first, "new");
  give(second, "old");
  give(third, "old");
  await world.pass(3500);
  give(first, undefined);
  give(third, "new");
  world.loseData(() => world.nats.wipe());
  for (const host of [second, first, third]) {
    host.cutOff(false);
    await world.pass(4000);
  }
  await world.finish();
  t.strictSame(keysOf(world, "a"), [undefined, undefined, undefined]);
});

t.test("a key that is accepted while a cut-off member deletes it as pending is set aside", async (t) => {
  const world = await begin();
  const [accepter, late] = world.hosts;
  const setAside = t.capture(late.keys, "setAside");
  accepter.keys.write("a", undefined, { key: { state: "pending", pem: "new" } });
  await world.calm();
  late.cutOff(true);
  late.keys.write("a", undefined, {});
  accepter.keys.write("a", undefined, { key: { state: "accepted", pem: "new" } });
  await world.pass(4000);
  late.cutOff(false);
  await world.finish();
  t.strictSame(keysOf(world, "a"), [undefined, undefined, undefined]);
  t.strictSame(setAside.args(), [["a", "new"]]);
});

t.test("a member that is cut off asks NATS nothing about its streams until it is back", async (t) => {
  const world = await begin();
  const [host] = world.hosts;
  const { connection, journal } = host.joiner.session;
  const isIntact = t.capture(connection.store, "isIntact", connection.store.isIntact);
  host.cutOff(true);
  connection.store.connected = false;
  connection.store.reset();
  await world.pass(1500);
  t.strictSame([journal.stream.isVerified, isIntact().length], [false, 0]);
  host.cutOff(false);
  await until(world, () => journal.stream.isVerified);
  await world.finish();
});

t.test("a key that is deleted before its acceptance is read back is not set aside", async (t) => {
  const world = await begin();
  const [host] = world.hosts;
  const setAside = t.capture(host.keys, "setAside");
  const { lastSeq } = world.nats.open("state");
  world.accept(host, "brief");
  await until(world, () => world.nats.open("state").lastSeq > lastSeq);
  void world.delete(host, "brief", "deleted");
  await world.finish();
  t.strictSame([setAside(), keysOf(world, "brief")], [[], [undefined, undefined, undefined]]);
});
