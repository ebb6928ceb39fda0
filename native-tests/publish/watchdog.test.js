import t from "tap";
import { processFacts } from "../../harness/process-tree.js";
import { eventually, isAlive, runOrThrow, signal } from "../support/index.js";
import { breakDaemon, faultRecord, MIB, SENT, startRig, WITH_FAULTS } from "./rig.js";

const QUICK = { stall_seconds: 1.5 };

async function rigWithFault(t, fault, publish = {}) {
  const env = { ...WITH_FAULTS, BRINE_TEST_FAULT: fault };
  const rig = await startRig(t, { env, publish: { ...QUICK, ...publish } });
  const received = await rig.subscribe();
  // As the delivery record does, it gives a subscriber that comes back what was sent in its absence.
  const written = new Map();
  const publication = (label, seal = async () => Buffer.from(label)) => ({
    label,
    seal,
    beforeWrite: () => Boolean(written.set(label, seal)),
  });
  rig.publisher.requireAdmission();
  rig.publisher.on("departed", () => written.clear());
  rig.publisher.on("subscribed", (to) => {
    const missed = () => [...written].map(([label, seal]) => ({ label, seal, to }));
    rig.publisher.admit({ subscribers: to, missed });
  });
  const send = (label, seal) => rig.publisher.submit(publication(label, seal));
  return { ...rig, send, received, pid: rig.publisher.daemon.pid };
}

/** Publishes once more, so that anything sent twice would have arrived by then. */
async function allReceived({ send, received }) {
  await send("end");
  await eventually(() => received.includes("end"));
  return received.slice(0, -1);
}

t.test("jobs submitted just after the daemon froze are held, and sent once by its replacement", async (t) => {
  const rig = await rigWithFault(t);
  signal(rig.pid, "SIGSTOP");
  await eventually(() => processFacts(rig.pid).state === "T");
  const deliveries = Promise.all(["a", "b"].map((label) => rig.send(label)));
  t.match(await eventually(() => rig.publisher.unreadyReason, { intervalMs: 20 }), /the publish daemon/);
  t.same(await deliveries, [SENT, SENT]);
  t.same(await allReceived(rig), ["a", "b"]);
  t.match(faultRecord(rig.records), { fault: "frozen", daemonPid: rig.pid, processState: "stopped", subscribers: 1 });
  t.notOk(isAlive(rig.pid));
  t.match(rig.records.at(-1), { msg: /recovered/, released: 2 });
});

t.test("an idle daemon that freezes is called frozen, whichever deadline passes first", async (t) => {
  const freezeOne = async (beacon_seconds) => {
    const rig = await startRig(t, { publish: { ...QUICK, beacon_seconds } });
    await rig.subscribe();
    signal(rig.publisher.daemon.pid, "SIGSTOP");
    return eventually(() => rig.faults[0]);
  };
  t.same(await Promise.all([10, 10, 0.05].map(freezeOne)), ["frozen", "frozen", "frozen"]);
});

t.test("a job handed to a daemon that never took it is sealed again and sent", async (t) => {
  const rig = await rigWithFault(t, "hang");
  await breakDaemon(rig.pid);
  let seals = 0;
  const sequences = [];
  const job = { label: "job", seal: async () => Buffer.from(`seal ${++seals}`) };
  t.same(await rig.publisher.submit({ ...job, beforeWrite: (sequence) => sequences.push(sequence) > 0 }), SENT);
  t.equal(seals, 2);
  t.match(rig.departures, [{ reason: "daemon-ended", lastWritten: 0 }]);
  t.ok(sequences[1] > sequences[0]);
});

t.test("a job that the daemon took and did not deliver is uncertain, and is not sent again", async (t) => {
  const rig = await rigWithFault(t, "swallow");
  await breakDaemon(rig.pid);
  t.match(await rig.send("lost"), { sent: false, reason: "uncertain", detail: /delivered nothing.*not sent again/ });
  t.same(await allReceived(rig), []);
  t.same(rig.faults, ["not-delivering"]);
});

t.test("with no job to send, the beacon finds a daemon that accepts and does not deliver", async (t) => {
  const rig = await rigWithFault(t, "swallow", { beacon_seconds: 0.2 });
  await breakDaemon(rig.pid);
  await eventually(() => rig.faults.length > 0);
  t.same(rig.faults, ["not-delivering"]);
  t.same(await allReceived(rig), []);
});

t.test("a daemon that delivers and no longer accepts is replaced", async (t) => {
  const rig = await rigWithFault(t);
  await runOrThrow("prlimit", [`--pid=${rig.pid}`, "--nofile=3:"]);
  await eventually(() => faultRecord(rig.records));
  t.same(rig.faults, ["not-accepting"]);
  t.same(await allReceived(rig), []);
});

t.test("a daemon that leaks is replaced at its memory ceiling", async (t) => {
  const rig = await rigWithFault(t, "leak", { backlog_bytes: 32 * MIB });
  await breakDaemon(rig.pid);
  const record = await eventually(() => faultRecord(rig.records));
  t.match(record, { fault: "memory", msg: /holds \d+ MiB, over its ceiling of \d+ MiB/ });
  t.same(await allReceived(rig), []);
});

t.test("killed again and again under a stream of jobs, it sends none twice and accounts for all", async (t) => {
  const rig = await rigWithFault(t, undefined, { stall_seconds: 10 });
  const outcomes = new Map();
  for (let round = 0; round < 4; round++) {
    await eventually(() => rig.publisher.subscriberCount === 1 && !rig.publisher.holding);
    const { pid } = rig.publisher.daemon;
    const submit = async (_, index) => {
      const label = `${round}-${index}`;
      const seal = async () => {
        if (index === 70 + round * 15 && isAlive(pid)) signal(pid, "SIGKILL");
        await new Promise(setImmediate);
        return Buffer.from(label);
      };
      outcomes.set(label, await rig.send(label, seal));
    };
    await Promise.all(Array.from({ length: 200 }, submit));
  }
  const received = await allReceived(rig);
  const inOrder = [...outcomes.keys()].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  t.same(
    received,
    inOrder.filter((label) => received.includes(label)),
    "once each, in order",
  );
  const missing = inOrder.filter((label) => !received.includes(label));
  t.same(
    missing.filter((label) => outcomes.get(label).reason !== "uncertain"),
    [],
  );
  t.same(
    rig.records.filter(({ fault }) => fault).map(({ fault, pauseMs }) => `${fault} ${pauseMs}`),
    ["exited 0", "exited 0", "exited 250", "exited 500"],
    "with a growing pause",
  );
});

t.test("a master that is only busy blames nobody", async (t) => {
  const heartbeats = { zmq_heartbeat_ivl: 200, zmq_heartbeat_timeout: 1500 };
  const rig = await startRig(t, { ...heartbeats, publish: { ...QUICK, beacon_seconds: 0.5 } });
  const received = await rig.subscribe();
  const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
  const delivery = rig.send("during");
  await new Promise(setImmediate);
  block(2000);
  t.same(await delivery, SENT);
  block(2000);
  t.same(await allReceived({ ...rig, received }), ["during"]);
  t.same(rig.faults, []);
});
