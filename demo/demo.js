// npm run demo: a master and three small minions in a temporary folder, on free ports of 127.0.0.1.
import assert from "node:assert/strict";
import { eventually } from "../harness/eventually.js";
import { signal } from "../harness/process-tree.js";
import { createSite } from "../harness/site.js";
import { enrol, say, show } from "./steps.js";

const MINIONS = ["db1", "web1", "web2"];

async function awaitReadiness(site, wanted) {
  const probe = async () => {
    const response = await site.health("/readyz?verbose");
    return response.status === wanted && response;
  };
  const { body } = await eventually(probe, { what: `/readyz to give ${wanted}`, intervalMs: 10 });
  const failing = body.split("\n").filter((line) => line.startsWith("[-]"));
  console.log([`GET /readyz: ${wanted}`, ...failing].join("  "));
}

async function freezeAndHeal(site) {
  const [daemon] = site.master.descendants(/publish-daemon/);
  say(`Freeze the publish daemon (pid ${daemon}). Its port still accepts connections, but no job can leave.`);
  await awaitReadiness(site, 200);
  signal(daemon, "SIGSTOP");
  say("Ping again, and watch readiness meanwhile.");
  const watchReadiness = async () => {
    await awaitReadiness(site, 503);
    await awaitReadiness(site, 200);
  };
  await Promise.all([show(site, "brine", "*", "test.ping"), watchReadiness()]);
  say("The watchdog replaced the daemon, and the held ping went out once. From the master's log:");
  for (const { msg } of site.master.log.filter(({ msg }) => /publish (daemon|port)/.test(msg))) console.log(msg);
}

const site = await createSite(undefined);
try {
  say(`Start brine-master in ${site.dir}.`);
  await site.startBrine();
  await enrol(MINIONS, { through: site, acceptOn: site });
  say("Ping them.");
  await show(site, "brine", "*", "test.ping");
  await freezeAndHeal(site);
  assert.equal((await site.master.stop()).code, 0, "brine-master did not stop cleanly");
} finally {
  await site.close();
}
say("All processes have stopped, and the folder is gone.");
