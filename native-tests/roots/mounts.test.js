// Roots on real mounts that hang, fail and go away.
import { createHash } from "node:crypto";
import { mkdirSync, symlinkSync } from "node:fs";
import t from "tap";
import { createSite, eventually, NEWEST, withoutSalt } from "../support/index.js";
import { asking, privateMounts, rootsLine, withoutFuse, writeAll } from "./helpers.js";

const LARGE = "0123456789".repeat(60_000);
const QUICK = { brine: { roots: { timeout_seconds: 1 } } };
const until = (ask, wanted) => eventually(async () => JSON.stringify(await ask()) === JSON.stringify(wanted));

t.test("roots on mounts", { skip: withoutFuse }, async (t) => {
  const site = await createSite(t, QUICK);
  const roots = (...names) => names.map((name) => site.path(name));
  site.configure({
    file_roots: {
      base: roots("nfs/files", "defaults"),
      local: roots("defaults"),
      other: roots("other"),
      nested: roots("nested"),
      linked: roots("linked"),
      globbed: roots("nfs/f*"),
    },
    pillar_roots: { base: roots("nfs/pillar"), local: roots("pillar") },
  });
  writeAll(site, {
    "a/files/motd": "real",
    "a/files/large": LARGE,
    "a/pillar/top.sls": "base: {'*': [role], large: [large]}",
    "a/pillar/role.sls": "role: web",
    "a/pillar/large.sls": `large: '${LARGE}'`,
    "b/motd": "other",
    "defaults/motd": "default",
    "nested/own": "own",
    "linked/own": "own",
    "pillar/top.sls": "local: {'*': [role]}",
    "pillar/role.sls": "site: local",
  });
  mkdirSync(site.path("nested/sub"));
  symlinkSync("../nfs/files", site.path("linked/to"));
  const mounts = await privateMounts(site);
  const [setMode] = await Promise.all([mounts.fuse("a", "nfs"), mounts.fuse("b", "other")]);
  await mounts.run("mount", "--bind", site.path("nfs/files"), site.path("nested/sub"));
  await site.startBrine({ wrapper: mounts.wrapper });
  const minion = await site.startSimulated("web1");
  const web = asking(minion);
  const recovers = async () => {
    setMode("ok");
    await until(() => web.read("motd"), "real");
  };

  await t.test("they are served as any other", async (t) => {
    t.same(await web.list(), ["large", "motd"]);
    t.same(await web.list({ saltenv: "nested" }), ["own", "sub/large", "sub/motd"]);
    t.equal(await web.read("to/motd", { saltenv: "linked" }), "real");
    t.equal(await web.read("motd", { saltenv: "globbed" }), "real");
    t.ok((await web.read("large")) === LARGE);
    t.equal((await web.hash("large")).hsum, createHash("sha256").update(LARGE).digest("hex"));
    t.same(await web.pillar(), { role: "web", site: "local" });
    t.ok((await asking(await site.startSimulated("large", { subscribe: false })).pillar()).large === LARGE);
  });

  await t.test("a mount that hangs fails only the requests that need it", async (t) => {
    const crowd = (await site.startCrowd(8, { subscribe: false })).map(asking);
    setMode("hang");
    const stuck = Promise.all(crowd.map((each) => each.read("large")));
    t.equal((await site.health("/livez")).status, 200);
    t.equal(await web.read("motd", { saltenv: "local" }), "default");
    t.equal(await web.read("motd", { saltenv: "other" }), "other", "a root on another mount");
    t.same(await web.pillar({ pillarenv: "local" }), { site: "local" });
    await site.startSimulated("newcomer", { subscribe: false });
    const { jid } = await site.publish({ tgt: "web1" });
    await eventually(() => minion.returned.includes(jid));
    t.same(new Set(await stuck), new Set(["failed"]));

    t.match(await web.pillar(), { _errors: [/nfs\/pillar.* has not answered for 1 s/] });
    t.equal(await web.list({ saltenv: "nested" }), "failed", "below a root");
    t.equal(await web.read("own", { saltenv: "nested" }), "own");
    t.equal(await web.read("to/motd", { saltenv: "linked" }), "failed", "behind a link");
    t.match(await rootsLine(site, /nfs\/files needs the mount \S+\/nfs, which has not answered/), /^\[!\]/);
    t.equal((await site.health("/readyz")).status, 200);
    await recovers();
    await rootsLine(site, /^\[\+\]/);
  });

  await t.test("so does one on which only reading hangs", async (t) => {
    setMode("hang-read");
    t.equal(await web.read("motd"), "failed");
    await rootsLine(site, /has not answered/);
    await recovers();
  });

  await t.test("an I/O error does not give way to the next root", async (t) => {
    setMode("eio");
    t.same([await web.read("motd"), await web.list()], ["failed", "failed"]);
    t.match(await web.pillar(), { _errors: [/EIO/] });
    await recovers();
  });

  await t.test("a hung mount over a root that is being served", async (t) => {
    site.write("c/motd", "covered");
    (await mounts.fuse("c", "defaults"))("hang");
    t.equal(await web.read("motd", { saltenv: "local" }), "failed");
    await mounts.run("umount", "--no-canonicalize", "--lazy", site.path("defaults"));
    t.equal(await web.read("motd", { saltenv: "local" }), "failed", "what it covered is not served in its place");
    t.match((await site.run("brine-master", ["forget-root", site.path("defaults")])).stdout, /^forgot \S+defaults$/m);
    t.equal(await web.read("motd", { saltenv: "local" }), "default");
  });

  await t.test("the master stops, starts and is checked while a mount hangs", async (t) => {
    setMode("hang");
    t.equal(await web.read("motd"), "failed");
    t.same(await site.master.stop(), { code: 0, signal: null });
    const [checked] = await Promise.all([mounts.check(), site.restartBrine()]);
    t.match(checked, { code: 1, stdout: /FAIL +roots +file_roots: \S+nfs\/files needs the mount/ });
    t.equal(await web.read("motd", { saltenv: "globbed" }), "failed");
    await recovers();
    t.equal(await web.read("motd", { saltenv: "globbed" }), "real", "a glob is expanded once it can be");
  });

  await t.test("an empty mount point is no empty root, also after a restart", async (t) => {
    await site.master.stop();
    for (const point of ["nested/sub", "nfs"]) await mounts.run("umount", "--lazy", site.path(point));
    await site.restartBrine();
    for (const saltenv of ["base", "nested", "linked", "globbed"])
      t.equal(await web.list({ saltenv }), "failed", saltenv);
    t.same(await web.list({ saltenv: "nested", prefix: "own" }), ["own"]);
    t.match(await web.pillar(), { _errors: [/nfs, which is no longer mounted/] });
    await rootsLine(site, /nested\/sub, which is no longer mounted/);
  });
});

t.test("pillar that Salt compiles, on a mount", { skip: withoutFuse || withoutSalt }, async (t) => {
  const site = await createSite(t, { ...QUICK, worker_threads: 1 });
  site.configure({ pillar_roots: { base: [site.path("nfs")], local: [site.path("pillar")] } });
  for (const [folder, env] of Object.entries({ a: "base", pillar: "local" })) {
    writeAll(site, { [`${folder}/top.sls`]: `${env}: {'*': [data]}`, [`${folder}/data.sls`]: `${env}: {{ 1 + 1 }}` });
  }
  // With this, Salt is the first to read a file.
  site.configure({ ext_pillar: [{ cmd_json: "echo {}" }] });
  const mounts = await privateMounts(site);
  const setMode = await mounts.fuse("a", "nfs");
  await site.startBrine({ wrapper: mounts.wrapper, salt: NEWEST });
  const web = asking(await site.startSimulated("web1", { subscribe: false }));
  t.same(await web.pillar(), { base: 2, local: 2 });

  for (const mode of ["hang", "hang-read"]) {
    setMode("ok");
    await until(web.pillar, { base: 2, local: 2 });
    setMode(mode);
    t.match(await web.pillar(), { _errors: [/nfs.* has not answered for 1 s/] }, mode);
    t.same(await web.pillar({ pillarenv: "local" }), { local: 2 }, "the only worker is free");
    await rootsLine(site, /nfs.* has not answered/);
  }
  t.same(await site.master.stop(), { code: 0, signal: null });
});
