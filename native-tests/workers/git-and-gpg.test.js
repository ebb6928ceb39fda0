import { mkdirSync, readFileSync, rmSync } from "node:fs";
import t from "tap";
import { createSite, eventually, run, runOrThrow, withoutSalt } from "../support/index.js";
import { pillarOf, publish, runOn } from "./helpers.js";

const ENCRYPTED_TEXT = "only for the master's key";

/** The site's own modules, which fail while the folder `outage` holds their name. */
const FRAGILE = {
  "modules/tops/by_name.py": `
import os
def top(opts, grains):
    if os.path.exists(__opts__["outage"] + "/tops"):
        raise OSError("the inventory is down")
    return {"base": [{"web1": "motd", "db1": "database"}[opts["id"]]]}
`,
  "modules/fileserver/fragile.py": `
import os
def envs():
    return []
def file_list(load):
    if os.path.exists(__opts__["outage"] + "/files"):
        raise OSError("the store is down")
    return []
def find_file(path, saltenv="base", **kwargs):
    file_list({})
    return {"path": "", "rel": ""}
`,
};

async function commit(site, name, files) {
  for (const [path, content] of Object.entries(files)) site.write(`${name}/${path}`, content);
  const git = (...args) => runOrThrow("git", ["-C", site.path(name), ...args]);
  await git("init", "--quiet", "--initial-branch=master");
  await git("add", ".");
  await git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "Change");
  return `file://${site.path(name)}`;
}

async function encrypt(site, text) {
  const home = ["--homedir", site.path("gpg")];
  mkdirSync(site.path("gpg"), { mode: 0o700 });
  site.onClose(() => run("gpgconf", [...home, "--kill", "all"]));
  const gpg = (args, input) => runOrThrow("gpg", [...home, "--batch", ...args], { input });
  await gpg(["--passphrase", "", "--quick-generate-key", "brine-test", "future-default", "default"]);
  return (await gpg(["--armor", "--encrypt", "--recipient", "brine-test"], text)).stdout;
}

t.test("a site on git, gpg and master_tops", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  const motd = site.path("motd");
  const states = await commit(site, "states-repo", {
    "motd.sls": `${motd}: {file.managed: [{source: "salt://motd.jinja"}, {template: jinja}]}`,
    "motd.jinja": "{{ pillar.greeting }}, {{ pillar.secret }}",
  });
  const pillar = await commit(site, "pillar-repo", { "top.sls": "base: {'*': [git]}", "git.sls": "greeting: hello" });
  const armoured = await encrypt(site, ENCRYPTED_TEXT);
  site.write("pillar/top.sls", "base: {'*': [secret]}");
  site.write("pillar/secret.sls", `#!yaml|gpg\nsecret: ${JSON.stringify(armoured)}\n`);
  site.write("files/rollout.sls", "rollout: {salt.state: [{tgt: web1}, {highstate: true}]}");
  for (const [path, source] of Object.entries(FRAGILE)) site.write(path, source);
  site.configure({
    outage: site.path("outage"),
    module_dirs: [site.path("modules")],
    gpg_keydir: site.path("gpg"),
    fileserver_backend: ["roots", "fragile", "gitfs"],
    gitfs_remotes: [states],
    gitfs_update_interval: 2,
    ext_pillar: [{ git: [`master ${pillar}`] }],
    git_pillar_update_interval: 2,
    on_demand_ext_pillar: ["git", "virtkey"],
    master_tops: { by_name: true },
  });
  await site.startBrine({ salt: "3008" });
  const db1 = await site.startSimulated("db1", { subscribe: false });
  const file = async (path) => `${(await db1.ask({ cmd: "_serve_file", path, saltenv: "base", loc: 0 })).data}`;
  const bus = await site.listen();
  const startOutage = (name) => {
    const flag = site.write(`outage/${name}`, "");
    return () => rmSync(flag);
  };

  await t.test("the very first requests see what is in git", async (t) => {
    t.strictSame(await pillarOf(db1), { secret: ENCRYPTED_TEXT, greeting: "hello" });
    t.strictSame(await db1.ask({ cmd: "_file_list", saltenv: "base" }), ["motd.jinja", "motd.sls", "rollout.sls"]);
  });

  await t.test("stock salt-run orchestrates a highstate made from all of them", async (t) => {
    await site.startMinion("web1");
    const { code, stdout } = await site.runStock("3008", "salt-run", ["state.orchestrate", "rollout"]);
    t.equal(code, 0, "salt-run succeeds", { stdout });
    t.equal(readFileSync(motd, "utf8").trim(), `hello, ${ENCRYPTED_TEXT}`);
    t.notMatch(site.master.output, ENCRYPTED_TEXT);
  });

  await t.test("new commits are picked up", async (t) => {
    await commit(site, "states-repo", { "motd.jinja": "changed" });
    await commit(site, "pillar-repo", { "git.sls": "greeting: goodbye" });
    await t.resolves(eventually(async () => (await file("motd.jinja")) === "changed", { intervalMs: 1000 }));
    await t.resolves(eventually(async () => (await pillarOf(db1)).greeting === "goodbye", { intervalMs: 1000 }));
  });

  await t.test("a path outside the roots gives nothing", async (t) => {
    for (const path of ["../etc/master", site.path("etc/master")]) t.equal(await file(path), "");
  });

  await t.test("a minion gets its own top data, whatever id its options claim", async (t) => {
    t.strictSame(await db1.ask({ cmd: "_master_tops", opts: { id: "web1" } }), { base: ["database"] });
  });

  await t.test("a top module that fails makes the highstate fail", async (t) => {
    t.teardown(startOutage("tops"));
    t.match(await runOn(site, bus, "web1", "state.apply"), [/master_tops failed/]);
  });

  await t.test("a file request that fails is an error on the minion, not a missing file", async (t) => {
    t.teardown(startOutage("files"));
    for (const call of [["cp.cache_file", "salt://motd.jinja"], ["cp.list_master"]]) {
      const { load } = await publish(site, "web1", call[0], call.slice(1));
      t.has((await bus.waitFor(`salt/job/${load.jid}/ret/web1`)).data, { success: false }, call[0]);
    }
    t.match(site.master.output, /the store is down/);
  });

  await t.test("ext is limited to on_demand_ext_pillar, and no text of a minion steers git or a path", async (t) => {
    const refused = async (load, why) => t.match(await pillarOf(db1, load), { _errors: [why] }, JSON.stringify(load));
    t.notHas(await pillarOf(db1, { ext: { cmd_json: `echo '{"ran": 1}'` } }), { ran: 1 });
    await refused({ ext: { git: ["master --help"] } }, /git would take as an order/);
    await refused({ ext: { virtkey: { name: "../web1", key: "text" } } }, /virtkey name/);
    await refused({ pillarenv: "../base" }, /pillarenv/);
    await refused({ saltenv: "../base" }, /saltenv/);
    const other = await commit(site, "other-repo", { "top.sls": "base: {'*': [more]}", "more.sls": "more: 1" });
    t.has(await pillarOf(db1, { ext: { git: [`master ${other}`] } }), { more: 1, greeting: "goodbye" });
    t.notHas(await pillarOf(db1), { more: 1 }, "what one request asked for stays out of the next");
  });
});
