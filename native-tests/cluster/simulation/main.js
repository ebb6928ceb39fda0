// node native-tests/cluster/simulation/main.js FIRST_SEED [COUNT] [PLANTED_FAULT]
// Prints a line of JSON for each schedule that fails, and one with the number played. A single schedule is traced.
import { register } from "node:module";
import { PLANTED_FAULTS } from "./planted-faults.js";

const [first, count = 1] = process.argv.slice(2, 4).map(Number);
const fault = process.argv[4];
const [awaited] = fault === undefined ? [] : PLANTED_FAULTS[fault];
if (fault !== undefined) register("./planted-faults.js", import.meta.url, { data: fault });
const { play } = await import("./schedule.js");

let played = 0;
for (let isFound = false; played < count && !isFound; played++) {
  const seed = first + played;
  try {
    await play(seed, count === 1 ? console.log : undefined);
  } catch ({ check, message, stack }) {
    console.log(JSON.stringify({ seed, check, detail: check ? message : stack }));
    process.exitCode = 1;
    isFound = awaited !== undefined && check === awaited;
  }
}
console.log(JSON.stringify({ played }));
