// node native-tests/long/cluster-simulation.js [first seed] [count]
import t from "tap";
import { simulate } from "../cluster/simulation/simulate.js";

/** Node keeps the listeners of sessions that a schedule leaves running, about 300 kB each time. */
const PER_PROCESS = 2000;

const [first = 10_001, count = 20_000] = process.argv.slice(2).map(Number);

t.test(`${count} schedules of a simulated cluster`, async (t) => {
  for (let seed = first; seed < first + count; seed += PER_PROCESS) {
    const played = Math.min(PER_PROCESS, first + count - seed);
    t.strictSame(await simulate(seed, played), { stderr: "", lines: [{ played }] }, `from seed ${seed}`);
  }
});
