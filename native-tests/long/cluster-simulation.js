// node native-tests/long/cluster-simulation.js [first seed] [count]
import t from "tap";
import { simulate } from "../cluster/simulation/simulate.js";

const [first = 10_001, count = 20_000] = process.argv.slice(2).map(Number);

t.test(`${count} schedules of a simulated cluster`, async (t) => {
  t.strictSame(await simulate(first, count), { stderr: "", lines: [{ played: count }] });
});
