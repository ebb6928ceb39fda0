// A job that is allowed only for some minions must not reach others, whatever they make of its target.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { withoutNodegroups } from "../../dist/targeting/compound.js";
import { createSite, eventually, runPython, withoutSalt } from "../support/index.js";
import { joined, oneOf, sample } from "./cases.js";
import { createFleet, MINIONS, saltChecker } from "./fleet.js";

t.test("a user or a peer with a right to web1 reaches no other minion", async (t) => {
  const right = [{ "web1 or T@vm": ["test.*", "state.*"] }];
  const site = await createSite(t, {
    nodegroups: { ones: "L@web1,web2" },
    publisher_acl: { nobody: right },
    peer: { web2: right },
  });
  await site.startBrine();
  const web1 = await site.startSimulated("web1", { grains: { role: "web", site: { "a:b": "c" } } });
  const web2 = await site.startSimulated("web2", { grains: { saltversioninfo: [3008, 6] } });
  const db1 = await site.startSimulated("db1", { grains: { role: "db", saltversioninfo: [3008, 7] } });
  db1.grains.set("role", "web");
  const key = readFileSync(join(site.cacheDir, ".nobody_key"), "utf8");
  const asUser = (job) => site.publish({ key, user: "nobody", ...job });
  const asPeer = (job) => web2.ask({ cmd: "minion_pub", fun: "test.ping", arg: [], ret: "", ...job });
  const reached = async (published) => {
    const { jid } = await published;
    const last = await site.publish();
    await eventually(() => [web1, web2, db1].every(({ returned }) => returned.includes(last.jid)));
    return [web1, web2, db1].filter(({ jobs }) => jobs.some((job) => job.jid === jid)).map(({ id }) => id);
  };

  const byGrain = { tgt: "role:web", tgt_type: "grain" };
  t.strictSame(
    await reached(site.publish(byGrain)),
    ["web1", "db1"],
    "root's job finds the minion whose grains changed",
  );
  for (const job of [
    byGrain,
    { tgt: "web1 or G@role:w*", tgt_type: "compound" },
    { tgt: "N@ones not web2", tgt_type: "compound" },
  ]) {
    t.strictSame([await reached(asUser(job)), await reached(asPeer(job))], [["web1"], ["web1"]], job.tgt);
  }
  const delimited = { tgt: "site=>a:b=>c", tgt_type: "grain", kwargs: { delimiter: "=>" } };
  t.strictSame(await reached(asUser(delimited)), ["web1"]);
  web1.grains.set("role", "db");
  t.strictSame(await reached(asUser(byGrain)), [], "the minion still has the last word");

  const sentAs = async (job) => {
    const bus = await site.listen();
    const { tgt, tgt_type } = (await bus.waitFor(`salt/job/${(await asUser(job)).jid}/publish`)).data;
    return [tgt, tgt_type];
  };
  t.strictSame(await sentAs({ tgt: "w*1" }), ["w*1", "glob"], "a target that all read alike stays as it is");
  t.strictSame(await sentAs({ tgt: "web1 or DB1", tgt_type: "compound" }), [["web1"], "list"], "Windows ignores case");
  await db1.ask({ cmd: "_register_resources", resources: { vm: ["new1"] } });
  t.strictSame(
    await sentAs({ tgt: "vm", tgt_type: "resource" }),
    [["new1"], "list"],
    "to a minion this means the manager",
  );
  t.strictSame(await sentAs({ tgt: "new*", fun: "state.apply" }), ["new*", "glob"]);

  await web2.ask({ cmd: "_register_resources", resources: { vm: ["old1"] } });
  t.strictSame(await sentAs({ tgt: "w*1" }), [["web1"], "list"], "3008.6 would run it on all its resources");
  t.strictSame(await sentAs({ tgt: "old1", fun: "state.apply" }), ["old1", "glob"]);
  await t.rejects(asUser({ tgt: "old*", fun: "state.apply" }), /AuthorizationError/, "and a state on itself as well");
});

for (const [release, order_masters] of [
  ["3006", false],
  ["3008", true],
]) {
  const title = `to Salt ${release}'s matchers, a confined target means the checked minions only`;
  t.test(`${title}${order_masters ? ", and those below a syndic" : ""}`, { skip: withoutSalt }, async (t) => {
    const minions = { ...MINIONS, "db1,x": MINIONS.web2, "odd\nid": MINIONS.web2 };
    const fleet = createFleet(t, { minions, options: { order_masters } });
    const word = oneOf(
      "web*",
      "L@db1,below",
      "E@db|be",
      "G@os:Ubuntu",
      "P@os:deb",
      "I@env:prod",
      "S@10.0.0.0/24",
      "N@webs",
    );
    const term = fc.tuple(oneOf("", "not "), word).map((parts) => parts.join(""));
    const compound = fc.oneof(joined(term, 2, " or ", 1), joined(term, 2, " and ", 1));
    const targets = [
      ...[
        ["os:Ubuntu", "grain"],
        ["os:Debian", "grain"],
        ["os:ub|de", "grain_pcre"],
        ["env:pro*", "pillar"],
      ],
      ...[
        ["env:p", "pillar_pcre"],
        ["env:prod", "pillar_exact"],
        ["10.0.0.0/24", "ipcidr"],
        ["nested", "nodegroup"],
      ],
      ...sample(compound, 100).map((words) => [words, "compound"]),
    ];
    const cases = targets.map(([tgt, type]) => {
      const checked = fleet.targets.resolve(tgt, type).minions;
      const asked = withoutNodegroups(tgt, type, fleet.config.salt.nodegroups);
      return { checked, asked, sent: fleet.targets.confine(asked, "test.ping", checked) };
    });
    // Each minion has changed into web1 since it was cached.
    const source = `${saltChecker(fleet)}
import json, salt.loader
matchers = salt.loader.matchers(opts)
data = json.loads(${JSON.stringify(JSON.stringify(MINIONS.web1))})
fleet = {name: {**opts, **data, "id": name, "nodegroups": {}} for name in ${JSON.stringify([...fleet.accepted, "below"])}}
def reached(tgt, tgtType):
    return [name for name, its in fleet.items() if matchers[tgtType + "_match.match"](tgt, opts=its)]
def run(case): return [reached(**case["asked"]), reached(**case["sent"])]`;
    const theirs = await runPython(release, source, cases);
    const within = (ids, { checked }) => ids.filter((id) => checked.includes(id) || (order_masters && id === "below"));
    const wrong = cases.filter((each, index) => {
      const [asked, sent] = theirs[index];
      return sent.filter((id) => order_masters || id !== "below").join() !== within(asked, each).join();
    });
    t.strictSame(wrong.slice(0, 3), []);
    const wider = cases.filter(({ checked }, index) =>
      theirs[index][0].some((id) => id !== "below" && !checked.includes(id)),
    );
    t.ok(wider.length > 20, "many would have reached further");
  });
}
