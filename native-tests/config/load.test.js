import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { expandGlob } from "../../dist/config/path-glob.js";
import { saltOptions } from "../../dist/config/salt-options.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { createSite, NEWEST, runPython, tempDir, withoutSalt } from "../support/index.js";
import { aliasBomb } from "./yaml-samples.js";

/** DIR in a text stands for the folder. */
function configDir(t, files) {
  const dir = tempDir(t);
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), typeof content === "string" ? content.replaceAll("DIR", dir) : content);
  }
  return dir;
}

const MERGED = {
  master: "id: 7\ntimeout: 1\nfile_roots: {base: [/main], old: [/old]}\ninclude: [extra/*.yml, nowhere]\nmine: kept\n",
  "master.d/1.conf": "file_roots: {base: [/one]}\ntimeout: 2\ngather_job_timeout: 2\n",
  "master.d/2.conf": "file_roots: {base: [/two, /one], dev: [/dev]}\ninclude: ../nested\nkeysize: 3072\n",
  "master.d/3.yml": "timeout: 90\n",
  "master.d/2.conf~": "timeout: 91\n",
  "master.d/.#2.conf": "not: [yaml\n",
  "master.d/empty.conf": "",
  "master.d/comments.conf": "# external_auth:\n#   pam:\n",
  "extra/a.yml": "\n\ngather_job_timeout: 3\n",
  nested: "keysize: 4096\n",
};
const REWRITTEN = {
  master: `id: m
root_dir: DIR
pki_dir: /keys
cachedir: DIR/cache
autosign_file: relative/autosign
log_dir: /logs
hash_type: SHA512
environment: prod
fileserver_backend: [roots, git]
file_ignore_glob: '*.pyc'
nodegroups: [{web: 'web*'}, {db: [db1, db2]}]
pillar_roots: {base: [DIR/formulas/*/pillar, /srv/pillar], empty: }
`,
  ...Object.fromEntries(["b", "a", "c", ".git"].map((name) => [`formulas/${name}/pillar/top.sls`, ""])),
};
const LONG_SOCKETS = { master: "id: m\ncachedir: /c\nsock_dir: /run/salt/master\nlog_file: udp://loghost:10514\n" };

t.test("files merge by Salt's rules", async (t) => {
  const dir = configDir(t, MERGED);
  const config = loadConfig(dir);
  t.strictSame(toPlain(config.salt.file_roots), { base: ["/one", "/two"], dev: ["/dev"] });
  t.has(config.salt, { timeout: 2, gather_job_timeout: 3, keysize: 4096 });
  t.equal(config.raw.get("mine"), "kept", "an unknown option stays for the site's own modules");
  t.equal(config.origin("gather_job_timeout"), `${dir}/extra/a.yml:3`);
  t.equal(config.origin("interface"), undefined);
  t.same(config.warnings, ["the include 'nowhere' matches no file"]);
});

t.test("every option that Brine reads has the value that Salt's loader gives it", { skip: withoutSalt }, async (t) => {
  const dirs = [{ master: "id: m" }, MERGED, REWRITTEN, LONG_SOCKETS].map((files) => configDir(t, files));
  // These are empty in Brine until they are set, since their defaults depend on the installed Salt or the process.
  const deferred = ["user", "minimum_auth_version", "master_pubkey_signature"];
  const source = `
import json, salt.config
def run(folder):
    opts = salt.config.master_config(folder + "/master")
    return json.loads(json.dumps(dict(opts), default=repr))`;
  for (const [index, theirs] of (await runPython(NEWEST, source, dirs)).entries()) {
    const ours = loadConfig(dirs[index]).salt;
    // Brine expands the globs among the roots later, where a mount that hangs does no harm.
    const expand = (root) => (root.includes("*") ? expandGlob(root) : root);
    for (const [env, roots] of ours.pillar_roots) ours.pillar_roots.set(env, roots.flatMap(expand));
    const names = Object.keys(saltOptions).filter((name) => name in theirs && !deferred.includes(name));
    const pick = (read) => Object.fromEntries(names.map((name) => [name, read(name)]));
    t.ok(names.length > 80);
    t.strictSame(
      pick((name) => toPlain(ours[name])),
      pick((name) => theirs[name]),
    );
  }
});

t.test("Brine's own settings add up across files, nested or dotted", async (t) => {
  const dir = configDir(t, {
    master: "brine:\n  health:\n    port: 9000\n",
    "master.d/a.conf": "brine:\n  health: {interface: '::1'}\n  pillar:\nbrine.keys.rotation_gap_seconds: 1.5\n",
  });
  const config = loadConfig(dir);
  t.has(config.brine, { health: { port: 9000, interface: "::1" }, keys: { rotation_gap_seconds: 1.5 } });
  t.equal(config.origin("brine.health.port"), `${dir}/master:3`);
});

t.test("a file gives the same options however it was saved", async (t) => {
  const clean = "# Über uns\nret_port: 4600\nnodegroups:\n  büro: 'G@ort:Köln'\npeer:\n#  '.*': [test.ping]\n";
  const saved = [
    `\ufeff${clean}`,
    clean.replaceAll("\n", "\r\n"),
    clean.trimEnd(),
    clean.replace(" 4600", '\t"4600" '),
  ];
  for (const master of [clean, ...saved]) {
    const { salt } = loadConfig(configDir(t, { master }));
    t.strictSame([salt.ret_port, toPlain(salt.nodegroups), salt.peer.size], [4600, { büro: "G@ort:Köln" }, 0]);
  }
});

t.test("an error names the file, line, column and option", async (t) => {
  for (const [content, message, remedy = /./] of [
    ["\nret_port: 70000", /a\.conf:2:1: ret_port must be a port number .*, not 70000/],
    ['auto_accept: "True"', /a\.conf:1:1: auto_accept must be True or False/, /Salt takes that value for off/],
    ["file_roots:\n  base: /srv/salt", /a\.conf:1:1: file_roots must be .* list of folders/],
    ["key_pass: 123456", /a\.conf:1:1: key_pass must be text$/],
    ["brine:\n  health:\n    prot: 1", /a\.conf:3:5: brine\.health\.prot is not a setting/, /brine\.health\.port\?/],
    ["brine.helth.port: 1", /a\.conf:1:1: brine\.helth is not a setting/, /brine\.health\?/],
    ["brine:\n  constructor: 1", /a\.conf:2:3: brine\.constructor is not a setting/, /there are: .*health/],
    ["brine:\n  health: 4507", /a\.conf:2:3: brine\.health must be a mapping/],
    ["brine: on", /a\.conf:1:1: brine must be a mapping/],
    ["timeout: 1\ntimeout: 2", /a\.conf:2:1: the key 'timeout' is given twice/],
    ["peer:\n\t'.*': [x]", /a\.conf:2:1: a tab is used for indentation/],
    ["user: 'salt'\n#external_auth:\n  pam:\n    fred: []", /a\.conf:3:3: /],
    ["user: salt\n  pam:\n", /a\.conf:2:3: a key is indented under a finished setting/],
    ["# copied\nuser:\u00a0salt\ntimeout: 1", /a\.conf:2:6: this is a no-break space/],
    ["peer:\u00a0\n  web1: [x]", /a\.conf:1:6: this is a no-break space/],
    ["brine:\n\u00a0\u00a0health: {port: 1}", /a\.conf:2:1: this is a no-break space/],
    ["- timeout", /a\.conf:1:1: the file must hold 'option: value' lines/],
    ["include: '*.conf'", /a\.conf:1:1: include leads back to .*a\.conf/],
    [Buffer.from("\n# caf\xe9", "latin1"), /a\.conf:2:6: this is not UTF-8/],
    [Buffer.from("\ufefftimeout: 1", "utf16le"), /a\.conf:1:1: this is not UTF-8/],
    [aliasBomb(30), /a\.conf:7:\d+: aliases expand to more than 1000000 values/],
  ]) {
    t.throws(() => loadConfig(configDir(t, { "master.d/a.conf": content })), { message, remedy }, String(message));
  }
});

t.test("a mistyped config directory is not taken for an empty config", async (t) => {
  const dir = configDir(t, { "salt/master": "" });
  t.throws(() => loadConfig(join(dir, "slat")), { code: "CONFIG_MISSING" });
  t.throws(() => loadConfig(dir), { code: "CONFIG_MISSING" });
  process.env.SALT_CONFIG_DIR = join(dir, "salt");
  t.teardown(() => delete process.env.SALT_CONFIG_DIR);
  t.equal(loadConfig().file, join(dir, "salt/master"));
});

t.test("sdb:// values are looked up together, before they are checked", async (t) => {
  const dir = configDir(t, {
    master: "ret_port: sdb://env/PORT\nsite: {list: [a, sdb://env/B]}\nbrine: {salt_python: /py}",
  });
  const calls = [];
  const config = loadConfig(dir, (uris, at) => calls.push({ uris, at }) && [4600, "b"]);
  t.same(calls, [{ uris: ["sdb://env/PORT", "sdb://env/B"], at: { file: join(dir, "master"), saltPython: "/py" } }]);
  t.equal(config.salt.ret_port, 4600);
  t.same(toPlain(config.raw.get("site")), { list: ["a", "b"] });
});

t.test("a block left under a commented-out parent stops the start, before any key or port", async (t) => {
  const site = await createSite(t);
  site.write("etc/master.d/auth.conf", "timeout: 10\n#external_auth:\n  pam:\n    fred:\n      - test.*\n");
  const broken = await site.run("brine-master", []);
  t.not(broken.code, 0);
  t.match(broken.stderr, `${site.configDir}/master.d/auth.conf:3:3: `);
  t.notOk(existsSync(join(site.pkiDir, "master.pem")));

  site.write("etc/master.d/auth.conf", "# timeout: 10\n");
  site.write("etc/master.d/empty.conf", "");
  const master = await site.startBrine();
  t.equal((await site.health("/readyz")).status, 200);
  t.notMatch(master.output, /\.conf/);
});
