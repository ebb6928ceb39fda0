// Roots that are removed, replaced or denied, and git remotes that were never reached.
import { chmodSync, existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import t from "tap";
import { withoutOtherUser } from "../health/helpers.js";
import { createSite, eventually, NEWEST, runOrThrow, withoutSalt } from "../support/index.js";
import { asking, rootsLine, writeAll } from "./helpers.js";

const TREE = {
  "files/app/conf": "real",
  "files/top.sls": "",
  "defaults/app/conf": "default",
  "pillar/top.sls": "base: {'*': [sub.role]}",
  "pillar/sub/role.sls": "role: web",
};

async function siteWithRoots(t, options) {
  const site = await createSite(t, options);
  site.configure({
    file_roots: { base: ["never", "files", "defaults"].map((name) => site.path(name)) },
    pillar_roots: { base: ["never", "pillar"].map((name) => site.path(name)) },
  });
  writeAll(site, TREE);
  const move = (from, to) => {
    for (const root of ["files", "pillar"]) renameSync(site.path(root + from), site.path(root + to));
  };
  return { site, takeAway: () => move("", ".away"), bringBack: () => move(".away", "") };
}

const webServers = async (site) => (await site.publish({ tgt: "role:web", tgt_type: "pillar" })).minions;

t.test("roots that go away", async (t) => {
  const { site, takeAway, bringBack } = await siteWithRoots(t, { fileserver_events: true, roots_update_interval: 1 });
  await site.startBrine();
  const web = asking(await site.startSimulated("web1"));
  const answers = async () => [await web.read("app/conf"), await web.list(), await web.pillar()];
  const FAILED = ["failed", "failed", { _errors: [/\/pillar (has been removed|held files)/] }];
  const SERVED = ["real", ["app/conf", "top.sls"], { role: "web" }];

  await t.test("one that never existed is no error", async (t) => {
    t.same(await answers(), SERVED);
    await rootsLine(site, /^\[\+\]/);
    t.match(await site.run("brine-master", ["check"]), { code: 0, stdout: /roots +3 can be read, and 2 have never/ });
  });

  await t.test("one that was removed fails, is named, and nothing is stored or announced on its word", async (t) => {
    const bus = await site.listen();
    await bus.waitFor("salt/fileserver/roots/update");
    takeAway();
    t.match(await answers(), FAILED);
    t.same(await webServers(site), ["web1"]);
    await rootsLine(site, /^\[!\].*\/files has been removed; \S+\/pillar has been removed/);
    t.equal(await site.metric("brine_check_ok", { check: "roots", affects: "nothing" }), 0);
    await site.master.waitForLog(/\/files has been removed/);
    await site.master.waitForLog(/could not look for changes in file_roots/);
    t.same(
      bus.matching("salt/fileserver/roots/update").flatMap(({ data }) => data.files.removed),
      [],
    );
  });

  await t.test("a restart does not forget it", async (t) => {
    await site.master.stop({ signal: "SIGKILL" });
    t.match(await site.run("brine-master", ["check"]), { code: 1, stdout: /FAIL +roots .*\/pillar has been removed/ });
    await site.startBrine();
    t.match(await answers(), FAILED);
  });

  await t.test("an empty folder in its place does not do, and the real one does", async (t) => {
    for (const root of ["files", "pillar"]) mkdirSync(site.path(root));
    t.match(await answers(), FAILED);
    bringBack();
    t.same(await answers(), SERVED);
  });

  await t.test("one whose files were all deleted is empty", async (t) => {
    for (const path of ["pillar/top.sls", "pillar/sub"]) rmSync(site.path(path), { recursive: true });
    t.same(await web.pillar(), {});
  });

  await t.test("forget-root retires it, and so does a start without it", async (t) => {
    takeAway();
    t.equal((await site.run("brine-master", ["forget-root", site.path("files")])).code, 0);
    t.match(await site.run("brine-master", ["forget-root", site.path("typo")]), { code: 1, stderr: /ROOT_UNKNOWN/ });
    t.equal(await web.read("app/conf"), "default");
    site.configure({ pillar_roots: { __env__: [site.path("envs/__env__")] } });
    site.write("envs/dev/top.sls", "");
    await site.restartBrine();
    await rootsLine(site, /^\[\+\]/);
  });

  await t.test("under __env__, an environment that was served is missed", async (t) => {
    t.same(await web.pillar({ pillarenv: "dev" }), {});
    rmSync(site.path("envs/dev"), { recursive: true });
    t.match(await web.pillar({ pillarenv: "dev" }), { _errors: [/envs\/dev has been removed/] });
    t.same(await web.pillar({ pillarenv: "unheard-of" }), {});
  });
});

t.test("what the master's user may not read is not missing", { skip: withoutOtherUser() }, async (t) => {
  const { site } = await siteWithRoots(t, { user: "nobody", auto_accept: true, file_ignore_regex: ["\\.git($|/)"] });
  for (const folder of ["lost+found", ".git"]) mkdirSync(site.path("files", folder), { mode: 0o700 });
  await site.startBrine();
  const web = asking(await site.startSimulated("web1", { accept: false, subscribe: false }));
  t.same(await web.list(), ["app/conf", "top.sls"], "lost+found and ignored folders are no part of the tree");

  for (const [file, pillar, mode] of [
    ["files", "pillar", 0o700],
    ["files/app", "pillar/sub", 0o744],
    ["files/app/conf", "pillar/sub/role.sls", 0o600],
  ]) {
    for (const path of [file, pillar]) chmodSync(site.path(path), mode);
    t.same([await web.read("app/conf"), await web.hash("app/conf")], ["failed", "failed"], file);
    t.same(await web.list(), mode === 0o600 ? ["app/conf", "top.sls"] : "failed");
    t.match(await web.pillar(), { _errors: [/EACCES/] });
    t.notMatch(await rootsLine(site, /\/files cannot be read \(EACCES\)/), /conf|role/, "health names no file");
    if (mode === 0o600) t.match((await site.run("brine-master", ["check"])).stdout, /FAIL +roots .*app\/conf cannot/);
    for (const path of [file, pillar]) chmodSync(site.path(path), 0o755);
  }
  await rootsLine(site, /^\[\+\]/);
});

t.test("a real minion's states stop, and delete nothing", { skip: withoutSalt }, async (t) => {
  const { site } = await siteWithRoots(t);
  site.write("files/app/only-here", "precious");
  const kept = site.write("target/only-here", "precious");
  await site.startBrine();
  renameSync(site.path("files"), site.path("files.away"));
  const state = ["state.single", "file.recurse", site.path("target"), "source=salt://app", "clean=True"];
  const { code, stdout, stderr } = await site.saltCall("web1", ["--retcode-passthrough", ...state]);
  t.not(code, 0);
  t.match(stdout + stderr, /Result: False.*fileclient/s);
  t.ok(existsSync(kept), stdout.slice(-400));
});

for (const release of [NEWEST, "3006"]) {
  t.test(`through the workers of ${release}`, { skip: withoutSalt }, async (t) => {
    const { site, takeAway, bringBack } = await siteWithRoots(t, { pillar_cache: true, worker_threads: 1 });
    site.configure({ fileserver_backend: ["roots", "minionfs"], file_recv: true });
    site.write("files/app-b", "");
    await site.startBrine({ salt: release });
    const web = asking(await site.startSimulated("web1"));
    t.equal(await web.read("app/conf"), "real");
    t.same(await web.list({ prefix: "app/" }), release === NEWEST ? ["app/conf"] : ["app-b", "app/conf"]);
    t.same(await webServers(site), ["web1"], "under pillar_cache a pillar can be targeted");

    takeAway();
    t.same([await web.read("app/conf"), await web.list()], ["failed", "failed"]);
    t.match(await web.pillar({ clean_cache: true }), { _errors: [/\/pillar has been removed/] });
    bringBack();
    t.same(await web.list(), ["app-b", "app/conf", "top.sls"]);

    site.write("pillar/sub/role.sls", "role: {{ 1 / 0 }}");
    t.match(await web.pillar({ clean_cache: true }), { _errors: [/Rendering SLS/] });
    t.same(await webServers(site), ["web1"], "a pillar with errors is not stored");
    site.write("pillar/sub/role.sls", "role: {{ 'db' }}");
    t.same(await web.pillar(), { role: "db" }, "nor kept in pillar_cache");

    const forged = { _errors: ["x"], _unreadable: [site.path("elsewhere"), "is the minion's own text"] };
    const pillar = await web.pillar({ pillar_override: forged, clean_cache: true });
    t.equal(pillar.role, "db", "an override does not pass for a root that cannot be read");

    site.write("pillar/sub/role.sls", "role: {{ grains.id }}");
    const other = asking(await site.startSimulated("web1:base", { subscribe: false }));
    t.same(await other.pillar(), { role: "web1:base" });
    t.same(await web.pillar({ pillarenv: "base" }), { role: "web1" }, "an id with a colon shares no cached pillar");
    t.same(await other.pillar(), { role: "web1:base" });
  });
}

t.test(
  "a git remote that was never fetched is an error, and one without commits is empty",
  { skip: withoutSalt },
  async (t) => {
    const { site } = await siteWithRoots(t, { worker_threads: 1 });
    const remote = `file://${site.path("no-such-repository")}`;
    site.configure({
      fileserver_backend: ["gitfs", "roots"],
      gitfs_remotes: [remote],
      gitfs_update_interval: 1,
      ext_pillar: [{ git: [`master ${remote}`] }],
    });
    await site.startBrine({ salt: NEWEST });
    const web = asking(await site.startSimulated("web1", { subscribe: false }));
    t.equal(await web.list(), "failed");
    t.match(await web.pillar(), { _errors: [/ext_pillar git/] });
    await site.master.waitForLog(/nothing has ever been fetched from the gitfs remote \S+no-such-repository/);

    await runOrThrow("git", ["init", "--quiet", "--bare", site.path("no-such-repository")]);
    t.same(await eventually(async () => (await web.read("app/conf")) === "real" && web.list()), [
      "app/conf",
      "top.sls",
    ]);
  },
);
