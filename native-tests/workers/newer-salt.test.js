// A Salt that came out after Brine: the newest real one, with its number, options and defaults changed.
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { findSalt } from "../../dist/workers/find-salt.js";
import { NEWEST_TESTED, untestedRelease } from "../../dist/workers/installed-salt.js";
import { failedStart } from "../health/helpers.js";
import { createSite, NEWEST, RELEASES, saltProgram, withoutSalt } from "../support/index.js";

delete process.env.BRINE_SALT_PYTHON;

const NEXT = NEWEST.replace(/\d+$/, (minor) => Number(minor) + 1);

/** Links all of the real package but the files that change. `asked()` counts the times that it listed its options. */
function installNext(site) {
  const { python, library } = findSalt({ brine: { salt_python: saltProgram(NEWEST, "python") } });
  const packages = "next/lib/python3.11/site-packages";
  for (const folder of ["", "config"]) {
    mkdirSync(site.path(packages, "salt", folder), { recursive: true });
    for (const name of readdirSync(join(library, folder))) {
      if (["config", "__pycache__", "_version.txt", "__init__.py"].includes(name)) continue;
      symlinkSync(join(library, folder, name), site.path(packages, "salt", folder, name));
    }
    site.write(join(packages, "salt", folder, "__init__.py"), readFileSync(join(library, folder, "__init__.py")));
  }
  site.write(`${packages}/salt/_version.txt`, NEXT);
  const calls = site.write("calls", "");
  const script = `#!/bin/sh\necho "$1" >> ${calls}\nPYTHONPATH=${site.path(packages)} exec ${python} "$@"\n`;
  const extend = (code) => appendFileSync(site.path(packages, "salt/config/__init__.py"), `\n${code}\n`);
  return {
    env: { BRINE_SALT_PYTHON: site.write("next/bin/python3", script, { mode: 0o755 }) },
    extend,
    setDefaults: (entries) => extend(`DEFAULT_MASTER_OPTS = {**DEFAULT_MASTER_OPTS, ${entries}}`),
    asked: () => readFileSync(calls, "utf8").split("salt_options.py").length - 1,
  };
}

t.test("a release is untested if it is past the tested one of its series, or of a later series", async (t) => {
  const newest = RELEASES.filter((release, index) => RELEASES[index + 1]?.slice(0, 4) !== release.slice(0, 4));
  t.strictSame(NEWEST_TESTED, newest);
  const untested = (version) => {
    const [major, minor] = version.split(".").map(Number);
    return untestedRelease({ version, major, minor }) !== undefined;
  };
  t.strictSame([...RELEASES, "3006.9", "3005.99"].filter(untested), []);
  t.ok([NEXT, "3006.999", "4000.0"].every(untested));
});

t.test("a newer Salt", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { our_own_name: 1, gitfs_base: "main", mine_interval: 5, failhard: false });
  const { env, extend, setDefaults, asked } = installNext(site);
  setDefaults('"require_attestation": False, "ssh_gate_minions": False');
  extend('VALID_OPTS = {**VALID_OPTS, "quarantine": list}');
  const check = () => site.run("brine-master", ["check"], { env });

  await t.test("has its new options refused by name, also under a prefix that Brine knows", async (t) => {
    site.write("etc/master.d/new.conf", "require_attestation: True\nssh_gate_minions: True\nquarantine: [a]\n");
    const named = /new\.conf:1: require_attestation is not .*:2: ssh_gate_minions is not .*:3: quarantine is not/;
    t.match(await check(), { code: 1, stdout: named });
    t.notOk(existsSync(site.cacheDir), "check writes nothing");
    t.match(await failedStart(site, { env }), { code: "OPTION_REFUSED", msg: named });
    t.notOk(existsSync(join(site.pkiDir, "master.pem")));
    site.write("etc/master.d/new.conf", "");
  });

  await t.test("gives the defaults, is called newer, and is asked again only when it changes", async (t) => {
    setDefaults('"auto_accept": True, "state_events": True, "failhard": True');
    const newer = `Salt ${NEXT} is newer than ${NEWEST}`;
    t.match(await check(), { code: 0, stdout: new RegExp(`^warn +salt +${newer}`, "m") });
    await site.startBrine({ env });
    t.match((await site.run("brine-master", ["status"], { env })).stdout, newer);
    const minion = await site.startSimulated("web1", { accept: false, subscribe: false });
    t.has(await minion.ask({ cmd: "_master_opts" }), { state_events: true, failhard: false });
    const before = asked();
    await site.restartBrine();
    t.equal(asked(), before);
    await site.master.stop();
  });

  await t.test("stops the start with a default that Brine cannot honour, or with no answer", async (t) => {
    setDefaults('"transport": "tcp"');
    t.match(await check(), { code: 1, stdout: `the default of Salt ${NEXT}: transport: 'tcp' is not supported` });
    extend('raise ImportError("no module named tornado")');
    t.match(await failedStart(site, { env }), { code: "SALT_PYTHON_UNUSABLE", msg: /no module named tornado/ });
  });
});

t.test("the signature of the master's key is found under 3008's name for it", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { id: "boss", master_sign_pubkey: true });
  await (await site.startBrine()).stop();
  t.equal((await site.run("brine-key", ["--gen-signature"])).code, 0);
  renameSync(join(site.pkiDir, "master_pubkey_signature"), join(site.pkiDir, "boss_pubkey_signature"));
  site.configure({ master_use_pubkey_signature: true });
  t.equal((await site.run("brine-master", ["check"], { salt: "3007" })).code, 1);
  await site.startBrine({ salt: "3008" });
  t.equal((await site.health("/readyz")).status, 200);
});
