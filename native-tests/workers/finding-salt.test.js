import { mkdirSync, symlinkSync } from "node:fs";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { saltDialect } from "../../dist/workers/dialect.js";
import { findSalt } from "../../dist/workers/find-salt.js";
import { requireSalt, saltNeeds } from "../../dist/workers/needs.js";
import { loadResolvedConfig } from "../../dist/workers/sdb.js";
import { createSite, saltProgram, withoutSalt } from "../support/index.js";

delete process.env.BRINE_SALT_PYTHON;

function setEnvironment(t, name, value) {
  const before = process.env[name];
  process.env[name] = value;
  t.teardown(() => (before === undefined ? delete process.env[name] : Object.assign(process.env, { [name]: before })));
}

const configWith = async (t, options) => loadConfig((await createSite(t, options)).configDir);

t.test("the defaults follow the installed release", { skip: withoutSalt }, async (t) => {
  const expected = {
    "3006.30": { minimumAuthVersion: 3, eventFraming: "length", cacheLayout: "per-minion" },
    3007.1: { minimumAuthVersion: 2, eventFraming: "bare", cacheLayout: "per-minion" },
    3007.17: { minimumAuthVersion: 3, eventFraming: "bare", cacheLayout: "per-minion" },
    3008.7: { minimumAuthVersion: 3, eventFraming: "bare", cacheLayout: "banks" },
  };
  for (const [release, dialect] of Object.entries(expected)) {
    const config = await configWith(t, { brine: { salt_python: saltProgram(release, "python") } });
    const salt = findSalt(config);
    t.equal(salt.version, release);
    t.strictSame(saltDialect(config, salt), { ...dialect, minionsChooseAlgorithms: release !== "3008.7" }, release);
  }
});

t.test("with no Salt the defaults are those of 3008, and each can be set by hand", async (t) => {
  const defaults = saltDialect(await configWith(t, {}), undefined);
  t.strictSame(defaults, {
    minionsChooseAlgorithms: false,
    minimumAuthVersion: 3,
    eventFraming: "bare",
    cacheLayout: "banks",
  });
  const brine = { event_framing: "length", cache_layout: "per-minion" };
  const byHand = saltDialect(await configWith(t, { minimum_auth_version: 2, brine }), undefined);
  t.strictSame(byHand, { ...defaults, minimumAuthVersion: 2, eventFraming: "length", cacheLayout: "per-minion" });
});

t.test("a onedir is found through its commands on PATH, without starting Python", async (t) => {
  const site = await createSite(t);
  site.write("onedir/salt-run", '#!/bin/sh\n"exec" "$(dirname "$(readlink -f "$0")")/bin/python3" "$0" "$@"\n');
  const python = site.write("onedir/bin/python3", "not a program");
  site.write("onedir/lib/python3.10/site-packages/salt/_version.txt", "3007.8\n");
  mkdirSync(site.path("bin"));
  symlinkSync(site.path("onedir/salt-run"), site.path("bin/salt-run"));
  setEnvironment(t, "PATH", site.path("bin"));
  t.has(findSalt(loadConfig(site.configDir)), { python, version: "3007.8", major: 3007, minor: 8 });
});

t.test("a Python whose files do not tell is asked", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  const python = site.write("wrapper", `#!/bin/sh\nexec ${saltProgram("3006", "python")} "$@"\n`, { mode: 0o755 });
  t.has(findSalt({ brine: { salt_python: python } }), { python, major: 3006 });
});

t.test("a named Python without Salt is an error, and the environment beats the config", async (t) => {
  const config = await configWith(t, { brine: { salt_python: "/nowhere/python3" } });
  t.throws(() => findSalt(config), { code: "SALT_PYTHON_UNUSABLE", message: /brine.salt_python is \/nowhere/ });
  setEnvironment(t, "BRINE_SALT_PYTHON", "none");
  t.equal(findSalt(config), undefined);
});

t.test("options that are empty or at their defaults need no Salt", async (t) => {
  const idle = { ext_pillar: [], reactor: [], fileserver_backend: ["roots"], master_job_cache: "local_cache" };
  t.strictSame(saltNeeds(await configWith(t, idle)), []);
});

t.test("a Salt older than 3006 does not count", async (t) => {
  const config = await configWith(t, { ext_pillar: [{ cmd_json: "true" }] });
  const old = { python: "/usr/bin/python3", version: "3004.1", major: 3004, minor: 1 };
  t.throws(() => requireSalt(config, old), { code: "SALT_NEEDED", message: /3004.1, older than 3006/ });
});

t.test("with no Salt, a config that needs it is refused at start by name", async (t) => {
  const site = await createSite(t, { ext_pillar: [{ cmd_json: "true" }], fileserver_backend: ["roots", "gitfs"] });
  const { code, stdout, stderr } = await site.run("brine-master");
  t.not(code, 0);
  t.match(stdout + stderr, /ext_pillar \(\S+master:\d+\), fileserver_backend .* no Salt was found/);
  t.match(stdout + stderr, /Install Salt 3006 or later/);
});

t.test("pki log-ins are refused at start, since a certificate alone proves nothing", async (t) => {
  const config = await configWith(t, { external_auth: { pki: { alice: [".*"] } } });
  t.throws(() => requireSalt(config, { version: "3008.7", major: 3008, minor: 7 }), { code: "EAUTH_PKI" });
});

t.test("sdb values are looked up before options are checked", { skip: withoutSalt }, async (t) => {
  for (const release of ["3006", "3008"]) {
    const site = await createSite(t, { brine: { salt_python: saltProgram(release, "python") } });
    const files = [site.write("secrets.yaml", "seconds: 17\nword: swordfish\n")];
    site.configure({ store: { driver: "yaml", files }, timeout: "sdb://store/seconds", key_pass: "sdb://store/word" });
    t.has(loadResolvedConfig(site.configDir).salt, { timeout: 17, key_pass: "swordfish" }, release);
  }
});

t.test("an sdb address that leads nowhere is never used as the value", { skip: withoutSalt }, async (t) => {
  const brine = { salt_python: saltProgram("3008", "python") };
  const site = await createSite(t, { sharedsecret: "sdb://typo/word", brine });
  t.throws(() => loadResolvedConfig(site.configDir), { code: "SDB_FAILED", message: /sdb:\/\/typo\/word/ });
  setEnvironment(t, "BRINE_SALT_PYTHON", "none");
  t.throws(() => loadResolvedConfig(site.configDir), { code: "SALT_NEEDED", message: /sdb:\/\/typo\/word/ });
});
