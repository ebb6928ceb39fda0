// What counts as which kind of run, and what is kept of it.
import pino from "pino";
import t from "tap";
import { MinionRecords } from "../../dist/fleet/minion-records.js";
import { Outcomes } from "../../dist/fleet/outcomes.js";
import { jobEntry, RecentJobs } from "../../dist/fleet/recent-jobs.js";
import { stateCalls } from "../../dist/fleet/state-calls.js";
import { summarize } from "../../dist/fleet/state-summary.js";
import { FleetStore } from "../../dist/fleet/store.js";
import { Metrics } from "../../dist/observability/metrics.js";
import { inTimeSlices } from "../../dist/util/time-slices.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { Fields } from "../../dist/wire/fields.js";
import { stateResults } from "../../harness/state-results.js";

async function summary(states, fields = {}, { pillar = {}, certain = true } = {}) {
  const load = Fields.parse(pack({ fun: "state.apply", fun_args: [], return: stateResults(states), ...fields }));
  const [call] = stateCalls(load);
  return call && inTimeSlices(summarize(call, () => ({ pillar: unpack(pack(pillar)), certain })));
}

t.test("a highstate and a test are recognised however they were asked for", async (t) => {
  const named = (kwargs) => [{ __kwarg__: true, ...kwargs }];
  for (const [fields, highstate, test] of [
    [{}, true, false],
    [{ fun: "state.highstate" }, true, false],
    [{ fun: "state.highstate", fun_args: [true] }, true, true],
    [{ fun: "state.test" }, true, true],
    [{ fun_args: named({ test: true }) }, true, true],
    [{ fun_args: named({ Test: true }) }, true, true],
    [{ fun_args: named({ test: false, queue: true }) }, true, false],
    [{ fun_args: ["test=true"] }, true, true],
    [{ fun_args: ["test=False", "saltenv=prod"] }, true, false],
    [{ fun_args: [{ test: true }], schedule: "nightly" }, true, true],
    [{ fun_args: [{ mods: "web" }], schedule: "nightly" }, false, false],
    [{ fun_args: ["web", "test=True"] }, false, true],
    [{ fun: "state.sls", fun_args: ["web"] }, false, false],
  ]) {
    t.match(await summary([{ id: "a" }], fields), { highstate, test, ok: true }, JSON.stringify(fields));
  }
  t.match(await summary([{ id: "a", result: null }]), { test: true, changed: 1 }, "test: True in the minion's config");
  const states = stateResults([{ id: "a", result: false }]);
  const several = { fun: ["test.ping", "state.apply"], fun_args: [[], []] };
  for (const results of [{ "test.ping": true, "state.apply": states }, [true, states]]) {
    t.match(await summary([], { ...several, return: results }), { highstate: true, failed: 1 });
  }
});

t.test("a run that could not start has failed, and one that stood aside is none", async (t) => {
  const error = "Rendering SLS 'base:web' failed: Jinja variable 'x' is undefined";
  t.match(await summary([], { return: [`${error}\n---\nthe template`] }), { ok: false, error: RegExp(`^${error}$`) });
  const noTop = { id: "states", fun: "no.None", result: false };
  t.match(await summary([noTop]), { ok: false, error: "no top file" });
  for (const odd of [null, 7, [], [[1]]]) t.match(await summary([], { return: odd }), { error: "no state ran" });
  t.equal(await summary([], { return: ['The function "state.apply" is running as PID 7 and was started'] }), undefined);
  t.equal(await summary([], { return: { name: "disabled", result: "False", comment: "Disabled" } }), undefined);
  t.equal(await summary([{ id: "a" }], { fun_args: ["mock=True"] }), undefined);
});

t.test("no pillar value, argument or state name is kept", async (t) => {
  const pillar = { db: { users: [{ password: "hun'ter2" }], pin: 918273 }, key: "line-one\nline-two", pkg: "nginx" };
  const failing = (state) => ({ result: false, ...state });
  const { failedStates } = await summary(
    [
      failing({ id: "user-hun'ter2", comment: "bad value 'hun\\'ter2' and 918273\nsecond line" }),
      failing({ id: "a", comment: `${"x".repeat(156)}line-two` }),
      failing({ id: "b", name: "https://me:vault-token@host", comment: "cannot get https://me:vault-token@host" }),
      failing({ id: "nginx-site", sls: "nginx.site", comment: "wrong from-argument" }),
      failing({ id: "TOKEN=from-vault deploy", fun: "cmd.run" }),
    ],
    { fun_args: ["anything=from-argument"] },
    { pillar },
  );
  t.strictSame(
    failedStates.map(({ id, comment }) => [id, comment]),
    [
      ["user-***", "bad value '***' and ***"],
      ["a", `${"x".repeat(156)}***…`],
      ["b", "cannot get ***"],
      ["nginx-site", "wrong ***"],
      ["TOKEN …", undefined],
    ],
  );

  const states = [failing({ id: "unknown-secret", comment: "it" }), failing({ id: "label", name: "n", comment: "it" })];
  const sparse = [
    { fun: "file.managed", sls: "base" },
    { fun: "file.managed", sls: "base" },
  ];
  t.strictSame((await summary(states, {}, { certain: false })).failedStates, sparse, "where the pillar is not known");
  t.strictSame((await summary(states, { fun_args: ["pillarenv=dev"] })).failedStates, sparse);
  for (const [tgt, tgt_type] of [
    ["pin:918273", "pillar"],
    ["web* and J@pin:918.*", "compound"],
  ]) {
    const [, header] = jobEntry(Fields.parse(pack({ jid: "1", fun: "a.b", tgt, tgt_type, minions: [] })), 0);
    t.equal(header.target, "(by pillar)");
  }
});

t.test("the space for a run, a minion and the jobs is bounded", async (t) => {
  const long = "é".repeat(2000);
  const states = Array.from({ length: 1000 }, (_, n) => ({ id: n + long, sls: long, comment: long, changed: true }));
  const run = await summary(states.map((state, n) => ({ ...state, result: n % 2 === 0 })));
  t.match(run, { total: 1000, changed: 500, failed: 500, durationMs: 10_000 });
  t.ok(JSON.stringify(run).length < 8000);

  const records = new MinionRecords();
  const add = (at, fields) => records.apply(["run", "a", { ...run, jid: `${at}`, at, ...fields }]);
  add(1, { ok: false });
  add(2, { ok: true });
  for (let at = 3; at < 100; at++) for (const _twice of [1, 2]) add(at, { highstate: false });
  t.strictSame(
    records.get("a").runs.map(({ at }) => at),
    [99, 98, 97, 96, 95, 94, 93, 92, 91, 90, 2, 1],
    "the last highstate and the last failure are never crowded out",
  );

  const jobs = new RecentJobs();
  jobs.isOpen = (jid) => jid === "waits";
  jobs.apply(["job", { jid: "waits", at: 0 }, ["a"]]);
  for (let jid = 0; jid < 500; jid++) jobs.apply(["job", { jid: `${jid}`, at: Date.now() }, jid === 0 ? ["a"] : []]);
  t.equal(jobs.newestFirst().length, 200);
  t.ok(jobs.get("0"), "a job that is still running stays");
  t.ok(jobs.get("waits"), "and so does one that waits for a minion, however old");
});

t.test("what arrives while the history is being read is not lost to it", async (t) => {
  const cachedir = t.testdir({ brine: {} });
  const log = pino({ enabled: false });
  const before = new FleetStore(cachedir, log);
  before.add(["software", "a", { version: "old" }]);
  before.add(["job", { jid: "1", at: Date.now() }, ["a"]]);
  await before.save();

  const fleet = new FleetStore(cachedir, log);
  const outcomes = new Outcomes({ log, metrics: new Metrics(), keys: { acceptedIds: new Set(["a"]) }, fleet });
  outcomes.noteReturn("1", "a", Fields.parse(pack({ fun: "test.version", return: "new" })));
  await fleet.loaded();
  t.strictSame([fleet.jobs.get("1").outcomes.get("a"), fleet.minions.get("a").version], ["returned", "new"]);
});
