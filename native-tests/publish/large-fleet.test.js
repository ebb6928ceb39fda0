import t from "tap";
import { eventually } from "../support/index.js";
import { SENT, startRig, subscribeDeaf } from "./rig.js";

const HEARTBEATS = { zmq_heartbeat_ivl: 100, zmq_heartbeat_timeout: 2000 };
const PINGS_PER_TIMEOUT = HEARTBEATS.zmq_heartbeat_timeout / HEARTBEATS.zmq_heartbeat_ivl;

t.jobs = 4;

/** Reads all that it is sent, and answers no heartbeat. */
async function subscribeMute(site) {
  const socket = await subscribeDeaf(site);
  let text = "";
  socket.on("data", (chunk) => (text += chunk.toString("latin1"))).resume();
  return { socket, pings: () => text.split("PING").length - 1 };
}

t.test("in a small fleet, a subscriber that answers no heartbeat is closed", async (t) => {
  const { site } = await startRig(t, { ...HEARTBEATS, fleetSize: () => 9, publish: { large_fleet: 10 } });
  const { socket, pings } = await subscribeMute(site);
  await eventually(() => socket.closed);
  t.ok(pings() > 0);
});

t.test("in a large fleet no answer is timed, and the kernel closes a subscriber that takes no data", async (t) => {
  const rig = await startRig(t, { ...HEARTBEATS, fleetSize: () => 10, publish: { large_fleet: 10 } });
  const { socket, pings } = await subscribeMute(rig.site);
  await eventually(() => pings() > 2 * PINGS_PER_TIMEOUT);
  t.equal(rig.publisher.subscriberCount, 1);
  t.same(rig.records, [], "a fleet that is large from the start needs no second daemon");

  socket.pause();
  for (let job = 0; job < 100; job++) await rig.send("job".padEnd(100_000));
  await eventually(() => rig.publisher.subscriberCount === 0);
  t.same(rig.faults, []);
});

t.test("a fleet that grows large gets one new daemon, and loses no job", async (t) => {
  let size = 9;
  const options = { fleetSize: () => size, publish: { large_fleet: 10 } };
  const { publisher, send, subscribe, records, faults } = await startRig(t, options);
  const received = await subscribe({ reconnectInterval: 500 });
  const firstPid = publisher.daemon.pid;
  size = 10;
  const sent = [];
  const sendNext = async () => t.same(await send(sent[sent.push(`job ${sent.length}`) - 1]), SENT);
  await eventually(async () => (await sendNext()) && publisher.daemon && publisher.daemon.pid !== firstPid);
  await sendNext();
  await eventually(() => received.length >= sent.length);
  t.same(received, sent);

  size = 9;
  await sendNext();
  size = 10;
  await sendNext();
  t.match(records, [{ minions: 10, subscribers: 1, msg: /reached brine.publish.large_fleet/ }]);
  t.same([records.length, faults], [1, []]);
});

t.test("without heartbeats, growth changes nothing", async (t) => {
  let size = 9;
  const options = { zmq_heartbeat_ivl: 0, fleetSize: () => size, publish: { large_fleet: 10 } };
  const { publisher, send, subscribe, records } = await startRig(t, options);
  const { pid } = publisher.daemon;
  size = 10;
  await subscribe();
  t.same([await send("job"), publisher.daemon.pid, records], [SENT, pid, []]);
});
