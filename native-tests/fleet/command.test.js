import { appendFileSync, mkdirSync, readFileSync, renameSync, rmdirSync, statSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { without } from "../health/helpers.js";
import { createSite, eventually, PROJECT_DIR, run } from "../support/index.js";
import { ids, report, rows, rowWhen } from "./helpers.js";

const BROKEN = [{ id: "broken\x1b[2J", result: false, comment: "it\x1b]0;x\x07 broke" }];

t.test("brine-fleet", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const release = [];
  const functions = { "long.job": () => new Promise((resolve) => release.push(resolve)) };
  const names = ["__proto__", "web1", "web2"];
  const [odd, web1, web2] = await site.startCrowd(3, (number) => ({ id: names[number - 1], functions }));
  await site.createSimulated("never");
  const path = site.path("cache/brine/fleet");

  await report(odd, BROKEN);
  await report(web1, BROKEN);
  await report(web1, [{ id: "mended", changed: true }]);
  await report(web2, [{ id: "motd", result: null }], { fun_args: ["test=True"] });
  await report(web2, [], { fun: "cmd.run", return: "", retcode: 3 });

  await t.test("filters and targets", async (t) => {
    for (const [args, expected] of [
      [["--failed"], ["__proto__"]],
      [
        ["--failed", "--since", "12h"],
        ["__proto__", "web1"],
      ],
      [
        ["--stale", "2h"],
        ["never", "web2"],
      ],
      [
        ["--stale", "0s", "web*"],
        ["web1", "web2"],
      ],
      [
        ["--drift", "--down"],
        ["never", "web2"],
      ],
    ]) {
      t.strictSame(await ids(site, ...args), expected, args.join(" "));
    }
    t.match(await site.run("brine-fleet", ["nobody"]), { code: 2, stderr: "No minions matched" });
    t.match(await site.run("brine-fleet", ["--stale", "2"]), { code: 64, stderr: "with its unit" });
    const { stdout } = await site.run("brine-fleet", ["--history"]);
    t.match(stdout, "failed: broken\\x1b[2J (file.managed in base): it\\x1b]0;x\\x07 broke");
    t.notMatch(stdout, "\x1b");
    t.equal(await site.metric("brine_jobs_total"), 0, "no job was sent");
  });

  await t.test("metrics", async (t) => {
    const failed = (kind) => site.metric("brine_returns_failed_total", { kind });
    t.strictSame([await failed("state"), await failed("other")], [2, 1]);
    const states = ["failed", "stale", "drift", "none"].map((state) =>
      site.metric("brine_minions_highstate", { state }),
    );
    t.strictSame(await Promise.all(states), [1, 0, 1, 2]);
  });

  await t.test(
    "a rollout shows whose turn has not come, also after a restart, and then who was left out",
    async (t) => {
      const { stdout } = await site.run("brine", ["--async", "-b", "1", "-t", "300", "web*", "long.job"]);
      const [jid] = /\d{20}/.exec(stdout);
      const states = async () => {
        const found = [...(await rows(site, "--history", "web*")).values()];
        return found.map(({ history }) => history.jobs.find((job) => job.jid === jid).state).sort();
      };
      await eventually(() => release.length === 1);
      t.strictSame(await states(), ["running", "waiting"]);
      await site.restartBrine();
      await eventually(async () => (await ids(site, "--down", "web*")).length === 0);
      t.strictSame(await states(), ["running", "waiting"]);
      await site.run("brine-run", ["jobs.cancel", jid]);
      release.pop()(true);
      await eventually(async () => (await states()).includes("returned"));
      t.strictSame(await states(), ["did-not-run", "returned"]);
    },
  );

  await t.test("a SIGKILL and a torn line lose neither the runs nor the running job", async (t) => {
    const { jid } = await site.publish({ tgt: "web1", fun: "long.job", arg: ["secret-argument"] });
    await eventually(() => release.length === 1 && readFileSync(path, "utf8").includes(jid));
    const before = (await rows(site)).get("web1");
    t.match(before.running, { jid, fun: "long.job" });
    await site.master.kill();
    appendFileSync(path, '["run","web1",{"ji');
    site.configure({ brine: { fleet: { stale_seconds: 0.001 } } });
    await site.startBrine();
    const { highstate, running, earlier_failure } = before;
    t.match(await rowWhen(site, "web1", (row) => row.running), {
      highstate,
      running,
      earlier_failure,
      status: "stale",
    });
    t.equal(await site.metric("brine_minions_highstate", { state: "stale" }), 2);
    release[0](true);
    t.match((await rowWhen(site, "web1", (row) => !row.running)).history.jobs[0], { jid, state: "returned" });
    t.notMatch(readFileSync(path, "utf8"), "secret-argument");
    t.equal(statSync(path).mode & 0o777, 0o600);
  });

  await t.test("a deleted key takes its history along", async (t) => {
    await odd.stop();
    await site.run("brine-key", ["-y", "-d", "__proto__"]);
    site.acceptKey("__proto__", odd.publicKey);
    t.match(await rowWhen(site, "__proto__", Boolean), { highstate: null, last_seen_at: null });
  });

  await t.test("a history that cannot be read is an error, and is not overwritten", async (t) => {
    await site.master.stop();
    renameSync(path, `${path}.aside`);
    mkdirSync(path);
    await site.startBrine();
    t.match(await site.run("brine-fleet"), { code: 1, stderr: `cannot read ${path}` });
    await eventually(async () => (await site.health("/readyz?verbose")).body.includes("[!] fleet_history"));
    await site.master.freeze();
    rmdirSync(path);
    renameSync(`${path}.aside`, path);
    await site.master.thaw();
    await rowWhen(site, "web1", (row) => row.highstate);
    t.strictSame(await ids(site, "--failed", "--since", "1h"), ["web1"]);
  });

  await t.test("the rules fire on failures, and not on a healthy fleet", { skip: without("promtool") }, async (t) => {
    const series = (instance, failing) =>
      Object.entries({
        "brine_returns_total{": "0+10x40",
        'brine_returns_failed_total{kind="state",': `0+${failing * 5}x40`,
        'brine_minions_highstate{state="failed",': `${failing}x40`,
        'brine_minions_highstate{state="stale",': `${failing}x40`,
      }).map(([start, values]) => ({ series: `${start}job="brine",instance="${instance}"}`, values }));
    const expr = 'count(ALERTS{alertstate="firing",alertname=~"Brine(Returns|StateRuns|Highstates).*"})';
    const tests = [0, 1].map((failing) => ({
      interval: "1m",
      input_series: series("a", failing),
      promql_expr_test: [{ expr, eval_time: "35m", exp_samples: failing ? [{ labels: "{}", value: 4 }] : [] }],
    }));
    const file = site.write("rules.yml", JSON.stringify({ rule_files: [join(PROJECT_DIR, "conf/alerts.yml")], tests }));
    t.match(await run("promtool", ["test", "rules", file]), { code: 0, stdout: "SUCCESS" });
  });
});
