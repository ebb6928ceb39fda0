import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { LiveConfig } from "../../dist/config/live-config.js";
import { loadConfig } from "../../dist/config/load.js";
import { RELOADABLE } from "../../dist/config/reloadable.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { privateMounts, withoutFuse, writeAll } from "../roots/helpers.js";
import { createSite, eventually, PROJECT_DIR } from "../support/index.js";
import { pillarOf, publish } from "../workers/helpers.js";
import { reload, status } from "./helpers.js";

const withoutRoot = process.getuid() !== 0 && "needs root";

t.test("a reload", async (t) => {
  const site = await createSite(t, { log_level: "debug", nodegroups: { web: "L@m1" } });
  for (const [files, pillar, version] of [
    ["files", "pillar", "old"],
    ["files2", "pillar2", "new"],
  ]) {
    site.write(`${files}/${version}.txt`, version);
    site.write(`${pillar}/top.sls`, "base: {web: [{match: nodegroup}, small], m2: [large]}");
    site.write(`${pillar}/small.sls`, `small: ${version}`);
    site.write(`${pillar}/large.sls`, `large: ${version}\n${"# filler\n".repeat(10_000)}`);
  }
  const master = await site.startBrine();
  const [m1, m2] = await site.startCrowd(2);
  const bus = await site.listen();
  const served = async () => ({
    files: toPlain(await m1.ask({ cmd: "_file_list", saltenv: "base" })),
    pillars: [await pillarOf(m1), await pillarOf(m2)],
    web: (await site.publish({ tgt: "web", tgt_type: "nodegroup" })).minions,
    mayPublish:
      toPlain(await m1.ask({ cmd: "minion_pub", tgt: "m2", fun: "test.ping", arg: [], ret: "" }))?.jid !== undefined,
    isBlacklisted: (await publish(site, "*", "test.echo")).load?.jid === undefined,
  });
  const before = { files: ["old.txt"], pillars: [{ small: "old" }, { large: "old" }], web: ["m1"] };
  Object.assign(before, { mayPublish: false, isBlacklisted: false });
  const after = { files: ["new.txt"], pillars: [{}, { small: "new", large: "new" }], web: ["m2"] };
  Object.assign(after, { mayPublish: true, isBlacklisted: true });
  t.strictSame(await served(), before);
  t.strictSame(
    master.log.filter(({ msg }) => /read during the start/.test(msg)),
    [],
    "no part keeps a reloadable option",
  );

  site.configure({
    file_roots: { base: [site.path("files2")] },
    pillar_roots: { base: [site.path("pillar2")] },
    nodegroups: { web: "L@m2" },
    peer: { m1: ["test.ping"] },
    publisher_acl_blacklist: { modules: ["test.echo"] },
    auto_accept: true,
    timeout: 5,
    brine: { workers: { queue: 7 } },
  });
  const awaiting_restart = ["auto_accept", "brine.workers.queue"];
  const changed = ["file_roots", "nodegroups", "peer", "pillar_roots", "publisher_acl_blacklist"];

  await t.test("applies nothing while a file is broken, and the control commands still work", async (t) => {
    t.strictSame((await status(site)).config, { awaiting_reload: changed, awaiting_restart });
    const file = site.path("etc/master.d/broken.conf");
    for (const [text, code] of [
      ["\nsudo_acl: maybe", "CONFIG_INVALID"],
      ["\nlog_level: loud", "LOG_LEVEL_UNKNOWN"],
      ["\ntransport: tcp", "OPTION_REFUSED"],
      ["\nreactor: [{a: [b.sls]}]", "SALT_NEEDED"],
      ["peer:\n\t- a\n", "CONFIG_SYNTAX"],
    ]) {
      site.write("etc/master.d/broken.conf", text);
      const { code: exit, stderr } = await reload(site);
      t.equal(exit, 1);
      t.match(stderr, new RegExp(`${file}:2.*\\[${code}\\]`));
    }
    t.strictSame(await served(), before);
    t.match(await status(site), {
      ready: true,
      config: { error: `${file}:2`, awaiting_restart, last_reload: { ok: false } },
    });
    t.match((await site.health("/readyz?verbose")).body, "[!] config: the last reload failed");
    for (const command of ["drain", "resume", "wait"]) t.has(await site.run("brine-master", [command]), { code: 0 });
    rmSync(file);
  });

  await t.test("applies all that it can, names the rest, and closes no connection", async (t) => {
    const signIns = bus.matching("salt/auth").length;
    const stdout = `reloaded: ${changed.join(", ")}\nawaiting a restart: ${awaiting_restart.join(", ")}\n`;
    t.has(await reload(site), { code: 0, stdout });
    t.strictSame(await served(), after);
    const { jid } = await site.publish();
    for (const id of ["m1", "m2"]) await bus.waitFor(`salt/job/${jid}/ret/${id}`);
    t.equal(bus.matching("salt/auth").length, signIns);
    t.has((await status(site)).config, { awaiting_reload: { length: 0 }, awaiting_restart, last_reload: { ok: true } });
    t.match((await site.health("/readyz?verbose")).body, "[+] config");
  });

  await t.test("expands globs anew, and stops watching a root that has left the config", async (t) => {
    site.write("formulas/a/a.sls", "");
    site.configure({ file_roots: { base: [site.path("formulas/*")] } });
    await reload(site);
    rmSync(site.path("files2"), { recursive: true });
    t.strictSame((await served()).files, ["a.sls"]);
    site.write("formulas/b/b.sls", "");
    await reload(site);
    t.strictSame((await served()).files, ["a.sls", "b.sls"]);
    t.match((await site.health("/readyz?verbose")).body, "[+] roots");
  });

  await t.test("comes with SIGHUP too, also for the log levels", async (t) => {
    site.configure({ log_level: "error", log_level_logfile: "info" });
    const reloads = () => master.log.filter(({ msg }) => msg === "reloaded the config").length;
    const inFile = () => readFileSync(site.path("var/log/salt/master"), "utf8").split("reloaded the config").length - 1;
    await eventually(() => reloads() === 3);
    master.signal("SIGHUP");
    await eventually(() => inFile() === 4);
    t.equal(reloads(), 3);
  });

  await t.test("finds a master whose sock_dir has changed in the files", async (t) => {
    site.configure({ sock_dir: site.path("run2") });
    t.ok((await status(site)).config.awaiting_restart.includes("sock_dir"));
    await master.stop();
    t.match(await reload(site), { code: 1, stderr: /MASTER_NOT_RUNNING/ });
  });
});

t.test(
  "a reload gives and takes key files, also after the master has given up root",
  { skip: withoutRoot },
  async (t) => {
    const uidOf = (user) => Number(execFileSync("id", ["-u", user]));
    const site = await createSite(t, { user: "nobody" });
    await site.startBrine({ args: ["-l", "info"] });
    await site.startSimulated("web1");
    const keyFile = join(site.cacheDir, ".daemon_key");
    const modes = () =>
      [join(site.sockDir, "master_event_pub.ipc"), join(site.cacheDir, "jobs")].map(
        (path) => statSync(path).mode & 0o777,
      );
    const closed = modes();

    site.configure({ publisher_acl: { daemon: ["test.ping"] }, log_level: "error" });
    t.has(await reload(site), { code: 0, stdout: "reloaded: publisher_acl\n", stderr: "" }, "a flag outlasts a reload");
    t.equal(statSync(keyFile).uid, uidOf("daemon"));
    t.strictSame(modes(), [0o660, 0o755]);
    const credentials = { key: readFileSync(keyFile, "utf8"), user: "daemon" };
    const mayRun = async (fun) => (await publish(site, "*", fun, [], credentials)).load?.jid !== undefined;
    t.strictSame([await mayRun("test.ping"), await mayRun("test.echo")], [true, false]);

    site.configure({ publisher_acl: { daemon: ["test.echo"] } });
    await reload(site);
    t.strictSame([await mayRun("test.ping"), await mayRun("test.echo")], [false, true]);

    site.configure({ publisher_acl: undefined });
    await reload(site);
    t.notOk(await mayRun("test.echo"));
    t.notOk(existsSync(keyFile));
    t.strictSame(modes(), closed);
  },
);

t.test("a reload reaches the process that reads a mount", { skip: withoutFuse }, async (t) => {
  const site = await createSite(t);
  writeAll(site, { "a/old/old.txt": "", "a/new/new.txt": "" });
  const mounts = await privateMounts(site);
  await mounts.fuse("a", "nfs");
  site.configure({ file_roots: { base: [site.path("nfs/old")] } });
  await site.startBrine({ wrapper: mounts.wrapper });
  const minion = await site.startSimulated("web1");
  const listed = async () => toPlain(await minion.ask({ cmd: "_file_list", saltenv: "base" }));
  t.strictSame(await listed(), ["old.txt"]);
  site.configure({ file_roots: { base: [site.path("nfs/new")] } });
  await reload(site);
  t.strictSame(await listed(), ["new.txt"]);
});

t.test("a part that refuses keeps every part as it was, and a read of a reloadable option is noticed", async (t) => {
  const site = await createSite(t, { nodegroups: { a: "*" } });
  const live = new LiveConfig(loadConfig(site.configDir));
  const seen = [];
  live.reloads.followConfig(
    ({ salt }) =>
      () =>
        seen.push(...salt.nodegroups.keys()),
  );
  live.reloads.onReload(() => Promise.reject(new Error("no")));
  site.configure({ nodegroups: { b: "*" } });
  await t.rejects(live.prepare(loadConfig(site.configDir), ["nodegroups"]));
  live.onRead = (option) => seen.push(option);
  t.strictSame(
    [...live.config.salt.nodegroups.keys(), live.config.raw.has("reactor"), live.config.salt.timeout],
    ["a", false, 5],
  );
  t.strictSame(seen, ["a", "nodegroups", "reactor"]);
});

t.test("the docs list the options that a reload applies", async (t) => {
  const page = readFileSync(join(PROJECT_DIR, "docs/configuration.md"), "utf8");
  for (const [area, names] of Object.entries(RELOADABLE)) t.match(page, `| ${area} | \`${names.join("`, `")}\` |`);
});
