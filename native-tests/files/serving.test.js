import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, symlinkSync, utimesSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { createSite, runOrThrow } from "../support/index.js";

const NOT_SERVED = { data: "", dest: "" };
/** The master caches nothing that changed within the last tick of the file system's clock, so these tests outwait it. */
const SETTLE_MS = 60;

t.test("a minion asks for files", async (t) => {
  const site = await createSite(t);
  site.configure({
    file_roots: { base: [site.path("files")], live: [site.path("current")], __env__: [site.path("envs/__env__")] },
    file_recv: true,
    file_recv_max_size: 1,
    fileserver_events: true,
    roots_update_interval: 1,
    state_top: "site.sls",
    jinja_env: { trim_blocks: true },
  });
  site.write("files/dir/a.txt", "one");
  site.write("envs/dev/top.sls", "dev");
  site.write("secret", "private");
  await site.startBrine();
  const minion = await site.startSimulated("m1");
  const ask = (cmd, load) => minion.ask({ cmd, saltenv: "base", ...load });

  await t.test("an edit is served at once, even if it keeps the size and the time", async (t) => {
    for (const [index, content] of ["two", "six", "ten", "few"].entries()) {
      utimesSync(site.write("files/dir/a.txt", content), 1000, 1000);
      if (index % 2 === 0) await sleep(SETTLE_MS);
      const hsum = createHash("sha256").update(content).digest("hex");
      t.same(await ask("_file_hash", { path: "dir/a.txt" }), { hash_type: "sha256", hsum });
      t.same(await ask("_serve_file", { path: "dir/a.txt", loc: 0 }), { data: content, dest: "dir/a.txt" });
    }
  });

  await t.test("minions that fetch different large files at once each get their own bytes", async (t) => {
    const ids = Array.from({ length: 16 }, (_, index) => `fetcher${index}`);
    const fetchers = await Promise.all(ids.map((id) => site.startSimulated(id)));
    const contents = ids.map((id) => `${id} `.repeat(100_000).slice(0, 1_000_000));
    for (const [index, id] of ids.entries()) site.write(`envs/large/${id}`, contents[index]);
    const fetchOwn = async (fetcher, index) => {
      const load = { cmd: "_serve_file", saltenv: "large", path: ids[index], loc: 0 };
      let wrong = 0;
      for (let round = 0; round < 6; round++) {
        const { data, dest } = await fetcher.ask(load);
        if (data !== contents[index] || dest !== ids[index]) wrong++;
      }
      return wrong;
    };
    t.same(await Promise.all(fetchers.map(fetchOwn)), Array(ids.length).fill(0));
  });

  await t.test("cached lists follow each change at once", async (t) => {
    const after = async (change, cmd, saltenv = "base") => {
      await sleep(SETTLE_MS);
      await ask(cmd, { saltenv });
      change();
      return ask(cmd, { saltenv });
    };
    t.same(await after(() => site.write("files/dir/b.txt", ""), "_file_list"), ["dir/a.txt", "dir/b.txt"]);
    t.same(await after(() => rmSync(site.path("files/dir/b.txt")), "_file_list"), ["dir/a.txt"]);
    t.same(await after(() => mkdirSync(site.path("files/dir/new")), "_file_list_emptydirs"), ["dir/new"]);
    t.same(await after(() => symlinkSync("dir", site.path("files/to")), "_symlink_list"), { to: "dir" });
    rmSync(site.path("files/to"));
    symlinkSync(site.path("later"), site.path("files/away"));
    t.same(
      await after(() => mkdirSync(site.path("later")), "_dir_list"),
      ["away", "dir", "dir/new"],
      "a link's target",
    );
    const release = (name) => () => {
      site.write(`${name}/${name}.sls`, "");
      symlinkSync(name, site.path("next"));
      renameSync(site.path("next"), site.path("current"));
    };
    t.same(await after(release("v1"), "_file_list", "live"), ["v1.sls"], "a root that appears");
    t.same(await after(release("v2"), "_file_list", "live"), ["v2.sls"], "a root that is switched");
  });

  await t.test("a loop of links ends, and a pipe is not read", async (t) => {
    site.write("envs/odd/file", "");
    for (const name of ["loop1", "loop2"]) symlinkSync(".", site.path("envs/odd", name));
    await runOrThrow("mkfifo", [site.path("envs/odd/pipe")]);
    t.same(await ask("_dir_list", { saltenv: "odd" }), ["loop1", "loop2"]);
    t.same(await ask("_serve_file", { saltenv: "odd", path: "pipe", loc: 0 }), NOT_SERVED);
  });

  await t.test("no path leaves its root (CVE-2020-11652, CVE-2024-22232)", async (t) => {
    const secret = site.path("secret");
    const paths = [secret, `/${secret}`, `|${secret}`, "../secret", "dir/../../secret", "dir//../../secret", "a\0"];
    for (const path of [...paths, "../secret?index=0", "..\\\\secret", ["dir", "a.txt"], 7, null]) {
      t.same(await ask("_serve_file", { path, loc: 0 }), NOT_SERVED, JSON.stringify(path));
      t.equal(await ask("_file_hash", { path }), "");
      t.same(await ask("_file_find", { path }), { path: "", rel: "" });
    }
    for (const loc of [-1, "0", 0.5, null]) t.same(await ask("_serve_file", { path: "dir/a.txt", loc }), NOT_SERVED);
  });

  await t.test("no environment's name leaves its root (CVE-2025-22240)", async (t) => {
    t.same(await ask("_file_list", { saltenv: "dev" }), ["top.sls"]);
    for (const saltenv of ["..", "dev/../..", "", ".", "/", "$`", "a\0"]) {
      t.same(await ask("_file_list", { saltenv }), [], JSON.stringify(saltenv));
      t.same(await ask("_serve_file", { saltenv, path: "secret", loc: 0 }), NOT_SERVED);
      t.same(await ask("_serve_file", { path: `secret?saltenv=${saltenv}`, loc: 0 }), NOT_SERVED);
    }
  });

  const push = (path, loc, data) => ask("_file_recv", { path, loc, data });

  await t.test("a pushed file arrives whole, even if a chunk is sent twice", async (t) => {
    const chunks = [
      [0, "an older, longer file"],
      [0, "first "],
      [6, "second"],
      [6, "second"],
    ];
    for (const [loc, data] of chunks) t.equal(await push(["etc", "hosts"], loc, data), true);
    t.equal(await push(["etc", "hosts"], 100, "after a gap"), false);
    t.equal(readFileSync(site.path("cache/minions/m1/files/etc/hosts"), "utf8"), "first second");
  });

  await t.test("a pushed file stays in its minion's folder and under the limit (CVE-2024-38824)", async (t) => {
    const before = readdirSync(site.path("cache/minions"), { recursive: true });
    for (const path of [["..", "data.p"], ["a/../../x"], [site.path("x")], ["", "x"], [], ["."], ["a\0"], [1], "x"]) {
      t.equal(await push(path, 0, "data"), false, JSON.stringify(path));
    }
    t.equal(await push(["x"], -1, "data"), false);
    t.equal(await push(["x"], 0, Buffer.alloc(1024 * 1024 + 1)), false);
    t.same(readdirSync(site.path("cache/minions"), { recursive: true }), before);
    await site.master.waitForLog(/file_recv_max_size/);
    t.equal(await push(["x"], 0, Buffer.alloc(1024 * 1024)), true);
  });

  await t.test("the state compiler gets the master's options, and no paths", async (t) => {
    const file_roots = { __env__: [], base: [], live: [] };
    const short = { file_roots, top_file_merging_strategy: "merge", env_order: [], default_top: "base" };
    t.strictSame(await ask("_master_opts", { env_only: true }), short);
    t.has(await ask("_master_opts"), { ...short, state_top: "site.sls", jinja_env: { trim_blocks: true } });
    t.strictSame(await ask("_master_tops", { opts: {} }), {});
  });

  await t.test("fileserver_events names what was added, changed and removed", async (t) => {
    const bus = await site.listen();
    const path = site.path("files/watched.sls");
    const reported = (as) =>
      bus.waitFor(({ tag, data }) => tag === "salt/fileserver/roots/update" && data.files[as].includes(path));
    site.write("files/watched.sls", "");
    t.match((await reported("added")).data, { changed: true, backend: "roots" });
    utimesSync(path, 5, 5);
    await reported("changed");
    rmSync(path);
    await reported("removed");
  });

  await t.test("by default nothing can be pushed; without followsymlinks no link leads out", async (t) => {
    symlinkSync(site.path("secret"), site.path("files/leak"));
    t.equal((await ask("_serve_file", { path: "leak", loc: 0 })).data, "private");
    site.configure({ file_recv: undefined, fileserver_followsymlinks: false });
    await site.restartBrine();
    for (const path of ["leak", "leak?index=0"]) t.same(await ask("_serve_file", { path, loc: 0 }), NOT_SERVED);
    t.equal(await push(["y"], 0, "data"), false);
  });
});
