import t from "tap";
import { pack } from "../../dist/wire/codec.js";
import { createSite, withoutSalt } from "../support/index.js";
import { logins, PASSWORD, pillarOf, publish, rootKey, runOn } from "./helpers.js";

const FILES = {
  "pillar/top.sls": "base:\n  '*': [users, python]\n  'G@role:{{ grains.role }}': [facts]\n",
  "pillar/defaults.yaml": "shell: /bin/sh\nmode: 0644\n",
  "pillar/macros.jinja": "{% macro user(name, uid) %}{{ name }}: {uid: {{ uid }}, half: {{ uid / 2 }}}{% endmacro %}",
  "pillar/users.sls": `
{% import_yaml "defaults.yaml" as defaults %}
{% from "macros.jinja" import user %}
defaults: {{ defaults }}
users:
{% for name in ["zoe", "adam"] %}
  {{ user(name, 999 + loop.index) }}
{% endfor %}
10: 9007199254740993
`,
  "pillar/facts.sls": `
role: {{ salt["grains.get"]("role") }}
id: {{ salt.config.get("id") }}
digest: {{ salt["hashutil.sha256_digest"](grains.id) }}
echo: {{ salt["cmd.run"]("echo from the master") }}
`,
  "pillar/python.sls": "#!py\ndef run():\n    return {'squares': [n * n for n in range(3)]}\n",
  "modules/pillar/inventory.py": `
def ext_pillar(minion_id, pillar, rack):
    return {"inventory": {"id": minion_id, "rack": rack, "users": list(pillar["users"]), "role": __grains__["role"]}}
`,
  "reactor/deploy.sls":
    "deploy: {local.test.echo: [{tgt: {{ data.id }} }, {args: [{text: {{ data.data.version }} }]}]}",
};

for (const release of ["3006", "3007", "3008"]) {
  t.test(`with Salt ${release} installed`, { skip: withoutSalt }, async (t) => {
    const site = await createSite(t, { worker_threads: 1 });
    for (const [path, content] of Object.entries(FILES)) site.write(path, content);
    site.configure({ module_dirs: [site.path("modules")], ext_pillar: [{ inventory: { rack: 7 } }] });

    const roles = { web1: "web", db1: "db" };
    const pillarsNow = async () => {
      const pillars = [];
      for (const [id, role] of Object.entries(roles)) {
        const minion = await site.startSimulated(id, { grains: { role }, subscribe: false });
        pillars.push(await minion.pillar());
        minion.stop();
      }
      return pillars;
    };
    const stock = await site.startStock(release);
    const expected = await pillarsNow();
    await stock.kill();

    site.configure({
      reactor: [{ "deploy/*": [site.path("reactor/deploy.sls")] }],
      peer_run: { web1: ["test.arg"] },
      ...logins({ alice: ["test.*", "@runner", "@wheel"] }),
    });
    await site.startBrine({ salt: release });
    const bus = await site.listen();

    await t.test("Jinja, salt[...] calls and a custom ext_pillar give the stock master's bytes", async (t) => {
      t.notOk(expected[0].has("_errors"));
      t.equal(expected[1].get("inventory").get("role"), "db");
      t.equal(pack(await pillarsNow()).toString("latin1"), pack(expected).toString("latin1"));
    });

    await site.startMinion("web1", { release, grains: { role: "web" } });

    await t.test("a real minion gets that pillar", async (t) => {
      const unmasked = release === "3008" ? [{ __kwarg__: true, unmask: true }] : [];
      const inventory = await runOn(site, bus, "web1", "pillar.get", "inventory", ...unmasked);
      t.strictSame(inventory, { id: "web1", rack: 7, users: ["zoe", "adam"], role: "web" });
    });

    await t.test("a reactor turns event.send into exactly one job", async (t) => {
      for (const version of ["first", "second"]) {
        await runOn(site, bus, "web1", "event.send", "deploy/web", { version });
        await bus.waitFor(({ tag, data }) => tag.endsWith("/ret/web1") && data.return === version);
      }
      const jobs = bus.matching(({ tag, data }) => /^salt\/job\/\d+\/new$/.test(tag) && data.fun === "test.echo");
      t.match(jobs.map(({ data }) => data.arg[0].text).join(), /^first,second$/);
    });

    await t.test("a minion runs the runners that peer_run allows, and no others", async (t) => {
      t.has(await runOn(site, bus, "web1", "publish.runner", "test.arg", "hello"), { args: ["hello"] });
      t.strictSame(await runOn(site, bus, "web1", "publish.runner", "jobs.active"), {});
    });

    await t.test("a token publishes, and runs runner and wheel functions", async (t) => {
      const credentials = { eauth: "sharedsecret", username: "alice", password: PASSWORD };
      const { token } = await site.clearRequest({ cmd: "mk_token", ...credentials });
      t.has(await site.clearRequest({ cmd: "get_token", token }), { name: "alice" });

      const { load } = await publish(site, "web1", "test.ping", [], { kwargs: { token } });
      t.has((await bus.waitFor(`salt/job/${load.jid}/new`)).data, { user: "alice" });

      const { tag } = await site.clearRequest({ cmd: "runner", token, fun: "test.arg", kwarg: { colour: "red" } });
      t.has((await bus.waitFor(`${tag}/ret`)).data, { user: "alice", return: { kwargs: { colour: "red" } } });

      for (const proof of [{ token }, { key: rootKey(site) }]) {
        const { data } = await site.clearRequest({ cmd: "wheel", fun: "key.list_all", ...proof });
        t.strictSame(data.return.minions, ["db1", "web1"]);
      }
    });

    await t.test("a module that is added to the master is used by the next pillar", async (t) => {
      site.write("modules/modules/late.py", "def word():\n    return 'loaded'\n");
      site.write("pillar/facts.sls", 'word: {{ salt["late.word"]() }}');
      const minion = await site.startSimulated("db1", { grains: { role: "db" }, subscribe: false });
      t.has(await pillarOf(minion), { word: "loaded" });
    });

    await t.test("nothing went wrong on the way", async (t) => {
      // The reactor's threads now and then trip over each other in Salt's own loader.
      const isSaltsRace = ({ msg }) => /^Failed to import grains[\s\S]*KeyError: 'salt\.loaded/.test(msg);
      t.strictSame(
        site.master.log.filter((record) => record.level === "error" && !isSaltsRace(record)),
        [],
      );
    });
  });
}
