// The small minion stands in for real ones in most tests, so a stock master is its judge.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { brineProgram, configText, createSite, newKeyPair, run, withoutSalt } from "../support/index.js";

const [node, brineMinion] = brineProgram("brine-minion");

t.test("with a stock master", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { minimum_auth_version: 2 });
  site.write("pillar/top.sls", "base:\n  '*': [data]\n");
  site.write("pillar/data.sls", "owner: {{ grains.id }}\n");
  const options = {
    id: "web1",
    master_port: site.ports.request,
    acceptance_wait_time: 0.2,
    grains: { roles: ["web"] },
  };
  site.write("web1/minion", configText({ ...options, startup_states: "highstate" }));
  await site.startStock();
  const bus = await site.listen();
  const startMinion = () => site.spawn(node, [brineMinion, "-c", site.path("web1")]);
  const program = startMinion();

  const publish = async (load) => (await site.publish(load)).jid;
  const returnOf = async (jid, id = "web1") => (await bus.waitFor(`salt/job/${jid}/ret/${id}`)).data;
  const call = async (fun, ...arg) => returnOf(await publish({ tgt: "web1", fun, arg }));

  await t.test("it waits for its key to be accepted, and names the options that it ignores", async (t) => {
    await program.waitForOutput(/waiting for the master to accept/);
    t.equal((await site.runStock("3008", "salt-key", ["-y", "-a", "web1"])).code, 0);
    await program.waitForOutput(/web1 is ready/);
    t.match(program.output, "options without effect here: startup_states");
  });

  await t.test("it runs its functions", async (t) => {
    t.has(await call("test.ping"), { return: true, retcode: 0, success: true });
    t.strictSame((await call("test.arg", 1, { __kwarg__: true, b: 2 })).return, { args: [1], kwargs: { b: 2 } });
    t.equal((await call("grains.get", "roles:0")).return, "web");
    t.equal((await call("grains.get", "roles:1", "none")).return, "none");
    t.strictSame((await call("grains.item", "id", "nothing")).return, { id: "web1", nothing: "" });
    t.strictSame((await call("pillar.items")).return, { owner: "web1" });
    t.has(await call("test.retcode", 3), { retcode: 3, success: false });
    t.has(await call("test.echo"), {
      return: "ERROR executing 'test.echo': the argument 'text' is missing",
      retcode: 1,
    });
    t.has(await call("cmd.run", "id"), { return: "'cmd.run' is not available.", retcode: 254 });
    t.strictSame((await call(["test.ping", "test.echo"], [], ["hi"])).return, { "test.ping": true, "test.echo": "hi" });
  });

  await t.test("it reports a job only while that runs", async (t) => {
    const jid = await publish({ tgt: "web1", fun: "test.sleep", arg: [600] });
    await program.waitForOutput(new RegExp(jid));
    t.has((await call("saltutil.find_job", jid)).return, { jid, fun: "test.sleep", pid: program.pid });
    t.strictSame((await call("saltutil.find_job", (await call("test.ping")).jid)).return, {});
  });

  await t.test("both protocols work, and only targeted minions answer", async (t) => {
    const old = await site.startSimulated("old", { protocol: 2, grains: { roles: ["db"] } });
    const current = await site.startSimulated("current");
    const jid = await publish({ tgt: "G@roles:db or I@owner:current", tgt_type: "compound", fun: "pillar.items" });
    for (const { id } of [old, current]) t.strictSame((await returnOf(jid, id)).return, { owner: id });
    t.equal((await current.session.signIn()).state, "accepted", "also with the token of a second sign-in");
    await call("test.ping");
    t.notMatch(program.output, jid);
    t.strictSame([old.errors, current.errors], [[], []]);
  });

  await t.test("it stops on SIGTERM, even during a job, and later refuses another master's key", async (t) => {
    t.strictSame(await program.stop(), { code: 0, signal: null });
    const trusted = readFileSync(site.path("web1/pki/minion_master.pub"), "utf8");
    t.equal(trusted, readFileSync(join(site.pkiDir, "master.pub"), "utf8").trimEnd());
    site.write("web1/pki/minion_master.pub", (await newKeyPair()).publicKey);
    const distrustful = startMinion();
    await distrustful.waitForOutput(/cannot be trusted|answered the sign-in with/);
    t.equal((await distrustful.exited).code, 1);
  });
});

t.test("a bad configuration is named, with exit code 1", async (t) => {
  const site = await createSite(t);
  const start = () => run(node, [brineMinion, "-c", site.dir]);
  t.match(await start(), { code: 1, stderr: /minion: ENOENT/ });
  site.write("minion", "\ufeffid: a\r\nmaster_port: 70000");
  t.match(await start(), { code: 1, stderr: /minion: master_port must be a port number from 1 to 65535, not 70000/ });
  site.write("minion", "id: a\n  master: [");
  t.match(await start(), { code: 1, stderr: /minion: line \d+, column \d+/ });
});
