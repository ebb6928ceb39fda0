import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import t from "tap";
import { createSite, eventually, sharedKeyPair } from "../support/index.js";
import { audited, auditLines, auditPath } from "./audit-lines.js";

const SECRET = "hunter2-secret";
const underSudo = { env: { SUDO_USER: "alice" } };
const alice = process.getuid() === 0 ? "sudo_alice" : userInfo().username;
const modeOf = (path) => statSync(path).mode & 0o777;

t.test("who did what on a master with default settings", async (t) => {
  const site = await createSite(t, {
    peer: { web1: ["test.ping"] },
    publisher_acl_blacklist: { modules: ["system.reboot"] },
  });
  site.write("pillar/top.sls", "base: {'*': [db]}");
  site.write("pillar/db.sls", `password: ${SECRET}`);
  await site.startBrine();
  const web1 = await site.startSimulated("web1");

  await t.test("a job has its user, source, target and jid, and no arguments", async (t) => {
    const { stdout } = await site.run("brine", ["--async", "web*", "test.echo", SECRET], underSudo);
    const { time, ...line } = await audited(site, { event: "job" });
    const facts = { jid: stdout.match(/\d{20}/)[0], fun: "test.echo", target_type: "glob", minions: 1 };
    t.strictSame(line, { event: "job", user: alice, source: "local", target: "web*", ...facts });
    t.ok(Date.parse(time) <= Date.now());
    await site.publish({ tgt: `password:${SECRET}`, tgt_type: "pillar" });
    await site.publish({ tgt: `web* and I@password:${SECRET}`, tgt_type: "compound" });
    t.equal(auditLines(site, { target: "(by pillar)" }).length, 2);
    t.notMatch(readFileSync(auditPath(site), "utf8"), SECRET);
  });

  await t.test("a refused target shows no pillar value in either log", async (t) => {
    await t.rejects(site.publish({ tgt: `I@password:two ${SECRET}`, tgt_type: "compound" }), /as word 2/);
    await t.rejects(site.publish({ tgt: "web1 web2", tgt_type: "compound" }), /web2/, "other words are quoted");
    await web1.ask({ cmd: "minion_pub", fun: "test.ping", arg: [], tgt: `I@a:b ${SECRET}`, tgt_type: "compound" });
    await site.master.waitForLog(/refused a peer's job/);
    t.equal(auditLines(site, { reason: "target" }).length, 3);
    t.notMatch(readFileSync(auditPath(site), "utf8") + site.master.output, SECRET);
  });

  await t.test("jobs of peers and of batches, runners and refusals", async (t) => {
    await web1.request({ cmd: "minion_pub", fun: "test.ping", arg: [], tgt: "web1" });
    t.match(await audited(site, { event: "job", source: "web1" }), { user: null, fun: "test.ping" });
    await site.run("brine", ["--async", "-b", "1", "web1", "test.ping"], underSudo);
    t.match(await audited(site, { event: "job", source: "batch" }), { user: alice, target: "web1" });
    await site.run("brine-run", ["manage.present"], underSudo);
    t.match(await audited(site, { event: "runner" }), { user: alice, fun: "manage.present" });
    await site.run("brine", ["web1", "system.reboot"], underSudo);
    const refusal = { user: alice, source: "local", target: "web1", fun: "system.reboot" };
    t.match(await audited(site, { reason: "authorization" }), refusal);
  });

  await t.test("each change of a key has one line, whoever makes it", async (t) => {
    const { publicKey } = await sharedKeyPair();
    site.write("pki/minions_pre/db1", publicKey);
    await audited(site, { target: "db1", action: "pending" });
    await site.run("brine-key", ["-y", "-a", "db1"], underSudo);
    await audited(site, { target: "db1", action: "accepted" });
    rmSync(site.path("pki/minions/db1"));
    await audited(site, { target: "db1", action: "deleted" });
    t.strictSame(
      auditLines(site, { target: "db1" }).map(({ action, user, source }) => [action, user, source]),
      [
        ["pending", null, "key folder"],
        ["accepted", alice, "local"],
        ["deleted", null, "key folder"],
      ],
    );
  });

  await t.test("a line stays one line, and the file stays private through a rotation", async (t) => {
    t.equal(modeOf(auditPath(site)), 0o600);
    renameSync(auditPath(site), `${auditPath(site)}.1`);
    writeFileSync(auditPath(site), "", { mode: 0o644 });
    const fun = 'x"}\n{"event":"stop"}\u001b[2J\u009b';
    await site.publish({ fun });
    t.match(auditLines(site), [{ event: "job", fun }]);
    t.notOk(["\u001b", "\u009b"].some((control) => readFileSync(auditPath(site), "utf8").includes(control)));
    t.equal(modeOf(auditPath(site)), 0o600);
  });

  await t.test("a file that cannot be written is a warning", async (t) => {
    const isSound = () => site.metric("brine_check_ok", { check: "audit_log" });
    rmSync(auditPath(site));
    mkdirSync(auditPath(site));
    await site.publish();
    t.equal(await isSound(), 0);
    rmSync(auditPath(site), { recursive: true });
    await site.publish();
    t.equal(await isSound(), 1);
  });

  await t.test("a stranger cannot flood it, or crowd out a user's refusal", async (t) => {
    const job = { cmd: "publish", tgt: "*", fun: "cmd.run", arg: [], user: "x".repeat(5000), key: "wrong" };
    for (let sent = 0; sent < 100; sent++) await site.clearRequest(job);
    for (let sent = 0; sent < 30; sent++) await site.publish({ fun: "system.reboot" }).catch(() => {});
    await site.run("brine-master", ["reload"], underSudo);
    await site.restartBrine();
    t.equal(auditLines(site, { reason: "authentication" }).length, 20);
    t.equal(auditLines(site, { reason: "authorization" }).length, 30);
    t.strictSame((await audited(site, { event: "omitted" })).counts, { authentication: 80 });
    t.ok(statSync(auditPath(site)).size < 20_000);
  });

  t.match(await audited(site, { event: "reload" }), { user: alice, ok: true });
  t.match(await audited(site, { event: "stop" }), { source: "SIGTERM" });
  t.match(await audited(site, { event: "start" }), { pid: site.master.pid });
});

t.test("a setting adds the arguments, and another turns the log off", async (t) => {
  const site = await createSite(t, { brine: { audit: { arguments: true } } });
  await site.startBrine();
  site.acceptKey("web1", (await sharedKeyPair()).publicKey);
  await eventually(() => site.publish({ fun: "test.echo", arg: [SECRET] }));
  t.equal((await audited(site, { event: "job" })).arguments, `['${SECRET}']`);

  await site.master.stop();
  rmSync(auditPath(site));
  site.configure({ brine: { audit: { enabled: false } } });
  await site.startBrine();
  await site.publish();
  t.notOk(existsSync(auditPath(site)));
});
