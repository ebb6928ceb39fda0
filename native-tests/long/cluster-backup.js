import { cpSync, renameSync, rmSync } from "node:fs";
import t from "tap";
import { enrol, hasKey, smallCluster, startAll } from "../cluster/helpers.js";
import { eventually } from "../support/index.js";

t.test("when NATS is restored from a backup, serials do not fall and keys are not lost", async (t) => {
  const cluster = await smallCluster(t, 2);
  const [first, second] = await startAll(cluster);
  const minion = await enrol(second, "web1");
  const runs = async (site) => {
    const { jid } = await site.publish({ tgt: "web1", deadline_ms: 60_000 });
    await eventually(() => minion.returned.includes(jid), { intervalMs: 20 });
  };
  const [server] = cluster.nats;
  const backup = `${server.storeDir}.backup`;
  const restart = async (meanwhile) => {
    await server.program.stop();
    meanwhile();
    await server.start();
  };

  await restart(() => cpSync(server.storeDir, backup, { recursive: true }));
  await eventually(() => first.publish({ tgt: "web1", await_delivery: true }));
  await cluster.settled({ subscribers: 1 });
  (await enrol(first, "recent")).stop();
  for (let job = 0; job < 100; job++) await runs(first);
  await restart(() => {
    rmSync(server.storeDir, { recursive: true });
    renameSync(backup, server.storeDir);
  });
  for (const { master } of cluster.members) await master.waitForLog(/joining the cluster anew/);
  await cluster.settled({ subscribers: 1 });
  await runs(second);
  t.ok(cluster.members.every((site) => hasKey(site, "recent")));
  t.equal(new Set(minion.jobs.map(({ jid }) => jid)).size, minion.jobs.length, "no job ran twice");
});
