// Values as people and templates write them.
import { chmodSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { saltOptions } from "../../dist/config/salt-options.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { NOBODY, withoutOtherUser } from "../health/helpers.js";
import { createSite, NEWEST, runPython, tempDir, withoutSalt } from "../support/index.js";

const dir = tempDir(t);
function load(text) {
  writeFileSync(join(dir, "master"), text.replaceAll("DIR", dir));
  return loadConfig(dir);
}
const ofType = (type) => Object.entries(saltOptions).filter(([, { fallback }]) => typeof fallback === type);

t.test("every number may be quoted or a float, and all but a port may be empty", async (t) => {
  t.ok(ofType("number").length > 20);
  for (const [name] of ofType("number").filter(([name]) => name !== "ipc_write_buffer")) {
    const read = ['"4096"', "' 4096 '", "4096.0", '"4096.0"'].map((form) => load(`${name}: ${form}`));
    const seen = read.flatMap(({ salt, raw }) => [salt[name], raw.get(name)]);
    t.strictSame(new Set(seen), new Set([4096]), `${name}, for Brine and for the workers`);
    if (name.endsWith("_port")) t.throws(() => load(`${name}:`), { code: "CONFIG_INVALID" });
    else t.strictSame(load(`${name}:`).salt, load("").salt, `an empty ${name}`);
    t.throws(() => load(`${name}: 10s`), { message: `master:1:1: ${name} must be` });
  }
});

t.test("a token's lifetime in quotes reaches Salt as a number, which it adds to the time", async (t) => {
  t.equal(load('token_expire: "3600"').raw.get("token_expire"), 3600);
});

t.test("a switch means what Salt makes of it, unless the word says otherwise", { skip: withoutSalt }, async (t) => {
  const forms = { on: ["yes", "On", "1", '"True"', "'yes'"], off: ["no", "0", "", "''", '"False"', "'no'", "'0'"] };
  const cases = ["auto_accept", "open_mode", "file_recv", "job_cache"].flatMap((name) =>
    Object.entries(forms).flatMap(([word, list]) => list.map((form) => ({ name, word, text: `${name}: ${form}` }))),
  );
  const source = `
import salt.config, salt.utils.yaml
def run(case):
    written = salt.utils.yaml.safe_load(case["text"])
    return bool(salt.config.apply_master_config({"id": "m", **written})[case["name"]])`;
  for (const [index, isOn] of (await runPython(NEWEST, source, cases)).entries()) {
    const { name, word, text } = cases[index];
    if (isOn === (word === "on")) t.equal(load(text).salt[name], isOn, text);
    else t.throws(() => load(text), { remedy: `Salt takes that value for ${isOn ? "on" : "off"}` }, text);
  }
  t.match(load("job_cache:").warnings, [/master:1:1: job_cache has no value, which turns it off/]);
});

t.test("other loose forms give the options of the plain ones", async (t) => {
  for (const [loose, plain] of [
    ["log_level:\nlog_file:\nlog_level_logfile: ''\npidfile:\nhash_type:\nrenderer:\nautosign_file: ''", ""],
    ["peer: []\npublisher_acl: ''\nnodegroups: {}\nenv_order: {}\nfile_roots: []\nfileserver_backend:", ""],
    ["max_minions: -1\nrequest_server_ttl: False", ""],
    ["log_level: 10", "log_level: debug"],
    ["saltenv: 2024\nenv_order: [base, 2024]", "saltenv: '2024'\nenv_order: [base, '2024']"],
    [
      "renderer_blacklist: py, mako\nfileserver_backend: git",
      "renderer_blacklist: [py, mako]\nfileserver_backend: [gitfs]",
    ],
    ["brine: {syndics: east, health: {probe_seconds: '3'}}", "brine: {syndics: [east], health: {probe_seconds: 3}}"],
  ]) {
    const [ours, meant] = [loose, plain].map(load).map(({ salt, brine }) => ({ salt, brine }));
    t.strictSame(ours, meant, loose);
  }
  t.strictSame(load("fileserver_backend: roots").raw.get("fileserver_backend"), ["roots"]);
  for (const name of ["pki_dir", "cachedir", "root_dir", "interface"]) {
    t.throws(() => load(`${name}:`), { message: `${name} must be` }, `an empty ${name} is not guessed at`);
  }
});

t.test("a character that came with a paste is refused with its place", async (t) => {
  for (const [text, message] of [
    ["timeout: 5\nauto\u200b_accept: True", "master:2:5: the name auto<U+200B>_accept holds the invisible character"],
    ["timeout: 5\n\ufeffuser: salt", "master:2:1: the character U+FEFF"],
    ["\u043epen_mode: False", "master:1:1: the name <U+043E>pen_mode holds the look-alike character U+043E"],
    ["\ufeffuser: \u201csalt\u201d", "master:1:7: <U+201C>salt<U+201D> in user"],
    ["file_roots:\r\n  base:\r\n    - /a\r\n    - /srv/salt\u200b\r\n", "master:4:16: /srv/salt<U+200B> in file_roots"],
    ["pki_dir: /etc/salt\u00a0", "master:1:19: "],
    ["publisher_acl_blacklist:\n  users: [r\u043eot]", "master:2:12: r<U+043E>ot in publisher_acl_blacklist"],
    ["nodegroups:\n  web: L@web\u20601,web2", "master:2:13: L@web<U+2060>1,web2 in nodegroups"],
    ["brine.cluster.nats: nats://a:hunter2@b\u200b", /master:1:39: brine.cluster.nats holds the invisible/],
  ]) {
    t.throws(() => load(text), { message }, String(message));
  }
});

t.test("one that may be meant is kept, and a secret is never shown", async (t) => {
  mkdirSync(join(dir, "team\u2013a"));
  const config = load(`# a \u200b comment
key_pass: hunter\u20132
file_roots: {base: [DIR/team\u2013a, /srv/состояния, "/srv/\\u200b"]}
nodegroups:
  irish: >
    G@owner:O\u2019Brien
gitfs_remotes: [https://bot:hunter2@git\u200b/x]
motd: don\u2019t\u00a0panic
`);
  t.equal(config.salt.key_pass, "hunter\u20132");
  t.strictSame(toPlain(config.salt.file_roots).base.slice(1), ["/srv/состояния", "/srv/\u200b"]);
  t.equal(config.warnings.length, 4);
  t.match(config.warnings, [
    /master:2: a secret in key_pass holds an invisible or look-alike character$/,
    /master:3:\d+: \S+team<U\+2013>a in file_roots/,
    /master:6:14: G@owner:O<U\+2019>Brien/,
    /master:7:40: gitfs_remotes holds the invisible character U\+200B$/,
  ]);
  t.notMatch(config.warnings.join(), "hunter");
});

t.test("a link into a mount that is gone is not an empty config", async (t) => {
  for (const name of ["master", "master.d", "extra"]) {
    const site = await createSite(t, { include: "extra/*.conf" });
    site.write("etc/master.d/a.conf", "");
    rmSync(site.path("etc", name), { recursive: true, force: true });
    symlinkSync(site.path("unmounted", name), site.path("etc", name));
    t.throws(() => loadConfig(site.configDir), { code: "CONFIG_UNREADABLE", message: site.path("etc", name) });
  }
});

t.test("nor is a file or folder that is denied", { skip: withoutOtherUser() }, async (t) => {
  const site = await createSite(t);
  site.write("etc/master.d/a.conf", "");
  for (const path of ["etc", "etc/master", "etc/master.d", "etc/master.d/a.conf"]) {
    chmodSync(site.path(path), 0o700);
    const checked = await site.run("brine-master", ["check"], { uid: NOBODY, gid: NOBODY });
    t.match(checked, { code: 1, stdout: /EACCES.*CONFIG_UNREADABLE/ }, path);
    chmodSync(site.path(path), 0o755);
  }
});

t.test("a master runs on loose values, and logs a pasted id so that it can be seen", async (t) => {
  const site = await createSite(t, { timeout: "10", log_level: null, log_level_logfile: "info", job_cache: 1 });
  const master = await site.startBrine();
  await site.startSimulated("web1");
  t.has(await site.run("brine", ["web1", "test.ping", "--out=json"]), { code: 0, json: { web1: true } });
  await site.clearRequest({ cmd: "publish", user: "r\u043eot\u200b", key: "wrong", fun: "test.ping", tgt: "*" });
  await master.waitForLog(({ user }) => user === "r\u043eot\u200b");
  t.match(master.output, String.raw`"user":"r\u043eot\u200b"`);
  t.notMatch(master.output, /is ready/, "the level is the default, warning");
});
