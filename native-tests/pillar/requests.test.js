import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { dict, toPlain } from "../../dist/python-compat/value.js";
import { unpack } from "../../dist/wire/codec.js";
import { aliasBomb } from "../config/yaml-samples.js";
import { createSite, NEWEST, withoutSalt } from "../support/index.js";

const TOP = `base:
  '*': [common]
  'G@id:db1': [db]
  jinja: [templated]
  twice: [twice]
  bomb: [bomb]
  large: [large]
`;
const LARGE_USERS = 20_000;

t.test("a master without Salt", async (t) => {
  const site = await createSite(t);
  site.configure({ pillar_roots: { base: [site.path("pillar")], __env__: [site.path("envs/__env__")] } });
  for (const [path, text] of Object.entries({
    "pillar/top.sls": TOP,
    "pillar/common.sls": "site: north\nmode: 0644\nratio: 1.0\n10: ten\n2: two\n",
    "pillar/db.sls": "password: hunter2\n",
    "pillar/templated.sls": "password: hunter2\nhost: {{ grains.id }}\n",
    "pillar/twice.sls": "password: hunter2\npassword: hunter2\n",
    "pillar/bomb.sls": aliasBomb(30),
    "pillar/large.sls": Array.from({ length: LARGE_USERS }, (_, n) => `user${n}: {uid: ${n}}\n`).join(""),
    "envs/dev/top.sls": "dev: {'*': [branch]}\n",
    "envs/dev/branch.sls": "branch: dev\n",
    "outside/top.sls": "../outside: {'*': [top]}\n",
  })) {
    site.write(path, text);
  }
  const master = await site.startBrine();
  const minion = (id) => site.startSimulated(id, { subscribe: false });
  const pillarOf = async (of, fields) => toPlain(await of.pillar(fields));
  const cached = (bank, id) => toPlain(unpack(readFileSync(join(site.cacheDir, bank, `${id}.p`))));
  const common = { site: "north", mode: 644, ratio: 1, 10: "ten", 2: "two" };
  const web = await minion("web1");

  await t.test("a pillar is cached with the grains, and announced", async (t) => {
    const bus = await site.listen();
    t.strictSame(await pillarOf(web, { grains: dict({ os: "Debian" }) }), common);
    t.has((await bus.waitFor("minion/refresh/web1")).data, { "Minion data cache refresh": "web1" });
    t.strictSame(cached("grains", "web1"), { os: "Debian", id: "web1" });
    t.strictSame(cached("pillar", "web1"), common);
  });

  await t.test("a minion cannot get another's pillar by its id grain", async (t) => {
    t.equal((await pillarOf(await minion("db1"))).password, "hunter2");
    t.strictSame(await pillarOf(web, { grains: dict({ id: "db1" }) }), common);
  });

  await t.test("an override reaches the minion but not the cache that pillar targets read", async (t) => {
    t.equal((await pillarOf(web, { pillar_override: dict({ site: "south" }) })).site, "south");
    t.equal(cached("pillar", "web1").site, "north");
  });

  await t.test("nor does a pillar that the minion only looked at, or one with errors", async (t) => {
    t.strictSame(await pillarOf(web, { pillarenv: "dev", snapshot: false }), { branch: "dev" });
    t.match(await pillarOf(web, { ext: dict({ libvirt: "_" }) }), { _errors: [String] });
    t.strictSame(cached("pillar", "web1"), common);
    t.same((await site.publish({ tgt: "site:north", tgt_type: "pillar" })).minions.sort(), ["db1", "web1"]);
  });

  await t.test("an environment fills in __env__, but cannot leave it", async (t) => {
    t.strictSame(await pillarOf(web, { pillarenv: "dev" }), { branch: "dev" });
    t.strictSame(await pillarOf(web, { pillarenv: "../outside" }), {
      _errors: ["The master refused this pillar request: pillarenv is not the name of an environment"],
    });
  });

  await t.test("an ext outside on_demand_ext_pillar is left out", async (t) => {
    t.strictSame(await pillarOf(web, { ext: dict({ cmd_yaml: "echo 'ran: yes'" }) }), common);
    await master.waitForLog(/on_demand_ext_pillar/);
    t.match(await pillarOf(web, { ext: dict({ libvirt: "_" }) }), { _errors: [/needs Salt.*on-demand/] });
  });

  await t.test("a pillar that needs Salt is only _errors, naming the file and the reason", async (t) => {
    const pillar = await pillarOf(await minion("jinja"));
    t.same(Object.keys(pillar), ["_errors"]);
    t.match(pillar._errors, [/templated\.sls in environment 'base': line 2 uses Jinja/]);
    await master.waitForLog(/templated\.sls.*Install Salt/);
  });

  await t.test("a broken file gives Salt's error, and the log has the line but no value", async (t) => {
    t.strictSame(await pillarOf(await minion("twice")), {
      ...common,
      _errors: ["Rendering SLS 'twice' failed. Please see master log for details."],
    });
    await master.waitForLog(/twice\.sls .*line 2, column 1: the key 'password' is given twice/);
    t.notMatch(master.output, /hunter2/);
  });

  await t.test("aliases past the limit are refused by name, and counted", async (t) => {
    t.match(await pillarOf(await minion("bomb")), { _errors: [/bomb\.sls.*brine\.limits\.yaml_alias_nodes/] });
    t.equal(await site.metric("brine_limit_refusals_total", { limit: "yaml_alias_nodes" }), 1);
  });

  await t.test("other pillars are served while a large one is compiled", async (t) => {
    let large;
    const asked = (await minion("large")).pillar().then((pillar) => {
      large = pillar;
    });
    let served = 0;
    for (; !large && served < 5; served++) await web.pillar();
    await asked;
    t.equal(served, 5);
    t.equal(large.size, LARGE_USERS + 5);
  });

  await t.test("Salt's cache runner sees the pillar that a real minion holds", { skip: withoutSalt }, async (t) => {
    const items = ["pillar.items", "pillarenv=base", "--out=json"];
    t.match((await site.saltCall("real-dev", items, { config: { pillarenv: "dev" } })).json.local, { mode: 644 });
    const { json } = await site.runStock(NEWEST, "salt-run", ["cache.pillar", "real-dev", "--out=json"]);
    t.strictSame(json, { "real-dev": { branch: "dev" } });
  });

  await t.test("a real minion gets Python's types and the order written", { skip: withoutSalt }, async (t) => {
    const { stdout } = await site.saltCall("real", ["pillar.items", "--out=raw"], { release: "3006" });
    t.match(stdout, "{'site': 'north', 'mode': 644, 'ratio': 1.0, 10: 'ten', 2: 'two'}");
  });
});
