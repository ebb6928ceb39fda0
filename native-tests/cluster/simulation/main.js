// node native-tests/cluster/simulation/main.js FIRST_SEED [COUNT]
// Prints a line of JSON for each schedule that fails. A single schedule is traced.
import { play } from "./schedule.js";

const [first, count = 1] = process.argv.slice(2, 4).map(Number);
for (let seed = first; seed < first + count; seed++) {
  await play(seed, count === 1 ? console.log : undefined).catch((error) => {
    console.log(JSON.stringify({ seed, check: error.check, detail: error.check ? error.message : error.stack }));
    process.exitCode = 1;
  });
}
