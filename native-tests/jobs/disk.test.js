import { mkdirSync, readdirSync } from "node:fs";
import t from "tap";
import {
  brineProgram,
  createSite,
  eventually,
  NEWEST,
  run,
  runOrThrow,
  saltProgram,
  withoutSalt,
} from "../support/index.js";

const canMount = (await run("unshare", ["-rm", "mount", "-t", "tmpfs", "tmpfs", "/tmp"])).code === 0;
const needsMounts = !canMount && "this kernel allows no private mounts";

/** A master whose `jobs/` is a small disk of its own, in a mount namespace that ends with the master. */
async function startOnSmallDisk(t) {
  const site = await createSite(t, { timeout: 30 });
  const jobs = site.path("cache/jobs");
  mkdirSync(jobs, { recursive: true });
  const mount = 'mount -t tmpfs -o size=16m,nr_inodes=2000 tmpfs "$0" && exec "$@"';
  const master = await site.startBrine({ wrapper: ["unshare", "-rm", "sh", "-c", mount, jobs] });
  const minion = await site.startSimulated("m1");
  const enter = ["-t", String(master.pid), "-U", "-m", "--preserve-credentials"];
  const command = async (program, ...args) => {
    const options = { env: { BRINE_SALT_PYTHON: "none" } };
    return (await run("nsenter", [...enter, ...program, "-c", site.configDir, ...args, "--out=json"], options)).json;
  };
  const shell = (script) => runOrThrow("nsenter", [...enter, "sh", "-c", `cd "$0" && ${script}`, jobs]);
  const healthShows = (line) => eventually(async () => line.test((await site.health("/readyz?verbose")).body));
  await eventually(() => shell("test -e .brine-reserve/pieces/127"), { what: "the reserve" });
  return { site, master, minion, command, shell, healthShows };
}

const FILL_SPACE = "{ cat /dev/zero >> filler; true; }";
const FAULTS = {
  full: { cause: FILL_SPACE, cure: "rm filler", reason: "ENOSPC" },
  "out of inodes": {
    cause: "mkdir many && { seq -f many/%g 2000 | xargs touch; true; }",
    cure: "rm -r many",
    reason: "ENOSPC",
  },
  "read-only": { cause: "mount -o remount,bind,ro $0", cure: "mount -o remount,bind,rw $0", reason: "EROFS" },
};

t.test("faults of the job cache's disk", { skip: needsMounts }, async (t) => {
  const { site, master, minion, command, shell, healthShows } = await startOnSmallDisk(t);
  const ping = (program) => command(program, "m1", "test.ping");

  await t.test("health warns before space or inodes run out", async (t) => {
    await shell("head -c 14500000 /dev/zero > filler");
    await healthShows(/\[!\] job_cache_space: \d% of space/);
    await shell("rm filler && mkdir many && seq -f many/%g 1750 | xargs touch");
    await healthShows(/\[!\] job_cache_space: .* \d% of inodes/);
    t.ok((await site.metric("brine_job_cache_free_inodes")) < 200);
    await master.waitForLog(/nearly full/);
    await shell("rm -r many");
    await healthShows(/\[\+\] job_cache_space/);
  });

  await t.test("one minion cannot fill it, with bytes or with inodes", async (t) => {
    const [large, many] = await site.startCrowd(2, { prefix: "flood", subscribe: false });
    const report = (from, value) => from.ask({ cmd: "_return", jid: "req", fun: "test.echo", return: value });
    for (let n = 0; n < 100; n++) await report(large, `${n}`.padEnd(300_000));
    for (let n = 0; n < 500; n++) await report(many, n);
    await master.waitForLog(/past its share of the disk's free space/);
    t.equal(await site.metric("brine_job_cache_write_failures_total"), 0);
    await ping(brineProgram("brine"));
    t.same(await command(brineProgram("brine-run"), "jobs.lookup_jid", minion.jobs.at(-1).jid), { m1: true });
  });

  for (const [name, { cause, cure, reason }] of Object.entries(FAULTS)) {
    await t.test(`when it is ${name}, jobs reach the caller, health and log say so, and it heals`, async (t) => {
      const logged = master.log.length;
      await shell(cause);
      t.same(await ping(brineProgram("brine")), { m1: true });
      await healthShows(new RegExp(`\\[!\\] job_cache: .*${reason}`));
      const { status, body } = await site.health("/readyz?verbose");
      t.equal(status, 200);
      t.notMatch(body, /m1/);
      t.match(JSON.stringify(master.log.slice(logged)), /job cache cannot be written/);

      const large = { cmd: "_return", jid: minion.jobs.at(-1).jid, fun: "test.echo", return: "x".repeat(300_000) };
      const received = await site.metric("brine_returns_total");
      await minion.ask(large);
      t.equal(await site.metric("brine_returns_total"), received + 1, "so does a large return");

      await shell(cure);
      await healthShows(/\[\+\] job_cache:/);
      await ping(brineProgram("brine"));
      t.same(await command(brineProgram("brine-run"), "jobs.lookup_jid", minion.jobs.at(-1).jid), { m1: true });
    });
  }

  await t.test("when it is not mounted, that is an error and not an empty cache", async (t) => {
    // Outside the master's namespace, the folder is the bare mount point.
    const { code, stderr } = await site.run("brine-run", ["jobs.list_jobs"]);
    t.not(code, 0);
    t.match(stderr, `${site.path("cache/jobs")} cannot be read: its disk is not mounted`);
  });

  await t.test("stock salt still shows results after many jobs on a full disk", { skip: withoutSalt }, async (t) => {
    for (let job = 0; job < 200; job++) {
      if (job % 20 === 0) await shell(FILL_SPACE);
      await site.publish();
    }
    await shell(FILL_SPACE);
    t.same(await ping([saltProgram(NEWEST, "salt")]), { m1: true });
    t.ok((await site.metric("brine_job_cache_write_failures_total")) > 0);
  });

  await t.test("health names a disk that is unmounted under the master", async (t) => {
    await shell('cd / && umount -l "$0"');
    await t.resolves(healthShows(/\[!\] job_cache: .*cache\/jobs cannot be read: its disk is not mounted/));
  });
});

// At a tenth of the jobs and a short retention, so that it takes seconds.
t.test("expired jobs leave nothing behind, and recent ones can be looked up", async (t) => {
  const site = await createSite(t, { keep_jobs_seconds: 5, loop_interval: 1 });
  await site.startBrine();
  const minions = await site.startCrowd(50);
  const runJob = async () => {
    const { jid } = await site.publish();
    await eventually(() => minions.every(({ returned }) => returned.includes(jid)), { intervalMs: 5 });
    return jid;
  };
  for (let job = 0; job < 100; job++) await runJob();
  site.write("cache/publish_auth/20260102030405000001", "m1");
  const isEmpty = (folder) => readdirSync(site.path(folder)).length === 0;
  await eventually(() => isEmpty("cache/jobs") && isEmpty("cache/publish_auth"), { what: "expiry" });
  await eventually(async () => (await site.metric("brine_job_cache_expired_total")) >= 100);

  site.configure({ keep_jobs_seconds: 600 });
  await site.restartBrine();
  await eventually(() => minions.every(({ subscribed }) => subscribed));
  const jid = await runJob();
  await eventually(async () => (await site.metric("brine_job_cache_jobs")) === 1, { what: "a sweep that keeps it" });
  t.equal(Object.keys((await site.run("brine-run", ["jobs.lookup_jid", jid, "--out=json"])).json).length, 50);
});
