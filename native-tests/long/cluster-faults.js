// The cluster's faults with Salt's own timers on the minions, and the time that each may take.
import t from "tap";
import { playFaults } from "../cluster/faults.js";
import { RELEASES } from "../support/index.js";

const LIMIT_SECONDS = 20;
const SALTS_TIMERS = {
  recon_default: undefined,
  recon_max: undefined,
  recon_randomize: undefined,
  acceptance_wait_time: undefined,
  acceptance_wait_time_max: undefined,
};

t.test("all minions answer again soon after each fault", async (t) => {
  const seconds = await playFaults(t, { releases: RELEASES, config: SALTS_TIMERS });
  t.equal(Object.keys(seconds).length, 3);
  for (const [fault, took] of Object.entries(seconds)) t.ok(took <= LIMIT_SECONDS, `${fault}: ${took.toFixed(1)} s`);
});
