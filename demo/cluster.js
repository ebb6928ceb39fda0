// npm run demo:cluster: three NATS servers, three masters, HAProxy and small minions, all on loopback.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { createCluster, PATH_WITH_SBIN } from "../harness/cluster.js";
import { enrol, say, show } from "./steps.js";

const MINIONS = ["db1", "web1", "web2"];

const isMissing = (program) => spawnSync(program, ["-v"], { env: { PATH: PATH_WITH_SBIN } }).error !== undefined;
const missing = ["nats-server", "haproxy"].filter(isMissing);
if (missing.length > 0) {
  console.error(`This demo needs ${missing.join(" and ")}. On Debian or Ubuntu: sudo apt install ${missing.join(" ")}`);
  process.exit(1);
}

async function showMembers(site) {
  const { members } = (await site.run("brine-master", ["status", "--json"])).json.cluster;
  for (const { name, state, subscribers = 0 } of members)
    console.log(`${name}: ${state}, ${subscribers} minions listen`);
}

const cluster = await createCluster(undefined);
try {
  say("Start three NATS servers, three masters and HAProxy, from the files in conf/cluster.");
  await cluster.startNats(3);
  const members = [await cluster.addMember(), await cluster.addMember(), await cluster.addMember()];
  const [first, second, third] = members;
  await Promise.all(members.map((site) => site.startBrine()));
  await cluster.startBalancer();
  const settled = (among) => cluster.settled({ members: among, subscribers: MINIONS.length });

  await enrol(MINIONS, { through: cluster.front, acceptOn: first });
  await settled(members);
  await showMembers(first);
  say("Ping them from master2.");
  await show(second, "brine", "*", "test.ping");

  say("Kill master1. Its minions move to the others. Ping from master3.");
  await first.master.kill();
  await settled([second, third]);
  await showMembers(third);
  await show(third, "brine", "*", "test.ping");

  say("Start master1 again, drain master2, and ping from master1. The job waits until the minions have moved.");
  await first.startBrine();
  await settled(members);
  await show(second, "brine-master", "drain");
  await show(first, "brine", "*", "test.ping");
  await showMembers(first);
  assert.equal((await second.master.stop()).code, 0, "brine-master did not stop cleanly");
} finally {
  await cluster.close();
}
say("All processes have stopped, and the folders are gone.");
