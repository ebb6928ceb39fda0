// The checks on requests that Brine hands to the installed Salt.
import { existsSync, readFileSync } from "node:fs";
import t from "tap";
import { toPlain } from "../../dist/python-compat/value.js";
import { createSite, eventually, NEWEST, run, runOrThrow, saltProgram, withoutSalt } from "../support/index.js";
import { clear, eventsOf, filesUnder, masterUsersKey, RawPeer } from "./helpers.js";

const PASSWORD = "correct horse battery";
const JOB = { cmd: "publish", tgt: "web1", tgt_type: "glob", fun: "test.ping", arg: [], ret: "", jid: "" };
const as = (username, password = PASSWORD) => ({ eauth: "sharedsecret", username, password });

const isRoot = process.getuid() === 0;
// The master gets PAM rules of its own in a private mount, so no account of the host is tried.
const privatePam = (folder) => ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/pam.d && exec "$@"', folder];
const [unshare, ...probe] = [...privatePam("/tmp"), "true"];
const canMount = (await run(unshare, probe)).code === 0;

async function repository(site, folder, branches) {
  const git = (...args) => runOrThrow("git", ["-C", site.path(folder), ...args]);
  for (const [branch, files] of Object.entries(branches)) {
    for (const name of files) site.write(`${folder}/${name}`, `${folder} ${branch}`);
    await git("init", "--quiet");
    await git("checkout", "--quiet", "-b", branch);
    await git("add", ".");
    await git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "Add");
  }
  return `file://${site.path(folder)}`;
}

t.test("a master with Salt's log-ins, runners and git", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  const remotes = [
    await repository(site, "a/states", { master: ["from-a"], dev: ["from-a"] }),
    await repository(site, "b/states", { master: ["from-b"] }),
  ];
  site.write("pam/brine", "auth required pam_permit.so\naccount required pam_succeed_if.so quiet user != locked\n");
  site.configure({
    worker_threads: 1,
    sharedsecret: PASSWORD,
    external_auth: {
      sharedsecret: { alice: ["test.ping", { "@runner": ["test.arg"] }], admin: ["@wheel"] },
      pam: { "*": ["test.ping"] },
    },
    "auth.pam.service": "brine",
    // Salt follows the link to its Python, which leads out of the virtual environment.
    "auth.pam.python": site.write("python", `#!/bin/sh\nexec ${saltProgram(NEWEST, "python")} "$@"`, { mode: 0o755 }),
    token_expire_user_override: true,
    fileserver_backend: ["gitfs"],
    gitfs_remotes: remotes,
    on_demand_ext_pillar: ["git", "virtkey"],
  });
  await site.startBrine({ salt: NEWEST, wrapper: canMount ? privatePam(site.path("pam")) : [] });
  const bus = await site.listen();
  const minion = await site.startSimulated("web1", { subscribe: false });
  const peer = await RawPeer.connect(site);
  const ask = (load) => peer.request(clear(load));
  const strayFiles = () => filesUnder(site.dir).filter((path) => path.includes("escaped"));
  const pillarErrors = async (ext) => toPlain(await minion.pillar({ ext }))._errors;

  await t.test(
    "every runner and wheel call is authenticated and authorized (CVE-2021-25281, -2020-25592)",
    async (t) => {
      const calls = [
        { cmd: "runner", fun: "jobs.active" },
        { cmd: "wheel", fun: "key.delete", match: "web1" },
      ];
      const proofs = [{}, { key: "guess", user: "root" }, { token: "0".repeat(64) }, { eauth: "auto" }, as("alice")];
      const events = await eventsOf(site, bus, async () => {
        for (const call of calls) {
          for (const proof of proofs) {
            t.match((await ask({ ...call, ...proof, async: true })).error.name, /AuthenticationError$/);
          }
        }
        t.strictSame(await minion.ask({ cmd: "minion_runner", fun: "test.arg", arg: [] }), {});
      });
      t.notOk(events.some(({ tag }) => /^salt\/(run|wheel)\//.test(tag)));
      t.ok(existsSync(site.path("pki/minions/web1")));
      t.has(await ask({ cmd: "wheel", fun: "key.list_all", ...as("admin") }), { data: { success: true } });
    },
  );

  await t.test("tokens and wheel's writes stay in their folders (CVE-2020-11652, CVE-2021-25282)", async (t) => {
    const beside = site.write("cache/beside.p", Buffer.of(0x80));
    for (const token of ["../beside", "../beside.p", beside]) t.strictSame(await ask({ cmd: "get_token", token }), {});
    t.ok(existsSync(beside), "Salt removes a token file that it finds invalid");
    const wheel = (fun, fields) => ask({ cmd: "wheel", fun, ...as("admin"), ...fields });
    for (const path of ["../escaped", site.path("escaped"), "inside.sls"]) {
      for (const fun of ["pillar_roots.write", "file_roots.write"]) await wheel(fun, { path, data: "a: 1" });
    }
    await wheel("config.update_config", { file_name: "../../escaped", yaml_contents: { a: 1 } });
    t.strictSame(strayFiles(), []);
    t.ok(existsSync(site.path("pillar/inside.sls")));
  });

  await t.test("an expired token is refused at its first use (CVE-2021-3144)", async (t) => {
    const { token, expire } = await ask({ cmd: "mk_token", ...as("alice"), token_expire: 1 });
    await eventually(() => Date.now() > expire * 1000);
    t.has(await ask({ ...JOB, kwargs: { token } }), { error: { name: "AuthenticationError" } });
  });

  await t.test("a locked PAM account is refused (CVE-2022-22967)", { skip: !canMount && "no mounts" }, async (t) => {
    const logIn = (username) => ask({ cmd: "mk_token", eauth: "pam", username, password: "any" });
    t.has(await logIn("unlocked"), { name: "unlocked" });
    t.equal(await logIn("locked"), "");
  });

  await t.test("passwords, tokens and keys reach no job, event or log", async (t) => {
    const { token } = await ask({ cmd: "mk_token", ...as("alice") });
    const key = masterUsersKey(site);
    for (const proof of [{ kwargs: as("alice") }, { kwargs: { token } }, { key, kwargs: { key } }]) {
      await bus.waitFor(`salt/job/${(await ask({ ...JOB, ...proof })).load.jid}/publish`);
    }
    const written = [
      site.master.output,
      ...bus.events.map(({ raw }) => raw),
      ...filesUnder(site.path("cache/jobs")).map((path) => readFileSync(path)),
    ];
    for (const secret of [PASSWORD, token, key]) t.notOk(written.some((text) => text.includes(secret)));
  });

  await t.test("git remotes of one name, and their environments, stay apart (CVE-2023-20898)", async (t) => {
    const read = async (path, saltenv) => (await minion.ask({ cmd: "_serve_file", path, saltenv, loc: 0 })).data;
    const contents = [await read("from-a", "base"), await read("from-a", "dev"), await read("from-b", "base")];
    t.strictSame(contents, ["a/states master", "a/states dev", "b/states master"]);
    t.equal(await read("from-b", "dev"), "");
  });

  await t.test("ext is limited to on_demand_ext_pillar, and steers no shell or git (CVE-2025-22237)", async (t) => {
    const command = `touch ${site.path("escaped")}`;
    t.strictSame(toPlain(await minion.pillar({ ext: { cmd_yaml: command } })), {});
    t.equal(await site.metric("brine_refused_requests_total", { reason: "on-demand-pillar" }), 1);
    for (const remote of [`master --upload-pack=${command}`, `master ext::sh -c ${command}`, `../x ${remotes[0]}`]) {
      t.match(await pillarErrors({ git: [remote] }), [/git would take as an order/]);
    }
    t.strictSame(strayFiles(), []);
  });

  await t.test("virtkey builds no path in pki_dir from a minion's text (CVE-2025-22241)", async (t) => {
    for (const name of ["../escaped", site.path("escaped")]) {
      t.match(await pillarErrors({ virtkey: name }), [/no minion id/]);
    }
    t.strictSame(strayFiles(), []);
  });

  await t.test("a bare certificate is never proof of identity (CVE-2024-38825)", async (t) => {
    t.equal(await ask({ cmd: "mk_token", eauth: "pki", username: "alice", password: "a certificate" }), "");
    const other = await createSite(t, { external_auth: { pki: { ca_file: "/ca.crt", alice: [".*"] } } });
    const { code, stderr } = await other.run("brine-master", [], { salt: NEWEST });
    t.equal(code, 1);
    t.match(stderr, /pki/);
  });
});

t.test("rights follow from the key, not from the claimed user", { skip: !isRoot && "needs root" }, async (t) => {
  const site = await createSite(t, { publisher_acl: { daemon: ["test.ping"] } });
  await site.startBrine();
  await site.createSimulated("web1");
  const key = readFileSync(site.path("cache/.daemon_key"), "utf8");
  const publish = (more) => site.clearRequest({ ...JOB, key, ...more });
  t.has(await publish({ user: "daemon" }), { load: { minions: ["web1"] } });
  for (const more of [{ user: "root" }, { user: "sudo_root" }, { user: "daemon", kwargs: { auth_list: [".*"] } }]) {
    t.match((await publish({ ...more, fun: "cmd.run" })).error.name, /^Auth/);
  }
  t.has(await publish({ cmd: "runner", user: "root" }), { error: { name: "UserAuthenticationError" } });
});
