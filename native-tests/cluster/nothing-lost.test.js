import { renameSync } from "node:fs";
import t from "tap";
import { StateFile } from "../../dist/os/state-file.js";
import { eventually } from "../support/index.js";
import { notReady, sendReturn, smallCluster, startAll, withoutNats } from "./helpers.js";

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

t.test("a member says that NATS has discarded what it had not read", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 2, { brine: { cluster: { balancer_seconds: 0, history_bytes: 1024 * 1024 } } });
  const [first, second] = await startAll(cluster);
  const minion = await first.startSimulated("web1", { subscribe: false });
  await eventually(() => new StateFile(second.cacheDir, "cluster-feed").read().cursor);
  await second.master.stop();
  for (const jid of ["a", "b", "c"]) await sendReturn(minion, jid, "x".repeat(450_000));
  await second.startBrine();
  t.match(second.master.output, /NATS has discarded returns and events/);
  t.equal(await second.metric("brine_cluster_drops_total"), 1);
  t.equal(await first.metric("brine_cluster_drops_total"), 0);
});
