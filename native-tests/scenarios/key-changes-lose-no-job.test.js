import { rmSync } from "node:fs";
import t from "tap";
import { rotations } from "../keys/helpers.js";
import { createSite, eventually } from "../support/index.js";
import { answeredBy } from "./helpers.js";

t.test("20 dead keys of 500, deleted one by one between pings, cost the others few sign-ins and no job", async (t) => {
  const site = await createSite(t, { job_cache: false });
  await site.startBrine();
  const fleet = await site.startCrowd(500, { watchConnection: false });
  await eventually(async () => (await site.metric("brine_subscribers")) === fleet.length);
  const [deleted, kept] = [fleet.slice(0, 20), fleet.slice(20)];
  for (const minion of deleted) minion.subscription.close();
  // Not `signIns`, which also counts the requests that a minion on a slow host gave up on and sent again.
  const answers = kept.map(({ session }) => {
    const [outcomes, signIn] = [new Set(), session.signIn.bind(session)];
    session.signIn = async () => {
      const outcome = await signIn();
      outcomes.add(outcome);
      return outcome;
    };
    return outcomes;
  });
  const sample = kept.slice(0, 5);
  const pingSample = { tgt: sample.map(({ id }) => id), tgt_type: "list" };

  for (const [index, { id }] of deleted.entries()) {
    rmSync(site.path("pki/minions", id));
    await eventually(async () => (await site.metric("brine_minions_accepted")) === fleet.length - index - 1);
    await answeredBy(site, sample, pingSample);
  }
  await answeredBy(site, kept);

  for (const minion of deleted) await t.rejects(minion.ask({ cmd: "_file_envs" }), minion.id);
  t.equal(rotations(site), 1, "the key rotated once");
  t.same(new Set(answers.map(({ size }) => size)), new Set([1]), "each minion fetched the key once");
  t.same(
    kept.flatMap(({ errors }) => errors),
    [],
  );
});

t.test("a rotation in the middle of a stream of jobs loses none of them", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine();
  const minions = await site.startCrowd(3);
  await site.startSimulated("leaving", { subscribe: false });
  const deletion = site.run("brine-key", ["-y", "-d", "leaving"]);
  const rotated = () => master.log.some(({ msg }) => msg === "rotated the AES key");
  await eventually(async () => (await answeredBy(site, minions)) && rotated(), { intervalMs: 10 });
  await answeredBy(site, minions);
  t.equal((await deletion).code, 0);
  t.same(
    minions.map(({ signIns, errors }) => [signIns, errors]),
    Array(3).fill([2, []]),
  );
});
