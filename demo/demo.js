// npm run demo: a master and three small minions in a temporary folder, on free ports of 127.0.0.1.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually } from "../harness/eventually.js";
import { signal } from "../harness/process-tree.js";
import { startProxy } from "../harness/proxy.js";
import { createSite } from "../harness/site.js";
import { enrol, say, show } from "./steps.js";

const MINIONS = ["db1", "web1", "web2"];
const CUT_SECONDS = 2;

async function awaitReadiness(site, wanted) {
  const probe = async () => {
    const response = await site.health("/readyz?verbose");
    return response.status === wanted && response;
  };
  const { body } = await eventually(probe, { what: `/readyz to give ${wanted}`, intervalMs: 10 });
  const failing = body.split("\n").filter((line) => line.startsWith("[-]"));
  console.log([`GET /readyz: ${wanted}`, ...failing].join("  "));
}

async function cutAndCatchUp(site, link) {
  say(`Cut web2's link to the publish port for ${CUT_SECONDS} s, and send a job meanwhile.`);
  link.disconnect();
  await eventually(async () => (await site.metric("brine_subscribers")) === MINIONS.length - 1);
  const bus = await site.listen();
  const command = site.start("brine", ["*", "test.echo", "hello"]);
  console.log("$ brine '*' test.echo hello");
  command.child.stdout.pipe(process.stdout, { end: false });
  const { jid } = (await bus.waitFor(/^salt\/job\/\d+\/new$/)).data;
  await command.until(() => command.stdout.match(/hello/g)?.length === MINIONS.length - 1);
  await sleep(CUT_SECONDS * 1000);
  say("The others did not wait. The link is back, and web2 catches up.");
  await link.restore();
  await command.closed;
  assert.equal(command.exit.code, 0, "web2 did not catch up");
  say("The master keeps what became of each target.");
  await show(site, "brine-run", "jobs.delivery", jid);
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
  const link = await startProxy(site, site.ports.publish);
  await enrol(MINIONS, { through: site, acceptOn: site, configs: { web2: { publish_port: link.port } } });
  say("Ping them.");
  await show(site, "brine", "*", "test.ping");
  await cutAndCatchUp(site, link);
  await freezeAndHeal(site);
  assert.equal((await site.master.stop()).code, 0, "brine-master did not stop cleanly");
} finally {
  await site.close();
}
say("All processes have stopped, and the folder is gone.");
