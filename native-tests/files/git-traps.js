// The ways in which replies that are kept from gitfs could hide a change.
import { createHash } from "node:crypto";
import { gunzipSync } from "node:zlib";
import { createSite, eventually, runOrThrow } from "../support/index.js";

const IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"];
const sha256 = (text) => createHash("sha256").update(text).digest("hex");

export async function checkGitReplies(t, release, fileserver_backend, options = {}) {
  const site = await createSite(t, { worker_threads: 1, ...options });
  const git = (folder, ...args) => runOrThrow("git", ["-C", folder, ...IDENTITY, ...args]);
  const origin = (...args) => git(site.path("origin"), ...args);
  const commit = async (files) => {
    for (const [path, content] of Object.entries(files)) site.write(`origin/${path}`, content);
    await origin("init", "--quiet", "--initial-branch=master");
    await origin("add", ".");
    await origin("commit", "--quiet", "-m", "Change");
  };
  await commit({ a: "first", both: "from git", spoilt: "whole" });
  await origin("branch", "team/dev");
  site.write("files/local", "from roots");
  // The master fetches once, at its start.
  site.configure({ fileserver_backend, gitfs_remotes: [`file://${site.path("origin")}`], gitfs_update_interval: 3600 });
  await site.startBrine({ salt: release });
  const [web1, db1] = await site.startCrowd(2, { subscribe: false });
  const ask = (cmd, load, minion = web1) => minion.ask({ cmd, saltenv: "base", ...load });
  const read = async (path, load, minion) => `${(await ask("_serve_file", { path, loc: 0, ...load }, minion)).data}`;
  const hash = async (path, minion) => `${(await ask("_file_hash", { path }, minion)).hsum}`;
  const view = async (minion) => ({
    a: [await read("a", {}, minion), await hash("a", minion)],
    b: await read("b", {}, minion),
    dev: await read("a", { saltenv: "team/dev" }, minion),
    files: await ask("_file_list", {}, minion),
    environments: (await ask("_file_envs", {}, minion)).sort(),
  });
  const calls = () => site.metric("brine_worker_calls_total", { call: "files" });
  const keptView = () =>
    eventually(async () => {
      await view(web1);
      const [before, seen] = [await calls(), await view(db1)];
      return (await calls()) === before && seen;
    });
  const expected = {
    a: ["first", sha256("first")],
    b: "",
    dev: "first",
    files: ["a", "both", "local", "spoilt"],
    environments: ["base", "team/dev"],
  };

  await t.test("a second minion is answered without a worker", async (t) => {
    t.strictSame(await keptView(), expected);
    t.equal(await read("a", { loc: 2 }), "rst");
    const { data } = await ask("_serve_file", { path: "a", loc: 0, gzip: 1 });
    t.equal(`${gunzipSync(data)}`, "first");
    t.strictSame(await ask("_file_list", { prefix: "bo" }), ["both"]);
  });

  await t.test("a fetch by salt-run shows in the next request", async (t) => {
    await commit({ a: "second", b: "new" });
    await origin("branch", "stage");
    t.strictSame(await view(), expected, "not before");
    t.equal((await site.runStock(release, "salt-run", ["fileserver.update"])).code, 0);
    Object.assign(expected, { a: ["second", sha256("second")], b: "new", files: expected.files.toSpliced(1, 0, "b") });
    expected.environments.splice(1, 0, "stage");
    t.strictSame(await view(), expected);
  });

  await t.test("so does a ref that moves in a folder of its own, or among the packed refs", async (t) => {
    const { stdout } = await runOrThrow("find", [site.path("cache/gitfs"), "-name", "FETCH_HEAD", "-printf", "%h"]);
    const clone = (...args) => git(stdout, ...args);
    await keptView();
    await clone("update-ref", "refs/remotes/origin/team/dev", "origin/master");
    t.equal((await view()).dev, "second");
    await clone("pack-refs", "--all");
    await keptView();
    await clone("update-ref", "-d", "refs/remotes/origin/team/dev");
    t.equal((await view()).dev, "");
  });

  await t.test("a reply from a copy that another process is rewriting is not kept", async (t) => {
    await ask("_file_hash_and_stat", { path: "spoilt" });
    site.write("cache/gitfs/refs/base/spoilt", "wh");
    site.write("cache/gitfs/hash/base/spoilt.hash.sha256", "");
    t.strictSame([await read("spoilt"), await hash("spoilt")], ["wh", ""], "as from a stock master");
    site.write("cache/gitfs/refs/base/spoilt", "whole");
    site.write("cache/gitfs/hash/base/spoilt.hash.sha256", sha256("whole"));
    t.strictSame([await read("spoilt"), await hash("spoilt")], ["whole", sha256("whole")]);
  });

  await t.test("an edit in roots shows at once, and the first back end wins", async (t) => {
    await keptView();
    t.strictSame([await read("both"), await read("local"), await read("c")], ["from git", "from roots", ""]);
    for (const path of ["both", "local", "c"]) site.write(`files/${path}`, "edited");
    const both = fileserver_backend[0] === "roots" ? "edited" : "from git";
    t.strictSame([await read("both"), await read("local"), await read("c")], [both, "edited", "edited"]);
    t.strictSame(await ask("_file_list"), ["a", "b", "both", "c", "local", "spoilt"]);
  });

  await t.test("a request that leaves a back end out changes nothing for others", async (t) => {
    t.strictSame(await ask("_file_list", { fsbackend: ["-gitfs"] }), ["both", "c", "local"]);
    t.strictSame(await ask("_file_list", { prefix: "a" }, db1), ["a"]);
  });
}

async function siteWithOneCommit(t) {
  const site = await createSite(t, { worker_threads: 1 });
  site.write("origin/a", "first");
  const git = (...args) => runOrThrow("git", ["-C", site.path("origin"), ...IDENTITY, ...args]);
  await git("init", "--quiet", "--initial-branch=master");
  await git("add", ".");
  await git("commit", "--quiet", "-m", "Start");
  site.configure({ fileserver_backend: ["gitfs"], gitfs_remotes: [`file://${site.path("origin")}`] });
  return { site, git };
}

export async function checkChangedOptions(t, release) {
  const { site, git } = await siteWithOneCommit(t);
  await git("branch", "old");
  await git("branch", "new");
  const view = async (id) => {
    const minion = await site.startSimulated(id, { subscribe: false });
    const { data } = await minion.ask({ cmd: "_serve_file", saltenv: "new", path: "a", loc: 0 });
    return [(await minion.ask({ cmd: "_file_envs" })).sort(), `${data}`];
  };
  site.configure({ gitfs_saltenv_blacklist: ["new"] });
  await site.startBrine({ salt: release });
  t.strictSame(await view("web1"), [["base", "old"], ""]);
  site.configure({ gitfs_saltenv_blacklist: ["old"] });
  await site.restartBrine({ salt: release });
  t.strictSame(await view("web2"), [["base", "new"], "first"], "with no push in between");
}

export async function checkNothingKeptOnNewerSalt(t, release) {
  const { site } = await siteWithOneCommit(t);
  site.write("newer/sitecustomize.py", "import salt.version\nsalt.version.__saltstack_version__.minor = 999");
  await site.startBrine({ salt: release, env: { PYTHONPATH: site.path("newer") } });
  const [minion] = await site.startCrowd(1, { subscribe: false });
  const hash = async () => `${(await minion.ask({ cmd: "_file_hash", saltenv: "base", path: "a" })).hsum}`;
  const calls = () => site.metric("brine_worker_calls_total", { call: "files" });
  t.equal(await hash(), sha256("first"));
  const before = await calls();
  for (let round = 0; round < 20; round++) await hash();
  t.equal((await calls()) - before, 20, "Salt is asked each time");
}
