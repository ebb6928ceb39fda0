// Faults in the work itself, on a master that is otherwise healthy.
import { readFileSync, renameSync } from "node:fs";
import t from "tap";
import {
  createSite,
  eventually,
  NEWEST,
  runOrThrow,
  saltProgram,
  sharedKeyPair,
  withoutSalt,
} from "../support/index.js";
import { logins, PASSWORD, PROBE_REACTION, reactorListens, runOn } from "../workers/helpers.js";
import { audited, auditLines, auditPath } from "./audit-lines.js";
import { without } from "./helpers.js";
import { startPrometheus } from "./prometheus.js";

t.test("a site with Salt, gitfs and a reactor", { skip: withoutSalt || without("prometheus") }, async (t) => {
  const site = await createSite(t);
  site.write("repo/top.sls", "base: {'*': [app]}");
  site.write("repo/app.sls", "app: {test.fail_without_changes: []}");
  const git = (...args) => runOrThrow("git", ["-C", site.path("repo"), ...args]);
  await git("init", "--quiet", "--initial-branch=master");
  await git("add", ".");
  await git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "Add states");
  const remote = `file://${site.path("repo")}`;
  site.configure({
    fileserver_backend: ["gitfs"],
    gitfs_remotes: [remote],
    gitfs_update_interval: 1,
    reactor: [
      { "probe/question": [site.write("probe.sls", PROBE_REACTION)] },
      { "deploy/done": [site.write("broken.sls", "{{ data.no_such_field.at_all }}")] },
    ],
    ...logins({ bob: ["@wheel", { "@runner": ["cache.grains"] }] }),
  });
  await site.startBrine({ salt: NEWEST });
  const bus = await site.listen();
  const [query] = await Promise.all([startPrometheus(site), site.startMinion("web1"), reactorListens(site, bus)]);

  await t.test("failed states, a lost remote and a broken reaction raise alerts, and show in status", async (t) => {
    const alerts = async () => (await query("ALERTS")).map(({ metric }) => metric.alertname);
    const wanted = ["BrineHighstatesFailed", "BrineStateRunsFailing", "BrineGitFetchFailing", "BrineReactorErrors"];
    await eventually(async () => (await site.metric("brine_git_fetch_ok", { role: "gitfs" })) === 1);
    t.notOk((await alerts()).some((name) => wanted.includes(name)));

    await runOn(site, bus, "web1", "state.apply");
    renameSync(site.path("repo"), site.path("gone"));
    await site.fireEvent("deploy/done", {});
    for (const name of wanted) await eventually(async () => (await alerts()).includes(name), { what: name });

    const { stdout } = await site.run("brine-master", ["status"]);
    t.match(stdout, new RegExp(`cannot fetch gitfs ${remote} \\(last good fetch: 20`));
    t.match(stdout, /last.error: .*broken\.sls/);
    renameSync(site.path("gone"), site.path("repo"));
    await eventually(async () => !(await alerts()).includes("BrineGitFetchFailing"), { what: "the alert to end" });
  });

  await t.test(
    "the audit log names who used Salt's own commands under sudo",
    { skip: process.getuid() !== 0 },
    async (t) => {
      // As sudo leaves it: root's command below a user's shell. This shell never reaps it, so a slow master still finds it.
      const shell = ["--euid=nobody", "sh", "-pc", 'setpriv --euid=0 "$@" & exec sleep 600', "sh"];
      const sudo = (name, args, line) => {
        const command = [saltProgram(NEWEST, name), "-c", site.configDir, ...args];
        site.spawn("setpriv", [...shell, ...command], { env: { SUDO_USER: "nobody" } });
        return audited(site, line);
      };
      site.write("pki/minions_pre/db1", (await sharedKeyPair()).publicKey);
      await sudo("salt-key", ["-y", "-a", "db1"], { target: "db1", action: "accepted" });
      await sudo("salt-key", ["-y", "-d", "db1"], { target: "db1", action: "deleted" });
      await sudo("salt", ["--async", "web1", "cmd.run", "echo private-words"], { fun: "cmd.run" });
      await sudo("salt-run", ["test.arg", "private-words"], { fun: "test.arg" });
      t.strictSame(
        auditLines(site, { user: "sudo_nobody" }).map(
          ({ event, action, fun, target }) => `${event} ${action ?? fun} ${target}`,
        ),
        ["key accepted db1", "key deleted db1", "job cmd.run web1", "runner test.arg null"],
      );
      t.notMatch(readFileSync(auditPath(site), "utf8"), "private-words");
    },
  );

  await t.test("and who logged in, and what they did through the master", async (t) => {
    const login = { eauth: "sharedsecret", username: "bob", password: PASSWORD };
    await site.clearRequest({ cmd: "mk_token", ...login, password: "wrong" });
    t.match(await audited(site, { reason: "login" }), { user: "bob", source: "127.0.0.1" });
    const { token } = await site.clearRequest({ cmd: "mk_token", ...login });
    t.match(await audited(site, { event: "login" }), { user: "bob", source: "127.0.0.1" });
    site.write("pki/minions_pre/db2", (await sharedKeyPair()).publicKey);
    await site.clearRequest({ cmd: "wheel", fun: "key.accept", match: "db2", token });
    t.match(await audited(site, { event: "wheel" }), { user: "bob", fun: "key.accept", target: "db2", jid: /^\d+/ });
    t.match(await audited(site, { target: "db2", action: "accepted" }), { user: "bob", source: "127.0.0.1" });
    t.match(await audited(site, { event: "runner", fun: "event.send" }), { source: "reactor" });
    const kwarg = { tgt: `password:${PASSWORD}`, tgt_type: "pillar" };
    await site.clearRequest({ cmd: "runner", fun: "cache.grains", kwarg, token });
    t.equal((await audited(site, { fun: "cache.grains" })).target, "(by pillar)");
    await site.clearRequest({ cmd: "runner", fun: "manage.up", token });
    t.match(await audited(site, { fun: "manage.up" }), { reason: "authorization", user: "bob" });
    t.notMatch(readFileSync(auditPath(site), "utf8"), new RegExp(`${PASSWORD}|${token}`));
  });
});
