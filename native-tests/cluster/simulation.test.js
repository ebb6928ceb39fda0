// Three members under a simulated clock and NATS. To trace a failure: node native-tests/cluster/simulation/main.js SEED
import t from "tap";
import { PLANTED_FAULTS } from "./simulation/planted-faults.js";
import { simulate } from "./simulation/simulate.js";

const SCHEDULES = 2000;

t.test("every check holds through crashes, pauses, partitions, clock steps and lost NATS data", async (t) => {
  t.strictSame(await simulate(1, SCHEDULES), { stderr: "", lines: [{ played: SCHEDULES }] });
});

for (const [name, [check]] of Object.entries(PLANTED_FAULTS)) {
  t.test(`with the planted fault ${name}, the same schedules fail "${check}"`, async (t) => {
    const { lines, stderr } = await simulate(1, SCHEDULES, name);
    t.equal(lines.at(-2)?.check, check, `found in ${lines.at(-1)?.played} schedules`, { stderr });
  });
}
