// The cases that start minions again, or a syndic, are in ../long/delivery.js.
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { rotations } from "../keys/helpers.js";
import { brineProgram, createSite, eventually, run, signal, withoutSalt } from "../support/index.js";
import { CUT_MS, jidIn, PATIENT, startRealFleet } from "./real-fleet.js";

t.test("real minions of all four releases run a job exactly once", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, {
    ...PATIENT,
    minimum_auth_version: 2,
    state_events: true,
    brine: { ...PATIENT.brine, keys: { rotation_gap_seconds: 0 } },
  });
  // With its monitor, 3007.17 can deadlock after many reconnects: see docs/cluster-delivery.md. 3008.7 keeps its own.
  const real = await startRealFleet(site, { configById: { "m3007.17": { zmq_monitor: false } } });
  const { fleet, ids, each, cutLinks, restoreLinks, brine, salt, append, launch, launchBoth } = real;
  const { settle, ranOn, ranOnce, statesOf } = real;

  await t.test("after a cut of the link", async (t) => {
    await cutLinks();
    const jobs = await launchBoth("cut");
    await sleep(CUT_MS);
    await restoreLinks();
    await ranOnce(t, jobs);
  });

  await t.test("after a link that swallows the job and then breaks", async (t) => {
    const gate = site.path("gate");
    const running = brine(["m*", ...append("running", `until [ -e ${gate} ]; do sleep 0.2; done`)]);
    await eventually(() => ranOn("running").length === ids.length);
    const before = await each(({ link }) => link.swallow() ?? link.swallowedBytes);
    const jobs = await launchBoth("swallowed");
    await eventually(() => fleet.every(({ link }, at) => link.swallowedBytes > before[at] + 1000));
    await restoreLinks();
    await Promise.all(jobs.map(({ ended }) => ended));
    site.write("gate", "");
    await ranOnce(t, [...jobs, { name: "running", ended: running }]);
  });

  await t.test("across two quick rotations", async (t) => {
    async function rotate() {
      const before = rotations(site);
      site.write("cache/.dfn", "", { mode: 0o400 });
      await site.publish({ tgt: ids, tgt_type: "list" });
      await eventually(() => rotations(site) > before);
    }
    await each(({ minion }) => minion.freeze());
    await rotate();
    const jobs = await launchBoth("rotated");
    await rotate();
    await each(({ minion }) => minion.thaw());
    await ranOnce(t, jobs);
  });

  await t.test("after SIGKILL of the publish daemon", async (t) => {
    const [daemon] = site.master.descendants(/publish-daemon/);
    await cutLinks();
    const before = await launchBoth("before-daemon");
    signal(daemon, "SIGKILL");
    const after = await launch(brine, "after-daemon");
    await restoreLinks();
    await ranOnce(t, [...before, after]);
  });

  await t.test("after SIGKILL of the master", async (t) => {
    await cutLinks();
    const before = await launch(brine, "before-master.brine");
    // Stock `salt` does not outlive its master's event bus.
    await salt(["--async", "m*", ...append("before-master.salt")]);
    await site.restartBrine({ signal: "SIGKILL" });
    const after = await launch(brine, "after-master");
    await restoreLinks();
    await ranOnce(t, [before, after]);
    t.same(ranOn("before-master.salt"), ids);
  });

  await t.test("and not at all once the caller has been told that it did not, until it is retried", async (t) => {
    await cutLinks();
    const jobs = await launchBoth("late", ["-t", "1", "--show-jid"]);
    const [ours, stock] = await Promise.all(jobs.map(({ ended }) => ended));
    await restoreLinks();
    await settle();
    for (const id of ids) t.match(ours.stderr, `${id}: did not run`);
    t.equal(stock.stdout.match(/Minion did not return/g).length, ids.length);
    t.same(
      jobs.map(({ name }) => ranOn(name)),
      [[], []],
    );
    t.same(await statesOf(jidIn(ours)), Array(ids.length).fill("did-not-run"));
    await ranOnce(t, [{ name: "late.brine", ended: brine(["--retry", jidIn(ours)]) }]);
  });

  await t.test("and a terminal shows each state as it ends", async (t) => {
    site.write("files/two.sls", "fine: test.succeed_with_changes\nbroken: test.fail_without_changes\n");
    const words = [...brineProgram("brine"), "-c", site.configDir, "m*", "state.apply", "two"];
    const command = words.map((word) => `'${word}'`).join(" ");
    const { stdout } = await run("script", ["-qec", command, "/dev/null"], { env: { TERM: "xterm", NO_COLOR: "1" } });
    for (const id of ids) {
      for (const line of ["[1/2] changed fine", "[2/2] failed broken: Failure!"]) t.match(stdout, `${id} ${line}`);
    }
  });
});
