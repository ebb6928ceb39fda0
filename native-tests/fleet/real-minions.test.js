// The questions of an operator on call, with real minions.
import t from "tap";
import { createSite, withoutSalt } from "../support/index.js";
import { ids, rows, rowWhen } from "./helpers.js";

const SECRET = "pillar-secret-7f3a";

t.test("what failed last night, and who went away, outlive a restart", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { timeout: 1, gather_job_timeout: 1 });
  site.write("pillar/top.sls", "base: {'*': [db]}");
  site.write("pillar/db.sls", `password: ${SECRET}`);
  site.write("files/top.sls", "base: {'*': [app]}");
  site.write(
    "files/app.sls",
    `
app-config:
  test.succeed_with_changes: []
{% if grains.id == 'old' %}
needs-login:
  test.nop:
    - require: [{cmd: db-login}]
db-login:
  cmd.run:
    - name: "false {{ pillar.password }}"
"false --password={{ pillar.password }}":
  cmd.run: []
{% endif %}`,
  );
  await site.startBrine();
  const schedule = { nightly: { function: "state.apply", hours: 24, run_on_start: true } };
  const [old, current] = await Promise.all([
    site.startMinion("old", { release: "3006", config: { schedule } }),
    site.startMinion("new", { release: "3008" }),
  ]);

  const { highstate } = await rowWhen(site, "old", (row) => row.highstate);
  t.match(highstate, { by: "schedule", ok: false, total: 4, changed: 1, failed: 3 }, "a scheduled run counts");
  t.strictSame(
    highstate.failed_states.map(({ id, comment }) => [id, comment]),
    [
      ["db-login", 'Command "***" run'],
      ["false …", 'Command "***" run'],
      ["needs-login", "One or more requisite failed: app.db-login"],
    ],
    "causes come first, without their command lines",
  );
  t.ok(highstate.duration_ms > 0);

  await site.run("brine", ["-t", "120", "new", "state.apply", "test=True"]);
  const drifted = { status: "drift", highstate: null, drift: { changed: 1, changed_states: [{ id: "app-config" }] } };
  t.match((await rows(site)).get("new"), drifted, "a test is drift, and no run");
  await site.saltCall("new", ["state.apply"], { release: "3008", accept: false });
  const applied = { status: "ok", publish_port: true, request_port: true, highstate: { by: "salt-call", changed: 1 } };
  t.match((await rows(site)).get("new"), { ...applied, drift: null, version: current.release, address: "127.0.0.1" });

  await old.kill();
  const { disconnected_at } = await rowWhen(site, "old", (row) => row.disconnected_at);
  await site.restartBrine();
  await rowWhen(site, "new", (row) => row.publish_port);

  t.strictSame([await ids(site, "--failed"), await ids(site, "--down")], [["old"], ["old"]]);
  t.match((await rows(site)).get("old"), { disconnected_at, version: old.release, highstate });
  const { stdout } = await site.run("brine-fleet", ["--history"]);
  t.match(
    stdout,
    /^old +down +none +\d+\w ago +127\.0\.0\.1 +3006\.\d+ .* 1 +3 +failed: db-login, false …, needs-login$/m,
  );
  t.match(stdout, /^2 minions: 1 up, 1 down, 0 running a job\. Highstates: 1 failed, 0 drifted/m);
  t.notMatch(stdout, SECRET);
  t.equal(await site.metric("brine_minions_highstate", { state: "failed" }), 1);

  const { json: why } = await site.run("brine-run", ["manage.why", "old", "--out=json"]);
  const time = disconnected_at.replace(/T(.*)\.\d+Z/, " $1 UTC");
  t.match(why.old, { reason: "disconnected", detail: `disconnected at ${time}, from 127.0.0.1` });
  const { json: versions } = await site.run("brine-run", ["manage.versions", "--out=json"]);
  t.equal(versions["Minion offline"].old, old.release);
});
