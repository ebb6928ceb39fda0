// node native-tests/long/cluster-delivery.js [rolling restarts]
// Every job runs exactly once on a real minion of each release, while the members behind HAProxy die and restart.
import t from "tap";
import { startRealFleet } from "../cluster/real-fleet.js";
import { eventually, NEWEST } from "../support/index.js";

const ROUNDS = Number(process.argv[2] ?? 20);
t.setTimeout(0);

t.test("delivery in a cluster behind HAProxy", { timeout: 0 }, async (t) => {
  // With its monitor, 3007.17 deadlocks after a dozen rounds: see docs/cluster-delivery.md. 3008.7 keeps its own.
  const fleet = await startRealFleet(t, { timeout: 30, configById: { "m3007.17": { zmq_monitor: false } } });
  const { members, ids } = fleet;
  const after = (site) => members[(members.indexOf(site) + 1) % members.length];
  const everyJob = [];
  await fleet.rotateKey();
  await fleet.allRan(await fleet.publish(members[0]));

  /** A member publishes a job just before it goes, and another member one just after, while the minions move. */
  async function takeDownInTurn(t, rounds, takeDown) {
    for (let round = 0; round < rounds; round++) {
      const jobs = [];
      for (const site of members) {
        jobs.push(await fleet.publish(site));
        await takeDown(site, round);
        jobs.push(await fleet.publish(after(site)));
        await site.startBrine();
        await fleet.cluster.settled();
      }
      await Promise.allSettled(jobs.map((job) => fleet.allRan(job)));
      everyJob.push(...jobs);
      const misses = fleet.notOnce(jobs);
      for (const miss of misses) {
        const { jid } = jobs.find(({ number }) => number === miss.job);
        miss.told = (await members[0].run("brine-run", ["jobs.delivery", jid, "--out=json"])).json;
      }
      t.same(misses, [], `round ${round + 1}`);
    }
  }

  await t.test("each member is killed", { timeout: 0 }, (t) => takeDownInTurn(t, 1, (site) => site.master.kill()));

  await fleet.settled();

  await t.test("stock salt reaches the minions of a member that is killed as it publishes", async (t) => {
    const [bus, number] = [await members[0].listen(), fleet.nextNumber()];
    const counts = await Promise.all(members.slice(1).map((site) => site.metric("brine_subscribers")));
    const victim = members[counts[0] > counts[1] ? 1 : 2];
    const done = members[0].runStock(NEWEST, "salt", ["*", "ledger.note", String(number)]);
    await bus.waitFor(/^salt\/job\/\d+\/new$/);
    await victim.master.kill();
    // Not the returns: a 3008.7 minion drops one that is ready just as it reconnects.
    await done;
    t.same(
      ids.map((id) => fleet.timesRun({ number }, id)),
      ids.map(() => 1),
    );
    everyJob.push({ number });
    await victim.startBrine();
    await fleet.settled();
  });

  await t.test(`${ROUNDS} rolling restarts`, { timeout: 0 }, (t) =>
    takeDownInTurn(t, ROUNDS, async (site, round) => {
      // Every other round goes without a drain, which a stop makes up for.
      if (round % 2 === 0) t.has(await site.run("brine-master", ["drain"]), { code: 0 });
      t.has(await site.master.stop(), { code: 0 });
    }),
  );

  await t.test("minions that were off get the job that waits, and not the one that did not run", async (t) => {
    await Promise.all([...fleet.minions.values()].map((minion) => minion.stop()));
    for (const site of members) await eventually(async () => (await site.metric("brine_subscribers")) === 0);
    const [waits, missed] = [{ number: fleet.nextNumber() }, { number: fleet.nextNumber() }];
    const told = await members[0].run("brine", ["-t", "2", "*", "ledger.note", String(missed.number)]);
    t.match(told.stdout + told.stderr, /did not run/i);
    const args = ["--async", "--deliver-within", "1h", "*", "ledger.note", String(waits.number)];
    t.has(await members[1].run("brine", args), { code: 0 });
    await Promise.all(members.map((site) => site.master.kill()));
    await Promise.all(members.map((site) => site.startBrine()));
    await Promise.all(ids.map((id) => fleet.startMinion(id)));
    await fleet.allRan(waits);
    await fleet.allRan(await fleet.publish(members[2]));
    everyJob.push(waits);
    t.same(
      ids.map((id) => fleet.timesRun(missed, id)),
      ids.map(() => 0),
    );
  });

  t.same(fleet.notOnce(everyJob), [], `at the end, each of ${everyJob.length} jobs has run once on each minion`);
});
