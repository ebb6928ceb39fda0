import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { PyFloat } from "../../dist/python-compat/value.js";
import { pack } from "../../dist/wire/codec.js";
import { createSite, eventually } from "../support/index.js";

const site = await createSite(t, {
  nodegroups: { webs: "web*", hunters: "J@password:^hu or I@password:x*" },
  mine_get: { "web.*|db1": ["ip", "name", "secret", "exact"], web: [".*"] },
  peer: { web1: ["test.ping", "publish.*", { "db*": ["test.arg", { "test.echo": { args: ["hello$"] } }] }] },
  publisher_acl: { nobody: ["test.ping", { "web*": ["test.echo", "test.true"] }] },
  publisher_acl_blacklist: { users: ["sudo_eve"], modules: ["test.true", "test.ping_all"] },
});
site.write("pillar/top.sls", "base:\n  db1: [db]\n");
site.write("pillar/db.sls", "password: hunter2\napp: {url: 'a?b=*', key: abc}\n");
await site.startBrine();
const web1 = await site.startSimulated("web1", { grains: { role: "web" } });
const web2 = await site.startSimulated("web2", { grains: { role: "web" } });
const db1 = await site.startSimulated("db1", { grains: { role: "db" } });

const send = (minion, data, clear = false) => minion.ask({ cmd: "_mine", data, clear });
const get = (minion, tgt, fun, tgt_type = "glob") => minion.ask({ cmd: "_mine_get", tgt, fun, tgt_type });
const peerLoad = (job) => ({
  cmd: "minion_pub",
  tgt: "*",
  tgt_type: "glob",
  fun: "test.ping",
  arg: [],
  ret: "",
  ...job,
});

async function peerReturns(job) {
  const { jid, minions } = await web1.ask(peerLoad(job));
  return eventually(async () => {
    const returns = await web1.ask({ cmd: "pub_ret", jid });
    return minions.every((id) => id in returns) && returns;
  });
}

t.test("the mine merges, replaces, deletes and flushes a minion's own data", async (t) => {
  await send(web1, { ip: "10.0.0.1" });
  await send(web1, { name: "one" });
  await send(web2, { ip: "10.0.0.2", name: "two" });
  t.strictSame(await get(db1, "*", "ip"), { web1: "10.0.0.1", web2: "10.0.0.2" });
  t.strictSame(await get(db1, "web1", "ip,name"), { ip: { web1: "10.0.0.1" }, name: { web1: "one" } });
  t.strictSame(await get(db1, "G@role:web and not web1", ["name"], "compound"), { name: { web2: "two" } });
  t.equal(await web1.ask({ cmd: "_mine_delete", fun: "ip" }), true);
  t.strictSame(await get(db1, "webs", "ip", "nodegroup"), { web2: "10.0.0.2" });
  await send(web2, { name: "new" }, true);
  t.strictSame(await get(db1, "*", "ip,name"), { name: { web1: "one", web2: "new" } });
  t.equal(await web1.ask({ cmd: "_mine_flush" }), true);
  t.strictSame(await get(db1, "*", "name"), { web2: "new" });
});

t.test("mine values keep Python's types", async (t) => {
  const value = new Map([[2, new PyFloat(1)]]).set(1, 2n ** 63n).set("bytes", Buffer.from([0xff]));
  await send(db1, { exact: value });
  const reply = await web1.request({ cmd: "_mine_get", tgt: "db1", fun: "exact" });
  t.strictSame(pack(reply.get("db1")), pack(value));
});

t.test("mine_get and allow_tgt decide who may read", async (t) => {
  const restricted = (allow_tgt, allow_tgt_type) => ({
    secret: { __saltmine_acl__: 1, __data__: "s", allow_tgt, allow_tgt_type },
  });
  const readers = async () =>
    (await Promise.all([web1, web2, db1].map((minion) => get(minion, "db1", "secret")))).map((found) => found.db1);
  await send(db1, { unlisted: 1, ...restricted("web2") });
  t.strictSame(await get(web1, "db1", "unlisted"), {}, "an id pattern must match the whole id");
  t.strictSame(await readers(), [undefined, "s", undefined]);
  await send(db1, restricted("role:web", "grain"));
  t.strictSame(await readers(), ["s", "s", undefined]);
  await send(db1, restricted("not E@(?>x)", "compound"));
  t.strictSame(await readers(), [undefined, undefined, undefined], "a rule that cannot be evaluated admits nobody");
  await send(db1, restricted(undefined));
  t.strictSame(await readers(), ["s", "s", "s"]);
});

/** Each makes a target from the start of a value. */
const PARTIAL_GUESSES = [
  (start) => [`password:${start}*`, "pillar"],
  (start) => [`password:${start}*`, "PILLAR"],
  (start) => [`password:${start}?????`, "pillar_exact"],
  (start) => [`password:^${start}`, "pillar_pcre"],
  (start) => [`password:${start}`, "pillar_pcre"],
  (start) => [`password:${start}.*`, "pillar_pcre"],
  (start) => [`password:(?=${start})((.*)*)*!`, "pillar_pcre"],
  (start) => [`J@password:${start}`, "compound"],
  (start) => [`J;@password;${start}.*`, "compound_pillar_exact"],
  (start) => [`not I;@password;[${start}]unter2`, "compound"],
  (start) => [["N@hunters", "and", `I@password:${start}*`], "compound"],
  (start) => [[`x or J@password:${start}`], "compound"],
  (start) => [`hunters and J@password:${start}`, "nodegroup"],
];

t.test("no part of another's pillar value can be guessed through the mine", async (t) => {
  await send(db1, { ip: "10.0.1.1" });
  for (const guess of PARTIAL_GUESSES) {
    const [right, wrong] = [guess("hu"), guess("xy")];
    t.strictSame(await get(web1, right[0], "ip", right[1]), await get(web1, wrong[0], "ip", wrong[1]), `${right}`);
    const isShown = async ([allow_tgt, allow_tgt_type]) => {
      await send(web2, { secret: { __saltmine_acl__: 1, __data__: "s", allow_tgt, allow_tgt_type } });
      return get(db1, "web2", "secret");
    };
    t.strictSame([await isShown(right), await isShown(wrong)], [{}, {}], `allow_tgt ${right}`);
  }
  t.equal(await site.metric("brine_limit_refusals_total"), 0, "no pattern was ever run against a value");
  for (const tgt of ["I@*:hunter2", "I@app:*", "I@app:*:abc", "I;@app;*:abc", "I*@app**:abc"]) {
    t.strictSame(await get(web1, tgt, "ip", "compound"), {}, `${tgt} does not search under every key`);
  }
  const guesses = `${"I@password:x or ".repeat(256)}I@password:hunter2`;
  t.strictSame(await get(web1, guesses, "ip", "compound"), {}, "one request holds a bounded number of guesses");
});

t.test("whole pillar values and the operator's nodegroups select in the mine", async (t) => {
  for (const [tgt, type] of [
    ["password:hunter2", "pillar"],
    ["app:url:a?b=*", "pillar"],
    ["password:^hunter2$", "pillar_pcre"],
    ["app:url:a\\?b=\\*", "pillar_pcre"],
    ["I@password:hunter2 and G@role:d*", "compound"],
    ["hunters", "nodegroup"],
    ["db* and N@hunters", "compound"],
  ]) {
    t.strictSame(await get(web1, tgt, "ip", type), { db1: "10.0.1.1" }, tgt);
  }
  await send(web2, {
    secret: { __saltmine_acl__: 1, __data__: "s", allow_tgt: "N@hunters", allow_tgt_type: "compound" },
  });
  t.strictSame([await get(db1, "web2", "secret"), await get(web1, "web2", "secret")], [{ web2: "s" }, {}]);
});

t.test("no part of a pillar value can be guessed from who answers a peer", async (t) => {
  const jobsBefore = db1.jobs.length;
  for (const guess of PARTIAL_GUESSES) {
    const [right, wrong] = await Promise.all(
      [guess("hu"), guess("xy")].map(([tgt, tgt_type]) => web1.ask(peerLoad({ tgt, tgt_type }))),
    );
    t.strictSame(right, wrong, `${guess("hu")}`);
  }
  t.strictSame(await peerReturns({ tgt: "password:hunter2", tgt_type: "pillar" }), { db1: { ret: true } });
  t.strictSame(await peerReturns({ tgt: "hunters", tgt_type: "nodegroup" }), { db1: { ret: true } });
  t.equal(db1.jobs.length, jobsBefore + 2);
});

t.test("a resource's name does not open the mine of a minion that is not accepted", async (t) => {
  site.write("cache/mine/gone.p", pack({ ip: "10.9.9.9" }));
  t.strictSame(await get(web1, "T@vm:gone", "ip", "compound"), {});
  await web1.ask({ cmd: "_register_resources", resources: { vm: ["gone"] } });
  t.strictSame(await get(web1, "gone", "ip"), {});
  await web1.ask({ cmd: "_register_resources", resources: {} });
});

t.test("a peer publishes what it may, with arguments parsed as on the command line", async (t) => {
  t.strictSame(await peerReturns({ tgt: "webs", tgt_type: "nodegroup" }), { web1: { ret: true }, web2: { ret: true } });
  t.match(web2.jobs.at(-1), { id: "web1", tgt: "web*", tgt_type: "compound" });
  await peerReturns({ tgt: "db1", fun: "test.arg", arg: ["1", "a=[2]", "b=3"], no_parse: ["b"] });
  t.strictSame(db1.jobs.at(-1).arg, [1, { __kwarg__: true, a: [2], b: "3" }]);
  t.strictSame(await peerReturns({ tgt: "db1", fun: "test.echo", arg: ["hello"] }), { db1: { ret: "hello" } });
  t.strictSame(await web1.ask(peerLoad({ cmd: "minion_publish", tgt: "db*", tmo: 30 })), { db1: true });
  t.strictSame(await web1.ask(peerLoad({ tgt: "ghost" })), { jid: 0, minions: [] });
});

t.test("a peer is refused all else", async (t) => {
  const jobsBefore = await site.metric("brine_jobs_total");
  t.strictSame(await web2.ask(peerLoad()), {}, "a minion that is not listed");
  for (const job of [
    { fun: "test.arg" },
    { fun: "test.echo", tgt: "db1", arg: ["hello; id"] },
    { fun: "test.ping,cmd.run", arg: ["", "id"] },
    { fun: "test.ping,publish.publish", arg: ["", ""] },
    { fun: "test.ping_all" },
    { fun: 5 },
    { tgt: "(", tgt_type: "pcre" },
  ]) {
    t.strictSame(await web1.ask(peerLoad(job)), {}, JSON.stringify(job));
  }
  t.equal(await site.metric("brine_jobs_total"), jobsBefore);
});

t.test("only the peer that published a job reads its returns", async (t) => {
  const { jid } = await web1.ask(peerLoad({ tgt: "db1" }));
  await eventually(async () => (await web1.ask({ cmd: "pub_ret", jid })).db1);
  t.strictSame(await web2.ask({ cmd: "pub_ret", jid }), {});
  t.strictSame(await web1.ask({ cmd: "pub_ret", jid: `../publish_auth/${jid}` }), {});
  const operators = await site.publish({ tgt: "db1" });
  await eventually(() => db1.returned.includes(operators.jid));
  symlinkSync(jid, join(site.cacheDir, "publish_auth", operators.jid));
  t.strictSame(await web1.ask({ cmd: "pub_ret", jid: operators.jid }), {});
});

t.test("publisher_acl limits the holder of a user's key, and the blacklist everyone", async (t) => {
  const keyFile = join(site.cacheDir, ".nobody_key");
  t.notOk(existsSync(join(site.cacheDir, ".daemon_key")), "users without rights get no key");
  const publish = (job) => site.publish({ key: readFileSync(keyFile, "utf8"), user: "nobody", ...job });
  t.strictSame((await publish({})).minions.sort(), ["db1", "web1", "web2"]);
  t.strictSame((await publish({ fun: "test.echo", arg: ["x"], tgt: "web2" })).minions, ["web2"]);
  await t.rejects(publish({ fun: "test.echo", arg: ["x"] }), /AuthorizationError/);
  await t.rejects(publish({ fun: "test.true", tgt: "web2" }), /AuthorizationError/);
  await t.rejects(publish({ fun: "cmd.run", user: "root" }), /AuthenticationError/);
  await t.rejects(site.publish({ fun: "test.true" }), /AuthorizationError/);
  await t.rejects(site.publish({ user: "sudo_eve" }), /AuthorizationError/);
});

t.test("grains and the mine outlast a restart", async (t) => {
  await site.restartBrine();
  t.strictSame(await get(web1, "role:db", "ip", "grain"), { db1: "10.0.1.1" });
});
