import { once } from "node:events";
import { connect } from "node:net";
import t from "tap";
import { greeting } from "../publish/rig.js";
import { createSite, eventually } from "../support/index.js";
import { answeredBy, complaints } from "./helpers.js";

const CROWD = new URL("../../harness/subscriber-crowd.js", import.meta.url).pathname;
const GREETED_BYTES = 14;

const site = await createSite(t);
const master = await site.startBrine();
const steady = await site.startCrowd(5);

/** Pings the steady minions, one job after another, until `work` is done. */
async function pingThrough(work) {
  let done = false;
  const finished = work.finally(() => {
    done = true;
  });
  await eventually(async () => (await answeredBy(site, steady)) && done, { timeoutMs: 180_000, intervalMs: 500 });
  return finished;
}

async function assertUnharmed(t) {
  await eventually(async () => (await site.metric("brine_subscribers")) === steady.length);
  await answeredBy(site, steady);
  t.equal(await site.metric("brine_watchdog_restarts_total"), 0);
  t.same(complaints(master), []);
}

t.test("bursts of 1,500 subscribers, which stall Salt 3007.1, leave the master answering", async (t) => {
  for (let round = 1; round <= 4; round++) {
    const crowd = site.spawn(process.execPath, [CROWD, site.ports.publish, 1500]);
    await pingThrough(crowd.until(async () => (await site.metric("brine_subscribers")) === 1500 + steady.length));
    await crowd.kill();
    await assertUnharmed(t);
  }
  const newcomer = await site.startSimulated("newcomer");
  await eventually(async () => (await site.metric("brine_subscribers")) === steady.length + 1);
  t.ok(await answeredBy(site, [newcomer]));
  newcomer.stop();
});

t.test("5,000 subscribers that come and go cost the steady minions no ping", async (t) => {
  const comeAndGo = async (cycles) => {
    for (let cycle = 0; cycle < cycles; cycle++) {
      const socket = connect(site.ports.publish, "127.0.0.1");
      socket.write(greeting(`passer-by ${cycle}`));
      while (socket.bytesRead < GREETED_BYTES) await once(socket, "data");
      socket.resetAndDestroy();
    }
  };
  await pingThrough(Promise.all(Array.from({ length: 10 }, () => comeAndGo(500))));
  await assertUnharmed(t);
});
