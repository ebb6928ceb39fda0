// 10,000 subscribers on the publish port: no false alarm when they arrive, under large jobs, or across a restart.
import t from "tap";
import { SENT, startRig } from "../publish/rig.js";
import { eventually, signal } from "../support/index.js";

const CROWDS = 2;
const CROWD_SIZE = 5000;
const CROWD = new URL("../../harness/subscriber-crowd.js", import.meta.url).pathname;

t.test("10,000 subscribers raise no false alarm", async (t) => {
  const { site, publisher, send, faults } = await startRig(t, { zmq_backlog: 4096 });
  const allBack = () => eventually(() => publisher.subscriberCount === CROWDS * CROWD_SIZE, { timeoutMs: 180_000 });
  const unreadyReasons = new Set();
  const watch = setInterval(() => publisher.unreadyReason && unreadyReasons.add(publisher.unreadyReason), 100);
  const note = (what) =>
    t.comment(`${Math.round(performance.now() / 1000)} s: ${what}`, JSON.stringify(publisher.daemon));

  for (let n = 0; n < CROWDS; n++) site.spawn(process.execPath, [CROWD, site.ports.publish, CROWD_SIZE]);
  await allBack();
  note("subscribed");
  const burst = await Promise.all(Array.from({ length: 300 }, () => send("x".repeat(30))));
  t.ok(burst.every(({ sent }) => sent));
  note("300 small jobs");
  t.same(await send("x".repeat(100_000)), SENT);
  note("one job of 100 kB");
  clearInterval(watch);
  t.same([faults, [...unreadyReasons]], [[], []], "no false alarm");

  signal(publisher.daemon.pid, "SIGSTOP");
  t.same(await send("next"), SENT);
  note("a job through the next daemon");
  await allBack();
  t.same(faults, ["frozen"]);
});
