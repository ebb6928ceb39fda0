import { once } from "node:events";
import { connect as connectTls } from "node:tls";
import t from "tap";
import { eventually } from "../support/index.js";
import { connectRaw, faultRecord, GREETING, MIB, SENT, startRig, subscribeDeaf, subscription } from "./rig.js";

const slowOf = (publisher) => publisher.roster.subscribers.filter(({ slow }) => slow);

t.test("a subscriber that never reads delays no other, and its drops are counted exactly", async (t) => {
  const { site, publisher, send, subscribe, faults } = await startRig(t, { pub_hwm: 100, zmq_heartbeat_ivl: 0 });
  const healthy = await subscribe();
  const deaf = await subscribeDeaf(site, "127.0.0.7");
  await eventually(() => publisher.subscriberCount === 2);
  const [total, size] = [300, 100_000];
  for (let n = 1; n <= total; n++) {
    await send(String(n).padEnd(size));
    await eventually(() => healthy.length === n, { intervalMs: 10 });
  }
  await publisher.roster.survey();
  await publisher.roster.survey();
  const [slow, ...others] = slowOf(publisher);
  t.match(slow, { address: "127.0.0.7", port: deaf.localPort });
  t.same(others, []);

  let bytes = 0;
  deaf.on("data", (chunk) => (bytes += chunk.length)).resume();
  await eventually(() => slowOf(publisher).length === 0);
  t.equal(slow.dropped, total - Math.round(bytes / size), "what it lost is what was counted");
  t.equal(publisher.roster.droppedTotal, slow.dropped);
  t.same(faults, []);
});

t.test("what pub_hwm allows but the ceiling does not is freed by a new daemon, and no job is lost", async (t) => {
  const { site, publisher, send, subscribe, records } = await startRig(t, {
    publish: { backlog_bytes: 32 * MIB, hold_seconds: 2 },
  });
  const healthy = await subscribe();
  await subscribeDeaf(site, "127.0.0.8");
  await eventually(() => publisher.subscriberCount === 2);
  for (let n = 1; n <= 20; n++) {
    t.same(await send(String(n).padEnd(3 * MIB)), SENT);
    await eventually(() => healthy.length === n);
  }
  const record = await eventually(() => faultRecord(records));
  t.match(record, { fault: "memory", largestBacklogs: [{ address: "127.0.0.8" }] });
  await eventually(() => publisher.daemon?.rssBytes > 0 && publisher.daemon.rssBytes < record.rssBytes - 32 * MIB);
});

t.test("stray traffic subscribes nobody, disturbs nobody and logs nothing", async (t) => {
  const { site, publisher, send, subscribe, records } = await startRig(t);
  const received = await subscribe();
  const { pid } = publisher.daemon;
  const closedAfter = async (bytes, socket) => {
    const peer = socket ?? (await connectRaw(site));
    peer.resume().write(bytes);
    await new Promise((resolve) => peer.on("close", resolve));
  };

  await closedAfter("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  await once(connectTls({ host: "127.0.0.1", port: site.ports.publish }), "error");
  await closedAfter(Buffer.from("020000010000000000", "hex"), await subscribeDeaf(site)); // A frame of a terabyte.
  for (let n = 0; n < 50; n++) (await connectRaw(site)).write(GREETING.subarray(0, n));
  // As a load balancer checks a port.
  for (let n = 0; n < 200; n++) (await connectRaw(site))[n % 2 ? "resetAndDestroy" : "destroy"]();
  await eventually(() => publisher.subscriberCount === 1);

  const flooder = await subscribeDeaf(site);
  const topics = Array.from({ length: 20_000 }, (_, n) => subscription(n % 2 ? `topic ${n}` : ""));
  flooder.write(Buffer.concat(topics));
  const corrected = () => publisher.roster.phantoms > 9900 && publisher.subscriberCount <= 52;
  await eventually(corrected, { what: "the kernel's table to correct the count" });
  flooder.resetAndDestroy();
  t.ok(publisher.daemon.ceilingBytes < 400 * MIB, "repeated subscriptions do not raise the ceiling");

  t.same(await send("job"), SENT);
  await eventually(() => received.includes("job"));
  t.equal(publisher.daemon.pid, pid);
  t.same(records, []);
});
