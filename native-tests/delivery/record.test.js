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
  for (const name of ["record.js", "model.js", "minions.js", "writes.js"])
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

t.test("a new AES key asks for a new probe, whichever returns this copy of the record has heard of", async (t) => {
  const signIn = (key) => ({ type: "sign-in", id: "web1", at: 0, keyDigest: "d", token: "t", key, runsRepeats: false });
  const job = { ref: "j", jid: "j", deadline: 9, minions: ["web1"], resources: [], relays: [], waits: false };
  for (const returns of [[], [{ type: "return", jid: "j", ids: ["web1"] }]]) {
    const record = new DeliveryRecord();
    const apply = (...changes) => changes.map((change) => record.apply(change));
    apply(signIn("first"), { type: "subscribe", links: [{ name: "m/1", id: "web1", isAccepted: true }] });
    apply({ type: "job", job }, { type: "broadcast", ref: "j", at: 1, key: "first" }, ...returns);
    apply({ type: "prove", ids: ["web1"] }, signIn("second"));
    t.notOk(record.minions.get("web1").isProven);
    apply({ type: "prove", ids: ["web1"] }, signIn("second"));
    t.ok(record.minions.get("web1").isProven, "the same key does not");
  }
});

t.test("a job that went to a link under a wrong name may have reached any absent target", async (t) => {
  const record = new DeliveryRecord();
  const subscribe = (name, id) => record.apply({ type: "subscribe", links: [{ name, id, isAccepted: true }] });
  subscribe("m/1", "web1");
  const job = { ref: "j", jid: "j", deadline: 9, minions: ["web1", "web2"], resources: [], relays: [], waits: false };
  record.apply({ type: "job", job });
  record.apply({ type: "broadcast", ref: "j", at: 1, key: "aes" });
  record.apply({ type: "unsubscribe", links: [{ name: "m/1", wasMisnamed: true }], at: 2 });
  subscribe("m/2", "web2");
  t.strictSame(record.owed(["web2"], 3), []);
  const { verdicts } = record.apply({ type: "give-up", refs: ["j"], written: "no-return", proxied: [] });
  t.match(verdicts.at(-1), { ids: ["web2"], verdict: { state: "uncertain", reason: "nameless-subscriber" } });
});

for (const [name, check, replacement, expected] of [
  ["the token check", "minion.processes !== write.processes", "false", /^ran twice/],
  ["the deadline", "at < job.deadline", "true", /^after the deadline/],
  ["the window of 50 jobs", "minion.jobs - write.jobs >= REPEAT_WINDOW", "false", /^ran twice/],
  ["the check for resources", "minion.runsRepeats ||", "", /^ran twice/],
  ["the check for an older key", "write.firstKey !== minion.key", "true", /^(ran twice|false "did not run")/],
  ["the check for nameless subscribers", "job.reachedNameless ||", "", /^ran twice/],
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
