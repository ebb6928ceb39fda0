import { renameSync } from "node:fs";
import t from "tap";
import { notReady, smallCluster, startAll, withoutNats } from "./helpers.js";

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
