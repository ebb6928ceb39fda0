import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { DeliveryRecord } from "../../dist/jobs/delivery/record.js";
import { PROJECT_DIR, tempDir } from "../support/index.js";
import { World } from "./world.js";

/** More runs look further: `FUZZ_RUNS=100000 FUZZ_SEED=7 node <file>`. */
const RUNS = Number(process.env.FUZZ_RUNS ?? 200);
const SEED = Number(process.env.FUZZ_SEED ?? 4505);
const STEPS = 200;

/** Each history follows from one number. */
function* histories(Record) {
  for (const seed of fc.sample(fc.noBias(fc.integer({ min: 1, max: 2 ** 31 - 2 })), { seed: SEED, numRuns: RUNS })) {
    let state = seed;
    const world = new World(Record, () => {
      state = (state * 48_271) % (2 ** 31 - 1);
      return state / 2 ** 31;
    });
    world.run(STEPS);
    yield { seed, ...world };
  }
}

/** A copy of the record in which one part of the rule is always true. */
async function recordWithout(t, check, replacement) {
  const folder = tempDir(t);
  for (const name of ["record.js", "model.js"])
    cpSync(join(PROJECT_DIR, "dist/jobs/delivery", name), join(folder, name));
  const rule = readFileSync(join(PROJECT_DIR, "dist/jobs/delivery/rule.js"), "utf8");
  t.equal(rule.split(check).length, 2, "the check is there to be removed");
  writeFileSync(join(folder, "rule.js"), rule.replace(check, replacement));
  writeFileSync(join(folder, "package.json"), '{"type":"module"}');
  return (await import(join(folder, "record.js"))).DeliveryRecord;
}

t.test("through cuts, restarts, rotations and crashes no job runs twice, and 'did not run' is true", async (t) => {
  const totals = {};
  const failures = [];
  for (const { seed, violations, seen } of histories(DeliveryRecord)) {
    if (violations.length > 0) failures.push({ seed, first: violations[0] });
    for (const [what, count] of Object.entries(seen)) totals[what] = (totals[what] ?? 0) + count;
  }
  t.strictSame(failures.slice(0, 5), []);
  for (const [what, count] of Object.entries(totals)) t.ok(count > RUNS, `the histories have ${what}: ${count}`);
});

for (const [name, check, replacement, expected] of [
  ["the token check", "minion.processes !== write.processes", "false", /^ran twice/],
  ["the deadline", "at < job.deadline", "true", /^after the deadline/],
  ["the window of 50 jobs", "minion.jobs - write.jobs >= REPEAT_WINDOW", "false", /^ran twice/],
  ["the check for resources", "minion.runsRepeats ||", "", /^ran twice/],
  ["the check for an older key", "write.firstKey !== minion.key", "true", /^(ran twice|false "did not run")/],
  ["the check for nameless subscribers", "if (job.reachedNameless)", "if (false)", /^false "did not run"/],
]) {
  t.test(`the same histories fail without ${name}`, async (t) => {
    let found;
    for (const { violations } of histories(await recordWithout(t, check, replacement))) {
      found = violations.find((violation) => expected.test(violation));
      if (found) break;
    }
    t.match(found, expected);
  });
}
