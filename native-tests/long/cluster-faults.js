// The cluster's faults with Salt's own timers on the minions, and the time that each may take.
import t from "tap";
import { startRealFleet } from "../cluster/real-fleet.js";

const LIMIT_SECONDS = 20;
const SALTS_TIMERS = {
  recon_default: undefined,
  recon_max: undefined,
  recon_randomize: undefined,
  acceptance_wait_time: undefined,
  acceptance_wait_time_max: undefined,
};

t.test("all minions answer again soon after each fault", async (t) => {
  const fleet = await startRealFleet(t, { config: SALTS_TIMERS, timeout: 8, gather_job_timeout: 3 });
  const [first, , third] = fleet.members;
  await fleet.rotateKey();
  const stream = fleet.stream(t);
  await stream.allAnswer();
  const recovers = async (fault) => {
    const seconds = await stream.allAnswer();
    t.ok(seconds <= LIMIT_SECONDS, `${fault}: ${seconds.toFixed(1)} s`);
  };

  await stream.without(first, async () => {
    await first.master.kill();
    await recovers("a master is killed");
    await first.startBrine();
    await fleet.settled();
  });

  const server = await fleet.killJournalLeader();
  await recovers("a NATS server is killed");
  await server.start();
  await fleet.settled();

  await stream.without(third, async () => {
    t.ok((await third.metric("brine_subscribers")) > 0);
    third.cutOff(true);
    await recovers("a master is cut off");
    t.match(await third.health("/readyz"), { status: 503, body: /cut off from NATS/ });
    third.cutOff(false);
    await fleet.settled();
  });

  await stream.stop();
  const isNamed = ({ id, runs, told }) => runs === 0 && (told.includes(id) || told.includes("refused the job"));
  t.same(
    fleet.notOnce(stream.jobs).filter((miss) => !isNamed(miss)),
    [],
    "no job ran twice, and the caller was told of each minion that missed one",
  );
});
