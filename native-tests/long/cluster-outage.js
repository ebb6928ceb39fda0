// All of NATS goes down for 75 s while a minion of every release runs a job behind HAProxy.
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { storedReturn } from "../cluster/helpers.js";
import { startRealFleet } from "../cluster/real-fleet.js";
import { eventually } from "../support/index.js";

const OUTAGE_MS = 75_000;

t.test("the returns of running jobs outlive an outage of NATS", async (t) => {
  const { cluster, front, members, ids } = await startRealFleet(t);

  const command = `touch ${front.path("begun-")}{{ grains.id }}; until [ -e ${front.path("go")} ]; do sleep 0.5; done; echo done`;
  const { jid } = await members[0].publish({
    fun: "cmd.shell",
    arg: [command, { template: "jinja", __kwarg__: true }],
  });
  await eventually(() => ids.every((id) => existsSync(front.path(`begun-${id}`))), { timeoutMs: 120_000 });
  await Promise.all(cluster.nats.map(({ program }) => program.kill()));
  const outage = sleep(OUTAGE_MS);
  for (const site of members) await site.master.waitForLog(/out of step/);
  await sleep(15_000);
  front.write("go", "");
  await outage;
  const lacking = (sites) => ids.filter((id) => !sites.some((site) => storedReturn(site, jid, id) === "done"));
  t.same(lacking(members), [], "some member has each return before NATS is back");

  await Promise.all(cluster.nats.map((server) => server.start()));
  await cluster.settled();
  t.ok(await eventually(() => members.every((site) => lacking([site]).length === 0)), "and then every member has");
});
