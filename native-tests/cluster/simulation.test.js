// Three members under a simulated clock and NATS. To trace a failure: node native-tests/cluster/simulation/main.js SEED
import { fileURLToPath } from "node:url";
import t from "tap";
import { run } from "../support/index.js";
import { PLANTED_FAULTS } from "./simulation/planted-faults.js";

const SCHEDULES = 2000;
const MAIN = fileURLToPath(new URL("simulation/main.js", import.meta.url));

/** In a process of its own, as tap's hooks on promises would make it several times slower. */
async function simulate(...args) {
  const nodeArgs = ["--max-semi-space-size=64", MAIN, ...args.map(String)];
  const { stdout, stderr } = await run(process.execPath, nodeArgs, { timeoutMs: 500_000 });
  return { stderr, lines: (stdout.match(/^\{.*/gm) ?? []).map((line) => JSON.parse(line)) };
}

t.test("every check holds through crashes, pauses, partitions, clock steps and lost NATS data", async (t) => {
  t.strictSame(await simulate(1, SCHEDULES), { stderr: "", lines: [{ played: SCHEDULES }] });
});

for (const [name, [check]] of Object.entries(PLANTED_FAULTS)) {
  t.test(`with the planted fault ${name}, the same schedules fail "${check}"`, async (t) => {
    const { lines, stderr } = await simulate(1, SCHEDULES, name);
    t.equal(lines.at(-2)?.check, check, `found in ${lines.at(-1)?.played} schedules`, { stderr });
  });
}
