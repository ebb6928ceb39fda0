import { once } from "node:events";
import { connect as connectTls } from "node:tls";
import t from "tap";
import { eventually } from "../support/index.js";
import { connectRaw, greeting, MIB, SENT, startRig, subscribeDeaf, subscription } from "./rig.js";

t.jobs = 2;

const GREETING_3 = Buffer.concat([Buffer.from("ff00000000000000017f0301", "hex"), Buffer.from("NULL")], 64);
const READY = Buffer.from("\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB", "latin1");

/** Sends jobs of this size until a subscriber has gone, at the pace of the one that reads. Gives their sequences. */
async function sendUntilDeparture({ publisher, publication, departures }, healthy, size) {
  const sequences = [];
  const beforeWrite = (sequence) => sequences.push(sequence) > 0;
  while (departures.length === 0) {
    await publisher.submit(publication(`job ${sequences.length};`.padEnd(size), { beforeWrite }));
    await eventually(() => healthy.length === sequences.length, { intervalMs: 5 });
  }
  return sequences;
}

t.test("a subscriber is known by the name that it gives, if that is text", async (t) => {
  const rig = await startRig(t);
  const { publisher, subscribe, send } = rig;
  const ids = ["web1", "web1", "__proto__", "żółć\n\x1b[2J", "x".repeat(255), undefined];
  const readers = [];
  for (const id of ids) readers.push(await subscribe({ id }));
  for (const name of [Buffer.of(0xff, 0xfe), "\0reserved"]) await subscribeDeaf(rig, name);
  t.same(
    [...publisher.subscribers].map(({ id }) => id),
    [...ids, undefined, undefined],
  );
  t.match(publisher.subscribersNamed("web1"), Array(2).fill({ address: "127.0.0.1", topics: [""] }));
  await send("job");
  t.ok(await eventually(() => readers.every((received) => received.includes("job"))), "and each gets every job");
});

t.test("a greeting may come byte by byte, or from a peer that speaks only ZMTP 3", async (t) => {
  const { site, publisher, send } = await startRig(t);
  const [halting, modern] = [await connectRaw(site), await connectRaw(site)];
  for (const byte of greeting("halting")) {
    halting.setNoDelay().write(Buffer.of(byte));
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
  let text = "";
  modern.on("data", (chunk) => (text += chunk)).write(Buffer.concat([GREETING_3, READY, subscription("")]));
  await eventually(() => publisher.subscriberCount === 2);
  t.equal(publisher.subscribersNamed("halting").length, 1);
  await send("job");
  t.match(await eventually(() => text.includes("job") && text), /NULL.*READY.*PUB.*job/s);
});

t.test("a subscriber that never reads is closed at pub_hwm, and what it was written is known exactly", async (t) => {
  const rig = await startRig(t, { pub_hwm: 10, zmq_heartbeat_ivl: 0 });
  const healthy = await rig.subscribe();
  const { socket, subscriber } = await subscribeDeaf(rig, "deaf");
  const sequences = await sendUntilDeparture(rig, healthy, 200_000);
  const [{ lastWritten, ...departure }] = rig.departures;
  t.same(departure, { subscriber, reason: "pub-hwm" });

  let text = "";
  await once(socket.on("data", (chunk) => (text += chunk)).resume(), "close");
  const written = sequences.filter((sequence) => sequence <= lastWritten);
  t.same(
    text.match(/job \d+;/g),
    written.map((_, n) => `job ${n};`),
  );
  t.equal(rig.publisher.roster.droppedTotal, 11);
  t.same([rig.faults, rig.publisher.subscriberCount], [[], 1]);
});

t.test("at backlog_bytes only the subscriber that is behind is closed", async (t) => {
  const rig = await startRig(t, { publish: { backlog_bytes: 32 * MIB } });
  const healthy = await rig.subscribe();
  await subscribeDeaf(rig, "deaf");
  const sequences = await sendUntilDeparture(rig, healthy, 3 * MIB);
  t.match(rig.departures, [{ subscriber: { id: "deaf" }, reason: "backlog-bytes" }]);
  t.ok(sequences.length > 10);
  t.same(await rig.send("huge".padEnd(33 * MIB)), SENT, "one job may be larger than the bound");
  await eventually(() => healthy.length > sequences.length);
  t.same([rig.faults, rig.departures.length], [[], 1]);
});

t.test("a subscriber that takes no data is slow, then recovers or is closed at the timeout", async (t) => {
  const rig = await startRig(t, { zmq_heartbeat_ivl: 200, zmq_heartbeat_timeout: 3000 });
  const [paused, frozen] = [await subscribeDeaf(rig, "paused"), await subscribeDeaf(rig, "frozen")];
  rig.publisher.roster.on("slow", (slow) => slow.includes(paused.subscriber) && paused.socket.resume());
  const recovered = once(rig.publisher.roster, "recovered");
  // The kernel has room for all of it, so only its table shows that they are behind.
  await rig.send("job".padEnd(MIB));
  t.same(await recovered, [[paused.subscriber]]);
  await eventually(() => rig.departures.length > 0);
  t.match(rig.departures, [{ subscriber: { id: "frozen", slow: true }, reason: "timeout" }]);
  t.ok(frozen.subscriber.backlogBytes > 0);
  t.match(paused.subscriber, { closed: false, slow: false, backlogBytes: 0 });
});

t.test("stray traffic subscribes nobody, disturbs nobody and logs nothing", async (t) => {
  const rig = await startRig(t, { limits: { handshake_seconds: 1 } });
  const { site, publisher, send, subscribe, records, departures } = rig;
  const received = await subscribe();
  const { pid } = publisher.daemon;
  const closedAfter = async (bytes, socket) => {
    const peer = socket ?? (await connectRaw(site));
    peer.resume().write(bytes);
    await new Promise((resolve) => peer.on("close", resolve));
  };

  await closedAfter("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  await once(connectTls({ host: "127.0.0.1", port: site.ports.publish }), "error");
  await closedAfter(Buffer.from("ff00000000000000017f01030000", "hex")); // A REQ socket.
  const unfinished = greeting("half").subarray(0, -1);
  await Promise.all(Array.from(unfinished, (_, n) => closedAfter(unfinished.subarray(0, n + 1))));
  // As a load balancer checks a port.
  for (let n = 0; n < 200; n++) (await connectRaw(site))[n % 2 ? "resetAndDestroy" : "destroy"]();

  const terabyteFrame = Buffer.from("020000010000000000", "hex");
  const topics = Buffer.concat(Array.from({ length: 20_000 }, (_, n) => subscription(`topic ${n}`)));
  for (const rubbish of [terabyteFrame, topics]) await closedAfter(rubbish, (await subscribeDeaf(rig)).socket);
  await eventually(() => departures.length === 2 && publisher.roster.straysTotal >= 3 + unfinished.length);
  t.match(departures, [{ reason: "protocol" }, { reason: "protocol" }]);

  t.same(await send("job"), SENT);
  await eventually(() => received.includes("job"));
  t.same([publisher.daemon.pid, publisher.subscriberCount, records], [pid, 1, []]);
});
