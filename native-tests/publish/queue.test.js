import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { networkInterfaces } from "node:os";
import t from "tap";
import { eventually, isAlive } from "../support/index.js";
import { createRig, MIB, SENT, startRig, WITH_FAULTS } from "./rig.js";

const numbers = (count) => Array.from({ length: count }, (_, index) => String(index));

t.test("a burst leaves in order, each sealed once, and a failed seal harms no other", async (t) => {
  const { publisher, subscribe, faults } = await startRig(t);
  const received = await subscribe();
  const sealed = [];
  const submit = (label) =>
    publisher.submit({
      label,
      async seal() {
        sealed.push(label);
        if (label === "7") throw new Error("no key");
        await new Promise(label % 2 ? setImmediate : queueMicrotask);
        return Buffer.from(label);
      },
    });
  const counted = [];
  publisher.on("delivery", ({ reason }) => reason && counted.push(reason));
  const results = await Promise.all(numbers(400).map(submit));
  t.same(sealed, numbers(400));
  t.match(results.splice(7, 1), [{ sent: false, reason: "failed", detail: "no key" }]);
  t.same(counted, ["failed"]);
  t.ok(results.every(({ sent }) => sent));
  await eventually(() => received.length === 399);
  t.same(received, numbers(400).toSpliced(7, 1));
  t.same(faults, []);
});

t.test("pub_hwm: 1 does not make the watchdog miss anything", async (t) => {
  const { send, faults } = await startRig(t, { pub_hwm: 1, publish: { beacon_seconds: 0.05 } });
  t.same(await Promise.all(numbers(100).map(send)), Array(100).fill(SENT));
  t.same(faults, []);
});

t.test("under zmq_filtering a job for more minions than pub_hwm reaches each once", async (t) => {
  const { publisher, subscribe, faults } = await startRig(t, { zmq_filtering: true, pub_hwm: 10 });
  const received = await subscribe({ topics: ["broadcast", createHash("sha1").update("2500").digest("hex")] });
  t.equal(publisher.subscriberCount, 1, "two topics are one subscriber");
  const unfiltered = await subscribe({ id: "7" });
  const submit = (label, onlyFor) => publisher.submit({ label, onlyFor, seal: async () => Buffer.from(label) });
  t.same(await submit("job for 3000", numbers(3000)), SENT);
  t.same(await submit("job for another", ["1"]), SENT);
  t.same(await submit("job for nobody", []), SENT);
  await submit("job for all");
  await eventually(() => received.length >= 2);
  t.same(received, ["job for 3000", "job for all"]);
  await eventually(() => unfiltered.length >= 2);
  t.same(unfiltered, received, "a minion that subscribes to all gets no copies that are meant for others");
  t.same(faults, []);
});

const hasIpv6 = Object.values(networkInterfaces()).some((list) => list.some(({ address }) => address === "::1"));

t.test("the port is watched over IPv6", { skip: !hasIpv6 && "no IPv6 loopback" }, async (t) => {
  const { publisher, subscribe, send } = await startRig(t, { interface: "::1", ipv6: true });
  const received = await subscribe({ host: "[::1]", ipv6: true });
  t.same(await send("six"), SENT);
  await eventually(() => received.includes("six"));
  t.same(
    [...publisher.subscribers].map(({ address }) => address),
    ["::1"],
  );
});

t.test("a job that waited too long, or found the queue full, is reported and never sent", async (t) => {
  const publish = { expire_seconds: 1, queue_length: 2, backlog_bytes: 32 * MIB };
  const { publisher, send, subscribe, records } = await startRig(t, { publish });
  publisher.pauseFor("paused");
  const first = send("first");
  const huge = await publisher.submit({ label: "huge", sizeBytes: 33 * MIB, seal: () => t.fail("sealed") });
  t.match(huge, { sent: false, reason: "queue-full", detail: /backlog_bytes/ });
  const second = send("second");
  t.match(await send("third"), { sent: false, reason: "queue-full", detail: /queue_length/ });
  const expired = { sent: false, reason: "expired", detail: "waited 1 s: paused" };
  t.same(await Promise.all([first, second]), [expired, expired]);
  t.same(
    records.filter(({ reason }) => reason === "expired").map(({ publication }) => publication),
    ["first", "second"],
  );
  const received = await subscribe();
  publisher.pauseFor(undefined);
  await send("later");
  await eventually(() => received.length > 0);
  t.same(received, ["later"]);
});

t.test("stopping sends what can be sent, and ends the daemon", async (t) => {
  const { publisher, send, subscribe } = await startRig(t);
  const received = await subscribe();
  const { pid } = publisher.daemon;
  const last = send("last");
  await publisher.stop();
  t.same(await last, SENT);
  t.match(await send("too late"), { sent: false, reason: "stopping" });
  await eventually(() => received.includes("last"));
  t.notOk(isAlive(pid));
});

t.test("stopping reports the jobs that wait", async (t) => {
  const { publisher, send } = await startRig(t);
  publisher.pauseFor("paused");
  const held = send("held");
  await publisher.stop();
  t.match(await held, { sent: false, reason: "stopping" });
});

t.test("dropping the subscribers is no fault", async (t) => {
  const { publisher, send, subscribe, records, departures } = await startRig(t);
  const received = await subscribe({ reconnectInterval: -1 });
  const before = send("before");
  await Promise.all([publisher.dropSubscribers(), publisher.dropSubscribers()]);
  t.same([await before, await send("after")], [SENT, SENT]);
  await eventually(() => received.length > 0);
  t.same([received, publisher.subscriberCount, records], [["before"], 0, []]);
  t.match(departures, [{ reason: "dropped" }]);
});

t.test("start rejects with the bind's own error, and works once the port is free", async (t) => {
  const { site, publisher, send, records } = await createRig(t);
  const holder = createServer().listen(site.ports.publish, "127.0.0.1");
  await once(holder, "listening");
  await t.rejects(publisher.start(), { code: "EADDRINUSE" });
  await once(holder.close(), "close");
  await publisher.start();
  t.same(await send("job"), SENT);
  t.same(records, []);
});

t.test("a daemon that cannot start at all is explained with its own words", async (t) => {
  const { publisher } = await createRig(t, { env: { ...WITH_FAULTS, BRINE_TEST_REFUSE_WHILE: "/" } });
  await t.rejects(publisher.start(), { code: "PUBLISH_DAEMON_FAILED", message: /exited with code 1.*told not to/s });
});
