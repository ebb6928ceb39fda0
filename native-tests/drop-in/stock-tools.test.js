import { existsSync } from "node:fs";
import t from "tap";
import { createSite, eventually, saltProgram, withoutSalt } from "../support/index.js";

for (const release of ["3006", "3007", "3008"]) {
  t.test(`the commands of Salt ${release} work against Brine`, { skip: withoutSalt }, async (t) => {
    const site = await createSite(t, { timeout: 30, presence_id_tracking: true });
    site.write("files/hello.sls", "{{ pillar.greeting }}:\n  test.succeed_without_changes: []\n");
    site.write("pillar/top.sls", "base:\n  '*': [greeting]\n");
    site.write("pillar/greeting.sls", "greeting: hello\n");
    await site.startBrine({ salt: release });
    const [web1] = await Promise.all([site.startSimulated("web1"), site.startSimulated("web2")]);
    const bus = await site.listen();
    const stock = async (name, ...args) => {
      const result = await site.runStock(release, name, [...args, "--out=json"]);
      t.equal(result.code, 0, `${name} ${args.join(" ")}`, { stderr: result.stderr });
      return result;
    };
    const salt = async (...args) => {
      const lines = (await stock("salt", ...args, "--out-indent=-1")).stdout.trim().split("\n");
      return Object.assign({}, ...lines.map((line) => JSON.parse(line)));
    };

    const watcher = site.spawn(
      saltProgram(release, "salt-run"),
      ["-c", site.configDir, "state.event", "salt/job/*/ret/web1", "count=1"],
      { name: "salt-run state.event" },
    );
    t.same(await salt("web*", "test.echo", "hi"), { web1: "hi", web2: "hi" });
    const { jid } = web1.jobs.find(({ fun }) => fun === "test.echo");

    t.same((await stock("salt-run", "jobs.lookup_jid", jid)).json, { web1: "hi", web2: "hi" });
    const job = { Function: "test.echo", Arguments: ["hi"], Target: "web*", "Target-type": "glob" };
    const listed = (await stock("salt-run", "jobs.list_job", jid)).json;
    t.match(listed, { ...job, Minions: ["web1", "web2"], Result: { web2: { return: "hi", retcode: 0 } } });
    t.same((await stock("salt-run", "manage.status")).json, { up: ["web1", "web2"], down: [] });
    if (release === "3008") {
      // As behind NAT, these minions' grains do not hold the address that they connect from.
      await eventually(() => ["web1", "web2"].every((id) => existsSync(site.path(`cache/presence/${id}.p`))));
      t.same((await stock("salt-run", "manage.present")).json, ["web1", "web2"], "presence_id_tracking");
    }

    // The watcher says nothing when it has connected, so jobs go on until it has seen one.
    const hasSeenOne = async () => (await site.publish({ tgt: "web1" })) && watcher.exit !== undefined;
    await eventually(hasSeenOne, { what: "state.event to end" });
    t.match(watcher.output, /salt\/job\/\d{20}\/ret\/web1\t\{.*"id": "web1"/);

    const call = await site.saltCall("caller", ["state.apply", "hello", "--out=json"], { release });
    t.match(call.json.local, { "test_|-hello_|-hello_|-succeed_without_changes": { result: true } }, "salt-call");
    const called = (await bus.waitFor(/\/ret\/caller$/)).data.jid;
    const jobs = (await stock("salt-run", "jobs.list_jobs")).json;
    t.match(jobs, { [jid]: job, [called]: { Function: "state.apply", Target: "caller" } });

    const joining = site.startSimulated("newcomer", { accept: false });
    await eventually(() => existsSync(site.path("pki/minions_pre/newcomer")), { what: "the pending key" });
    t.match((await stock("salt-key", "-L")).json, { minions: ["caller", "web1", "web2"], minions_pre: ["newcomer"] });
    await stock("salt-key", "-y", "-a", "newcomer");
    await joining;
    await stock("salt-key", "-y", "-d", "web2");
    await bus.waitFor(({ tag, data }) => tag === "salt/key" && data.id === "web2" && data.act === "delete");
    await bus.waitFor(({ tag, data }) => tag === "key" && data.rotate_aes_key);
    t.same(await salt("-L", "web1,newcomer", "test.ping"), { web1: true, newcomer: true });
  });
}
