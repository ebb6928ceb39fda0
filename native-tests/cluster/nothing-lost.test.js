import { renameSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { subscribeDeaf } from "../publish/rig.js";
import { eventually } from "../support/index.js";
import { notReady, smallCluster, startAll, withoutNats } from "./helpers.js";

t.test("a job that is held for a moving minion goes to the socket that stays", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2, { brine: { publish: { hold_seconds: 60, expire_seconds: 90 } } });
  const [first, second] = await startAll(cluster);
  const minion = await second.createSimulated("web1");
  await eventually(async () => (await minion.session.signIn()).state === "accepted");
  await subscribeDeaf(first);
  await cluster.settled({ subscribers: 1 });
  t.match(await first.run("brine-master", ["drain"]), { code: 0 });
  const { jid } = await second.publish();

  const abandoned = await subscribeDeaf(second);
  await eventually(async () => (await second.metric("brine_subscribers")) === 1);
  // Longer than the member takes to notice a subscriber.
  await sleep(600);
  abandoned.destroy();
  await eventually(async () => (await second.metric("brine_subscribers")) === 0);
  await minion.start();
  t.ok(await eventually(() => minion.returned.includes(jid)));
});

t.test("a new member waits for minion data that its donor cannot read", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 1);
  const [first] = await startAll(cluster);
  const large = "x".repeat(20_000);
  await (await first.startSimulated("web1")).ask({ cmd: "_mine", data: { large } });
  renameSync(first.path("cache/mine"), first.path("away"));

  const second = await cluster.addMember();
  await second.startBrine({ wait: false });
  await first.master.waitForLog(/could not give another member/);
  await notReady(second, /copying the minion data/);
  renameSync(first.path("away"), first.path("cache/mine"));
  await cluster.settled();
  const reader = await second.startSimulated("web2");
  t.same(await reader.ask({ cmd: "_mine_get", tgt: "*", fun: "large" }), { web1: large });
});
