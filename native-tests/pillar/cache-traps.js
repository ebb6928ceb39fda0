// The ways in which a cache in the worker could give one minion another's data, or hide a change.
import { chmodSync, mkdirSync, readdirSync, readFileSync, renameSync, statSync, utimesSync } from "node:fs";
import { createSite, eventually, run, runOrThrow } from "../support/index.js";
import { pillarOf } from "../workers/helpers.js";

const MODULES = {
  "modules/modules/memory.py": `
SEEN = []
def remember(secret):
    SEEN.append(secret)
    return {"global": SEEN[0], "context": __context__.setdefault("secret", secret)}
`,
  "modules/modules/only_web.py": `
def __virtual__():
    return __grains__["id"] == "web1"
def name():
    return "web"
`,
  "modules/modules/extra.py": `
import itertools, re, salt.utils.yamlloader
from salt.utils.decorators.jinja import jinja_filter
def install():
    counter = itertools.count()
    jinja_filter("title")(lambda text: next(counter))
    salt.utils.yamlloader.SaltYamlSafeLoader.add_constructor("!next", lambda loader, node: next(counter))
def imply():
    salt.utils.yamlloader.SaltYamlSafeLoader.add_implicit_resolver("!next", re.compile("[$]next"), ["$"])
`,
};

async function createKey(site) {
  const home = ["--homedir", site.path("gpg")];
  mkdirSync(site.path("gpg"), { mode: 0o700 });
  site.onClose(() => run("gpgconf", [...home, "--kill", "all"]));
  const gpg = (args, input) => runOrThrow("gpg", [...home, "--batch", ...args], { input });
  await gpg(["--passphrase", "", "--quick-generate-key", "brine-test", "future-default", "default"]);
  return async (text) => (await gpg(["--armor", "--encrypt", "--recipient", "brine-test"], text)).stdout;
}

export async function checkPillarCaches(t, release) {
  const site = await createSite(t, { worker_threads: 1 });
  site.configure({ module_dirs: [site.path("modules")], gpg_keydir: site.path("gpg") });
  for (const [path, source] of Object.entries(MODULES)) site.write(path, source);
  site.write("pillar/top.sls", "{# For Salt #}base: {'*': [main, more.*, ignore_missing: true]}");
  const gpg = (await runOrThrow("sh", ["-c", "command -v gpg"])).stdout.trim();
  const gpgRuns = site.write("gpg-runs", "");
  chmodSync(site.write("bin/gpg", `#!/bin/sh\nprintf x >> ${gpgRuns}\nexec ${gpg} "$@"\n`), 0o755);
  const encrypt = await createKey(site);
  await site.startBrine({ salt: release, env: { PATH: `${site.path("bin")}:${process.env.PATH}` } });
  const minions = await site.startCrowd(2, (number) => ({ id: ["web1", "db1"][number - 1], subscribe: false }));
  const [web1] = minions;
  /** The pillars of web1, db1 and web1 again. */
  const pillarsFrom = async (main) => {
    site.write("pillar/main.sls", main);
    const pillars = [];
    for (const minion of [...minions, web1]) pillars.push(await pillarOf(minion));
    return pillars;
  };
  const differ = (t, values, what) => t.equal(new Set(values).size, values.length, what, { values });

  await t.test("a password that Jinja makes while it compiles is new for each pillar", async (t) => {
    site.write("pillar/macros.jinja", "{% macro password() %}{{ 32 | random_str | md5 }}{% endmacro %}");
    for (const main of [
      "value: '{{ 32 | random_str | md5 }}'",
      "{% set made = (32 or grains.id) | random_str %}value: '{{ made | md5 }}'",
      "{% from 'macros.jinja' import password %}value: '{{ password() }}'",
      "value: '{{ 9999999999 | random_hash }}'",
    ]) {
      differ(
        t,
        (await pillarsFrom(main)).map(({ value }) => value),
        main,
      );
    }
  });

  await t.test("__context__, a module's globals and its __virtual__ are each minion's own", async (t) => {
    const main = "seen: {{ salt['memory.remember'](grains.id) | json }}\nweb: {{ salt['only_web.name'] is defined }}";
    const own = (id) => ({ seen: { context: id, global: id }, web: id === "web1" });
    t.strictSame(await pillarsFrom(main), ["web1", "db1", "web1"].map(own));
  });

  await t.test("imported data that a template changes is a copy", async (t) => {
    site.write("pillar/users.yaml", "admins: [root]");
    const main = "{% import_yaml 'users.yaml' as d %}{% do d.admins.append(grains.id) %}admins: {{ d.admins | json }}";
    const own = (id) => ({ admins: ["root", id] });
    t.strictSame(await pillarsFrom(main), ["web1", "db1", "web1"].map(own));
  });

  await t.test("a parsed file keeps its aliases, and nothing that was merged into it", async (t) => {
    site.write("pillar/more/own.sls", "a: { {{ grains.id }}: 1 }");
    const own = (id) => ({ a: { k: 0, [id]: 1 }, b: { k: 0, [id]: 1 } });
    t.strictSame(await pillarsFrom("a: &x {k: 0}\nb: *x"), ["web1", "db1", "web1"].map(own));
    site.write("pillar/more/own.sls", "{}");
  });

  await t.test("an edit shows in the next pillar", async (t) => {
    const sameTime = (path, text) => {
      const { atime, mtime } = statSync(site.path(path));
      utimesSync(site.write(path, text), atime, mtime);
    };
    site.write("pillar/value.yaml", "1");
    site.write("modules/modules/edited.py", "def value(): return 1");
    site.write("modules/modules/package/helper.py", "");
    const main = "{% import_yaml 'value.yaml' as value %}v: [1, {{ value }}, {{ salt['edited.value']() }}]";
    t.strictSame((await pillarsFrom(main)).at(-1), { v: [1, 1, 1] });
    sameTime("pillar/main.sls", main.replace("[1", "[2"));
    sameTime("pillar/value.yaml", "2");
    site.write("modules/modules/edited.py", "def value(): return 22");
    t.strictSame(await pillarOf(web1), { v: [2, 2, 22] }, "a template, imported data and a module");
    site.write("pillar/more/deep/er.sls", "new: 1");
    t.has(await pillarOf(web1), { new: 1 }, "a new file under a glob");
    site.write("modules/modules/package/__init__.py", "def value(): return 3");
    site.write("pillar/more/deep/er.sls", "new: {{ salt['package.value']() }}");
    t.has(await pillarOf(web1), { new: 3 }, "a folder that became a package");
    site.write("pillar/more/deep/er.sls", "{}");
  });

  await t.test("gpg runs once for a secret, and a removed key decrypts no more", async (t) => {
    site.write("pillar/main.sls", `#!yaml|gpg\nsecret: ${JSON.stringify(await encrypt("plain text"))}`);
    const runs = () => readFileSync(gpgRuns).length;
    const needsNoGpg = async () => {
      const before = runs();
      t.equal((await pillarOf(web1)).secret, "plain text");
      return runs() === before;
    };
    await eventually(needsNoGpg, { what: "the secret to be kept" });
    t.ok(runs() > 0);
    const keys = readdirSync(site.path("gpg/private-keys-v1.d"));
    const move = (from, to) => keys.forEach((key) => void renameSync(site.path(from, key), site.path(to, key)));
    move("gpg/private-keys-v1.d", "bin");
    t.notMatch(JSON.stringify(await pillarOf(web1)), "plain text");
    move("bin", "gpg/private-keys-v1.d");
    t.equal((await pillarOf(web1)).secret, "plain text", "the failure was not kept");

    site.write("gpg/private-keys-v1.d/card.key", "Key: (shadowed-private-key (ecc))");
    for (const _round of [1, 2, 3]) t.notOk(await needsNoGpg(), "a key on a card can go with no sign on disk");
  });

  await t.test("a site's own filter or YAML tag runs for each pillar", async (t) => {
    const main = "value: {{ 'text' | title }}";
    await pillarsFrom(main);
    site.write("pillar/main.sls", "{% do salt['extra.install']() %}{}");
    await pillarOf(web1);
    for (const text of [main, "value: !next x"]) {
      differ(
        t,
        (await pillarsFrom(text)).map(({ value }) => value),
        text,
      );
    }
    await pillarsFrom("value: $next");
    await pillarsFrom("{% do salt['extra.imply']() %}{}");
    differ(
      t,
      (await pillarsFrom("value: $next")).map(({ value }) => value),
      "a tag that the site's resolver implies",
    );
  });
}
