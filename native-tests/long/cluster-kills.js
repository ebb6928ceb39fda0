// node native-tests/long/cluster-kills.js [seed] [kills]
// Kills members and NATS servers at random, under real minions' jobs, a stream of returns, and new keys.
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { NATS_SERVER } from "../../harness/cluster.js";
import { hasKey, sendReturn, storedReturn } from "../cluster/helpers.js";
import { startRealFleet } from "../cluster/real-fleet.js";
import { eventually, newKeyPair, runOrThrow } from "../support/index.js";

const [seed = 1, kills = 100] = process.argv.slice(2).map(Number);
/** Up to this many kills overlap, so that sometimes no member runs, or NATS has no majority. */
const KILLS_PER_ROUND = 4;

let draws = 0;
const random = () => createHash("sha256").update(`${seed}/${draws++}`).digest().readUInt32BE() / 2 ** 32;
const pick = (items) => items[Math.floor(random() * items.length)];

const isOldNats = / v2\.9\./.test((await runOrThrow(NATS_SERVER, ["-v"])).stdout);
const skip = isOldNats && "such kills can wedge NATS 2.9; set BRINE_TEST_NATS to a current release";

t.setTimeout(3_600_000);
t.test(`${kills} kills, seed ${seed}`, { timeout: 3_600_000, skip }, async (t) => {
  // With its monitor, 3007.17 deadlocks after many reconnects: see docs/cluster-delivery.md.
  const fleet = await startRealFleet(t, { configById: { "m3007.17": { zmq_monitor: false } } });
  const { cluster, members } = fleet;
  const keys = await newKeyPair();
  // A real minion does not show which of its returns were acknowledged, so each member also has a simulated one.
  const senders = await Promise.all(
    members.map((site) => site.startSimulated(`at-${site.name}`, { subscribe: false })),
  );
  const keysAccepted = [...fleet.ids, ...senders.map(({ id }) => id)];
  const keysAtFirst = keysAccepted.length;

  let isOver = false;
  /** Only what `work` finishes counts as promised, so its failures are no fault. */
  const keepOn = async (pauseMs, work) => {
    for (let number = 0; !isOver; number++) await Promise.all([work(number).catch(() => {}), sleep(pauseMs)]);
  };
  const [acknowledged, jobs] = [[], []];
  const loads = [
    keepOn(6000, async () => {
      const number = fleet.nextNumber();
      const job = { fun: "ledger.note", arg: [number], tgt: fleet.ids, tgt_type: "list", deadline_ms: 60_000 };
      jobs.push({ number });
      await members[number % 3].publish(job, { timeoutMs: 5000 });
    }),
    keepOn(8000, async (number) => {
      const [site, id] = [members[number % 3], `key${number}`];
      site.write(`pki/minions_pre/${id}`, keys.publicKey.trimEnd());
      if ((await site.run("brine-key", ["-y", "-a", id])).code === 0) keysAccepted.push(id);
    }),
    ...senders.map((minion) =>
      keepOn(250, async (number) => {
        const jid = `return${number}`;
        if ((await sendReturn(minion, jid, true, 4000)) === null) acknowledged.push([jid, minion.id]);
      }),
    ),
  ];
  t.teardown(() => {
    isOver = true;
  });

  const victims = [
    ...members.map((site) => ({ kill: () => site.master.kill(), start: () => site.startBrine({ wait: false }) })),
    ...cluster.nats.map((server) => ({ kill: () => server.program.kill(), start: () => server.start() })),
  ];
  for (let killed = 0; killed < kills; ) {
    const down = new Set();
    while (down.size < KILLS_PER_ROUND && killed < kills) {
      const victim = pick(victims.filter((one) => !down.has(one)));
      down.add(victim);
      await victim.kill();
      killed++;
      await sleep(random() * 1500);
    }
    await Promise.all([...down].map(({ start }) => start()));
    await Promise.all(members.map((site) => site.master.ready()));
    await sleep(random() * 4000);
    t.comment(`${killed} kills, ${acknowledged.length} returns, ${keysAccepted.length} keys, ${jobs.length} jobs`);
  }
  isOver = true;
  await Promise.all(loads);
  await cluster.settled();

  const lacks = (site) => [
    ...keysAccepted.filter((id) => !hasKey(site, id)),
    ...acknowledged.filter(([jid, id]) => !storedReturn(site, jid, id)),
  ];
  // If this gives up, the assertions below name what is missing.
  await eventually(() => members.every((site) => lacks(site).length === 0)).catch(() => {});
  for (const site of members) t.same(lacks(site), [], `${site.name} has every key and acknowledged return`);
  const runs = jobs.flatMap((job) => fleet.ids.map((id) => ({ job: job.number, id, times: fleet.timesRun(job, id) })));
  const ran = runs.filter(({ times }) => times > 0);
  t.same(
    ran.filter(({ times }) => times > 1),
    [],
    `none of ${ran.length} runs was a repeat`,
  );
  const last = await fleet.publish(members[0]);
  await fleet.allRan(last).catch(() => {});
  const deaf = fleet.ids.filter((id) => fleet.timesRun(last, id) !== 1);
  t.same(deaf, [], "every minion is back", { logs: deaf.map((id) => fleet.minions.get(id).output.slice(-3000)) });
  t.ok(ran.length > kills / 4, "jobs did run");
  t.ok(acknowledged.length > kills, "returns were acknowledged");
  t.ok(keysAccepted.length > keysAtFirst + kills / 50, "keys were accepted");
});
