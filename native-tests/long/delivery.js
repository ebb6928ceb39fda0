// Counts the runs of a job on real minions of all four releases, in the cases that CI has no time for.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { SALTS_OWN_TIMERS } from "../../harness/proxied-fleet.js";
import { prepareMinion } from "../../harness/real-minion.js";
import { CUT_MS, jidIn, PATIENT, startRealFleet } from "../delivery/real-fleet.js";
import { createSite, eventually, saltProgram, startProxy, withoutSalt } from "../support/index.js";

/** With no salt-minion beside it, the syndic of 3008 is slow to start. */
const SYNDIC_RELEASE = "3007";
const WITHIN = ["--async", "--deliver-within", "8h"];

t.test("with no option set, and Salt's own timers on the minions", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { minimum_auth_version: 2 });
  const { cutLinks, restoreLinks, launchBoth, ranOnce } = await startRealFleet(site, { config: SALTS_OWN_TIMERS });
  await cutLinks();
  const [jobs] = await Promise.all([launchBoth("cut"), sleep(CUT_MS)]);
  await restoreLinks();
  await ranOnce(t, jobs);
});

t.test("with minions that start again, and a syndic", { skip: withoutSalt }, async (t) => {
  const upper = await createSite(t, {
    order_masters: true,
    syndic_wait: 1,
    timeout: 90,
    brine: { syndics: ["relay"] },
  });
  const site = await createSite(t, {
    ...PATIENT,
    minimum_auth_version: 2,
    syndic_master: "127.0.0.1",
    syndic_master_port: upper.ports.request,
    syndic_event_forward_timeout: 0.1,
  });
  const real = await startRealFleet(site, { grains: { role: "laptop" } });
  const { ids, each, cutLinks, restoreLinks, brine, salt, append, launch, settle, ranOn, ranOnce, statesOf } = real;
  const allIn = (state) => ids.map(() => state);

  await t.test("a job that restarts the minion is not sent to the new process", async (t) => {
    const callers = {
      ordinary: (job) => brine(["--async", "-t", "600", ...job]),
      stock: (job) => salt(["--async", ...job]),
      waiting: (job) => brine([...WITHIN, ...job]),
    };
    for (const [name, send] of Object.entries(callers)) {
      await each(({ id, minion }) => site.write(`${id}.pid`, String(minion.pid)));
      const jid = jidIn(await send(["m*", ...append(name, `kill -KILL -$(cat ${site.dir}/$MINION.pid)`)]));
      await each(({ minion }) => minion.exited.then(() => minion.kill()));
      await each((member) => member.start());
      await settle();
      t.same(ranOn(name), ids, name);
      t.notOk((await statesOf(jid)).includes("did-not-run"), "and nobody is told that it did not run");
    }
  });

  await t.test("a minion that was off runs what waited, if it still matches", async (t) => {
    await each(({ minion }) => minion.kill());
    const waiting = jidIn(await brine([...WITHIN, "m*", ...append("while-off")]));
    const unmatched = jidIn(await brine([...WITHIN, "-G", "role:laptop", ...append("unmatched")]));
    await site.restartBrine({ signal: "SIGKILL" });
    for (const jid of [waiting, unmatched]) t.same(await statesOf(jid), allIn("waiting"));
    const followed = site.run("brine", ["--follow", waiting], { timeoutMs: 300_000 });
    await each(({ minion }) => rmSync(join(minion.dir, "cache/grains.cache.p")));
    await each((member) => member.start({ grains: { role: "server" } }));
    await ranOnce(t, [{ name: "while-off", ended: followed }]);
    const { json } = await site.run("brine-run", ["jobs.lookup_jid", waiting, "--out=json"]);
    t.same(Object.keys(json), ids, "the returns are under the first jid");
    t.same(await statesOf(unmatched), allIn("sent"));
    t.same(ranOn("unmatched"), [], "a minion whose grain has changed runs nothing");
  });

  await t.test("a job runs once through a syndic", async (t) => {
    await upper.startBrine();
    const uplink = await startProxy(upper, upper.ports.publish);
    // A syndic reads the master's and the minion's file of one folder.
    const config = { root_dir: site.dir, grains_cache: false, publish_port: uplink.port };
    const relay = await prepareMinion(site, "relay", { accept: false, config });
    upper.acceptKey("relay", relay.publicKey);
    site.write("etc/minion", readFileSync(join(relay.dir, "minion")));
    site.spawn(saltProgram(SYNDIC_RELEASE, "salt-syndic"), ["-c", site.configDir, "-l", "info"]);
    const subscribed = async (count) => (await upper.metric("brine_subscribers")) === count;
    await eventually(() => subscribed(1), { timeoutMs: 180_000 });
    const above = (args) => upper.run("brine", args);
    // It subscribes a moment before it relays.
    await eventually(async () => (await above(["m*", "test.ping"])).code === 0, { timeoutMs: 180_000 });

    await cutLinks();
    const below = await launch(above, "cut-below", [], upper);
    await sleep(CUT_MS);
    // The syndic has passed the job on, and would do so again.
    uplink.disconnect();
    await eventually(() => subscribed(0));
    const missed = await launch(above, "cut-above", [], upper);
    await restoreLinks();
    await sleep(CUT_MS);
    await uplink.restore();
    await ranOnce(t, [below, missed]);
  });
});
