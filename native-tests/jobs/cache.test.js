import { linkSync, lstatSync, mkdirSync, readdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { JobCache } from "../../dist/jobs/cache.js";
import { sweepJobs } from "../../dist/jobs/cache-expiry.js";
import { isValidJid } from "../../dist/jobs/cache-layout.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { inTimeSlices } from "../../dist/util/time-slices.js";
import { pack } from "../../dist/wire/codec.js";
import { createSite, eventually, NEWEST, PROJECT_DIR, runPython, withoutSalt } from "../support/index.js";

const JID = "20260102030405000001";
const LOAD = pack({ jid: JID, fun: "test.echo", arg: [], tgt: "*" });
const HOUR_MS = 3_600_000;
const record = (value, out) => ({ returnMsgpack: pack({ return: value, retcode: 0 }), outMsgpack: out && pack(out) });

async function openCache(t, options) {
  const site = await createSite(t, options);
  const reopen = () => new JobCache({ config: loadConfig(site.configDir), log: { warn() {}, error() {} } });
  return { site, cache: reopen(), reopen };
}

const SALT_READS = `
import salt.config, salt.returners.local_cache as cache
def run(case):
    cache.__opts__ = salt.config.master_config(case["config"])
    cache.prep_jid(passed_jid="from-salt")
    cache.save_load("from-salt", {"jid": "from-salt", "tgt": "*"}, ["old"])
    cache.returner({"jid": "from-salt", "id": "old", "return": [1], "out": "txt"})
    return [cache.get_load(case["jid"]), cache.get_jid(case["jid"]), cache.get_endtime(case["jid"])]
`;

t.test("Salt reads what Brine wrote, and Brine what Salt wrote", { skip: withoutSalt }, async (t) => {
  const { site, cache } = await openCache(t, { hash_type: "sha512", job_cache_store_endtime: true });
  cache.saveJob(JID, LOAD, ["b", "a"]);
  cache.addMinions(JID, ["c"]);
  cache.addMinions(JID, ["below"], "syndic1");
  for (const id of ["a", "b"]) cache.saveReturn(JID, id, record("alike", "nested"));
  const [[load, returns, endTime]] = await runPython(NEWEST, SALT_READS, [
    { config: site.path("etc/master"), jid: JID },
  ]);
  const answer = { return: "alike", retcode: 0, out: "nested" };
  t.same(load.Minions, ["a", "b", "below", "c"]);
  t.same(returns, { a: answer, b: answer });
  t.match(endTime, /^\d{4}, [A-Z][a-z]{2} \d\d \d\d:\d\d:\d\d\.\d{6}$/);
  t.same([toPlain(cache.job(JID)), toPlain(cache.returns(JID)), cache.endTime(JID)], [load, returns, endTime]);
  t.same(toPlain(cache.returns("from-salt")), { old: { return: [1], out: "txt" } });
  t.same(
    cache.list().map(({ jid }) => jid),
    [JID, "from-salt"],
  );
});

t.test("the first return is kept, also across a restart", async (t) => {
  const { cache, reopen } = await openCache(t);
  t.equal(cache.hasJob(JID), false);
  cache.saveJob(JID, LOAD, ["a"]);
  t.equal(cache.saveReturn(JID, "a", record(1)), "stored");
  t.equal(cache.saveReturn(JID, "a", record(2)), "duplicate");
  t.equal(reopen().saveReturn(JID, "a", record(3)), "duplicate");
  t.equal(reopen().hasJob(JID), true);
  t.equal(cache.oneReturn(JID, "a").get("return"), 1);
});

t.test("a return that a crash left half made is not taken for a duplicate", async (t) => {
  const { cache } = await openCache(t);
  cache.saveJob(JID, LOAD, ["a"]);
  mkdirSync(join(cache.folderOf(JID), "a"));
  writeFileSync(join(cache.folderOf(JID), "a/out.p"), pack("stale"));
  t.equal(cache.saveReturn(JID, "a", record(1)), "stored");
  t.same(toPlain(cache.oneReturn(JID, "a")), { return: 1, retcode: 0 });
});

t.test("after SIGKILL every acknowledged return is whole, and no file is partial", async (t) => {
  const { site, cache } = await openCache(t);
  const writer = `
    import { writeSync } from "node:fs";
    import { loadConfig } from "${PROJECT_DIR}dist/config/load.js";
    import { JobCache } from "${PROJECT_DIR}dist/jobs/cache.js";
    import { pack } from "${PROJECT_DIR}dist/wire/codec.js";
    const cache = new JobCache({ config: loadConfig(process.argv[1]), log: console });
    const returnMsgpack = pack({ return: "x".repeat(200_000) });
    for (let n = 0; n < 1000; n++) writeSync(1, cache.saveReturn("${JID}", "m" + n, { returnMsgpack }) + " m" + n + "\\n");`;
  const program = site.spawn(process.execPath, ["--input-type=module", "-e", writer, site.configDir]);
  await eventually(() => program.output.includes("stored m5\n"), { intervalMs: 1 });
  await program.kill();
  const returns = cache.returns(JID);
  t.ok([...program.output.matchAll(/stored (m\d+)\n/g)].every(([, id]) => returns.has(id)));
  const files = readdirSync(cache.root, { recursive: true }).filter((path) => path.endsWith("return.p"));
  t.equal(files.length, returns.size);
});

t.test("ids that are also the cache's own names harm nothing", async (t) => {
  const { cache, reopen } = await openCache(t, { job_cache_store_endtime: true });
  const ids = ["nocache", "jid", "endtime", ".load.p", ".minions.p", ".minions.x.p", ".id.jid", "ordinary"];
  cache.saveJob(JID, LOAD, ["ordinary"]);
  for (const id of ids) t.equal(reopen().saveReturn(JID, id, record(id)), "stored", id);
  t.same(toPlain(cache.returns(JID)), Object.fromEntries(ids.map((id) => [id, { return: id, retcode: 0 }])));
  t.same(cache.job(JID).get("Minions"), ["ordinary"]);
});

t.test("no id, syndic id or jid names a path (CVE-2024-22231, CVE-2025-22242)", async (t) => {
  const { cache } = await openCache(t);
  cache.saveJob(JID, LOAD, []);
  const before = readdirSync(dirname(cache.root), { recursive: true });
  for (const name of ["../up", "a/b", "..", ".", "", "a\0", "x".repeat(300)]) {
    t.equal(cache.saveReturn(JID, name, record(1)), "failed");
    t.equal(cache.addMinions(JID, ["m"], name), false);
    t.equal(cache.oneReturn(JID, name), undefined);
    t.equal(isValidJid(name), false);
  }
  t.same(readdirSync(dirname(cache.root), { recursive: true }), before);
  t.equal(cache.writeFailure, undefined);
  t.ok([JID, `${JID}_4242`, "deploy-7"].every(isValidJid));
});

t.test("returns are left out where the options or the job say so, but the job is recorded", async (t) => {
  for (const options of [{ job_cache: false }, { ext_job_cache: "redis" }]) {
    const { cache } = await openCache(t, options);
    cache.saveJob(JID, LOAD, ["a"]);
    t.equal(cache.saveReturn(JID, "a", record(1)), "skipped");
    t.same([cache.returns(JID).size, cache.job(JID).get("fun")], [0, "test.echo"]);
  }
  const { cache, reopen } = await openCache(t);
  cache.markNoCache(JID);
  t.equal(reopen().saveReturn(JID, "a", record(1)), "skipped");
  t.equal(cache.saveReturn("nocache", "a", record(1)), "skipped");
});

const inodesOf = (cache, ids) => new Set(ids.map((id) => lstatSync(join(cache.folderOf(JID), id)).ino));

t.test("equal returns share one inode, and each minion keeps its own answer", async (t) => {
  const { cache, reopen } = await openCache(t);
  cache.saveJob(JID, LOAD, []);
  const answers = [record(true), record(false), record(true, "txt")];
  const ids = Array.from({ length: 30 }, (_, number) => `m${number}`);
  for (const [number, id] of ids.entries()) cache.saveReturn(JID, id, answers[number % 3]);
  t.equal(inodesOf(cache, ids).size, 6, "the first of each answer, and one link for all its repeats");
  const expected = [{ return: true }, { return: false }, { return: true, out: "txt" }];
  t.strictSame(
    toPlain(reopen().returns(JID)),
    Object.fromEntries(ids.map((id, number) => [id, { ...expected[number % 3], retcode: 0 }])),
  );
  t.strictSame(cache.returnedIds(JID).sort(), ids.toSorted());

  const before = readdirSync(cache.folderOf(JID));
  for (const again of [answers[1], record("new"), record("new")])
    t.equal(cache.saveReturn(JID, "m9", again), "duplicate");
  t.strictSame(readdirSync(cache.folderOf(JID)), before, "a duplicate adds nothing");
  t.equal(cache.oneReturn(JID, "m9").get("return"), true);

  rmSync(cache.root, { recursive: true });
  for (const id of ["d", "e"]) t.equal(cache.saveReturn(JID, id, record(true)), "stored", "after the cache is emptied");
  t.same([...cache.returns(JID).keys()], ["d", "e"]);
  t.same(await inTimeSlices(sweepJobs(cache.root, Date.now() + HOUR_MS, () => {})), { kept: 0, removed: 1 });
  t.same(readdirSync(cache.root), []);
});

t.test("equal returns go on being shared past the file system's limit on links", async (t) => {
  const { site, cache } = await openCache(t);
  cache.saveJob(JID, LOAD, []);
  for (const id of ["a", "b"]) cache.saveReturn(JID, id, record(true));
  mkdirSync(site.path("links"));
  const [entry, links] = [join(cache.folderOf(JID), "b"), site.path("links")];
  try {
    for (let number = 0; number < 65_536; number++) linkSync(entry, `${links}/${number}`);
    return t.pass("this file system has no such limit", { skip: true });
  } catch (error) {
    t.equal(error.code, "EMLINK");
  }
  for (const id of ["c", "d", "e"]) t.equal(cache.saveReturn(JID, id, record(true)), "stored");
  t.equal(inodesOf(cache, ["c", "d", "e"]).size, 1);
  t.same([...cache.returns(JID).keys()], ["a", "b", "c", "d", "e"]);
});

const SALT_READS_AND_CLEANS = `
import os, salt.config, salt.returners.local_cache as cache
def run(case):
    cache.__opts__ = salt.config.master_config(case["config"])
    repeat = cache.returner({"jid": case["jid"], "id": "c", "return": "changed"})
    returns = cache.get_jid(case["jid"])
    cache.__opts__["keep_jobs_seconds"] = 1e-6
    cache.clean_old_jobs()
    return [repeat, returns, os.path.lexists(case["folder"])]
`;

for (const release of ["3006", NEWEST]) {
  t.test(`Salt ${release} reads and cleans equal returns`, { skip: withoutSalt }, async (t) => {
    const { site, cache } = await openCache(t);
    cache.saveJob(JID, LOAD, []);
    for (const id of ["a", "b", "c"]) cache.saveReturn(JID, id, record(true, "txt"));
    const where = { config: site.path("etc/master"), jid: JID, folder: cache.folderOf(JID) };
    const answer = { return: true, retcode: 0, out: "txt" };
    t.strictSame(await runPython(release, SALT_READS_AND_CLEANS, [where]), [
      [false, { a: answer, b: answer, c: answer }, false],
    ]);
  });
}

t.test("expiry takes old jobs and old leftovers, and counts a job's age from its last return", async (t) => {
  const { cache, reopen } = await openCache(t);
  for (const jid of ["old", "slow", "new", "broken", "starting"]) cache.saveJob(jid, pack({ jid }), []);
  const longAgo = new Date(Date.now() - 2 * HOUR_MS);
  for (const jid of ["old", "slow"]) utimesSync(join(cache.folderOf(jid), "jid"), longAgo, longAgo);
  for (const jid of ["broken", "starting"]) rmSync(join(cache.folderOf(jid), "jid"));
  utimesSync(cache.folderOf("broken"), longAgo, longAgo);
  reopen().saveReturn("slow", "a", record(1));
  t.same(await inTimeSlices(sweepJobs(cache.root, Date.now() - HOUR_MS, () => {})), { kept: 3, removed: 2 });
  t.same(
    cache.list().map(({ jid }) => jid),
    ["new", "slow", "starting"],
  );
});
