import { readdirSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { decode, encode } from "@msgpack/msgpack";
import t from "tap";
import { Dealer, Request } from "zeromq";
import { loadConfig } from "../../dist/config/load.js";
import { JobCacheReader } from "../../dist/jobs/cache-reader.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { createSite, eventually, runPython, withoutSalt } from "../support/index.js";

const clear = (load) => encode({ enc: "clear", load, version: 3 });

t.test("jobs, returns and the request port", async (t) => {
  const site = await createSite(t, { zmq_filtering: true, presence_events: true, loop_interval: 1 });
  await site.startBrine();
  const bus = await site.listen();
  const [m1, m2] = await site.startCrowd(2, { filtering: true });
  await eventually(async () => (await site.metric("brine_subscribers")) === 2);
  const cache = new JobCacheReader(loadConfig(site.configDir));
  const user = userInfo().username;
  const key = readFileSync(site.path(`cache/.${user}_key`), "utf8");
  const job = { cmd: "publish", tgt: "m1", tgt_type: "glob", fun: "test.ping", arg: [], ret: "", jid: "", key, user };
  const connect = (Socket, options) => {
    const socket = new Socket({ linger: 0, receiveTimeout: 60_000, ...options });
    socket.connect(`tcp://127.0.0.1:${site.ports.request}`);
    t.teardown(() => socket.close());
    return socket;
  };

  await t.test("a job is announced, recorded without its key, and sent to its targets", async (t) => {
    const reply = await site.publish({ tgt: ["m1", "nobody"], tgt_type: "list", kwargs: { metadata: { a: 1 } } });
    t.match(reply, { jid: /^\d{20}$/, minions: ["m1"], missing: ["nobody"] });
    await bus.waitFor(`salt/job/${reply.jid}/ret/m1`);
    t.same(
      bus.matching(new RegExp(reply.jid)).map(({ tag }) => tag.split("/")[3]),
      ["new", "publish", "ret"],
    );
    t.match(m1.jobs.at(-1), { jid: reply.jid, user, metadata: { a: 1 } });
    t.notOk(cache.job(reply.jid).has("key"));
    const { jid } = await site.publish({ tgt: "G@id:m*", tgt_type: "compound" });
    await eventually(() => m2.returned.includes(jid));
    t.equal(m2.jobs.length, 1);
  });

  await t.test("a wrong key or an empty target sends nothing", async (t) => {
    t.match(await site.clearRequest({ ...job, key: `x${key.slice(1)}x` }), { error: { name: "AuthenticationError" } });
    const { error, ...load } = (await site.clearRequest({ ...job, tgt: "nope" })).load;
    t.strictSame(load, { jid: null, minions: [] });
    t.match(error, /nope/);
  });

  await t.test("a repeated return is stored once", async (t) => {
    const jid = "20260101000000000001";
    for (const value of ["first", "second"]) await m1.ask({ cmd: "_return", jid, fun: "x.y", return: value });
    t.equal(cache.oneReturn(jid, "m1").get("return"), "first");
  });

  await t.test("a return that asks for a jid gets a job of its own", async (t) => {
    await m1.ask({ cmd: "_return", jid: "req", fun: "by.schedule", fun_args: [1], return: true });
    const { data } = await bus.waitFor(({ data }) => data.fun === "by.schedule");
    t.match(toPlain(cache.job(data.jid)), { tgt: "m1", tgt_type: "glob", arg: [1], Minions: ["m1"] });
  });

  await t.test("a failed state of a highstate has its own events", async (t) => {
    const states = { "pkg_|-a_|-a_|-installed": { result: false }, "pkg_|-b_|-b_|-removed": { result: true } };
    const jid = "20260101000000000002";
    await m1.ask({ cmd: "_return", jid, fun: "state.highstate", retcode: 2, return: states });
    const { data } = await bus.waitFor(`salt/job/${jid}/sub/m1/error/state.highstate`);
    t.match(data, { id: "m1", success: false, retcode: 2, return: "Error: pkg.installed" });
    t.same(
      bus.matching(/^pkg\./).map(({ tag }) => tag),
      ["pkg.installed"],
    );
  });

  await t.test("a large return is trimmed on the bus and whole in the cache", async (t) => {
    const [jid, large] = ["20260101000000000003", "x".repeat(2 ** 21)];
    await m1.ask({ cmd: "_return", jid, fun: "x.y", return: { large, small: 1 } });
    const { data } = await bus.waitFor(`salt/job/${jid}/ret/m1`);
    t.match(data, { id: "m1", return: { large: "VALUE_TRIMMED", small: 1 }, brine_trimmed: true });
    t.ok(cache.oneReturn(jid, "m1").get("return").get("large") === large);

    await m1.ask({ cmd: "_return", jid, fun: "x.y", return: `${large}, again` });
    t.ok(cache.oneReturn(jid, "m1").get("return").get("large") === large, "the first one stays");
    t.same(readdirSync(cache.folderOf(jid)).sort(), [".load.p", ".minions.p", "jid", "m1"], "and no draft");
  });

  await t.test("trimming keeps bytes as bytes, and drops a field whose small values are too many", async (t) => {
    const [jid, bytes] = ["20260101000000000004", Buffer.of(0xff, 0xfe)];
    const many = Object.fromEntries(Array.from({ length: 20_000 }, (_, n) => [n, "x".repeat(100)]));
    await m1.ask({ cmd: "_return", jid, fun: "x.y", fun_args: [bytes], return: many });
    const { data, raw } = await bus.waitFor(`salt/job/${jid}/ret/m1`);
    t.match(data, { id: "m1", jid, return: "VALUE_TRIMMED", brine_trimmed: true });
    t.same(
      decode(raw).fun_args.map((arg) => [...arg]),
      [[...bytes]],
    );
    t.equal(cache.oneReturn(jid, "m1").get("return").size, 20_000);
  });

  await t.test("events of minions and of local programs, in either framing, reach the bus", async (t) => {
    await m1.ask({ cmd: "_minion_event", tag: "my/event", data: { a: 1 }, pretag: null });
    t.match((await bus.waitFor("my/event")).data, { id: "m1", data: { a: 1 }, _stamp: /\.\d{6}\+00:00$/ });
    await m1.ask({ cmd: "_minion_event", events: [{ tag: "salt/beacon/m1/load/", data: { b: 2 } }], pretag: null });
    t.match((await bus.waitFor("salt/beacon/m1/load/")).data, { b: 2 });
    for (const framing of ["bare", "length"]) {
      await site.fireEvent(framing, { framing }, { framing });
      t.same((await bus.waitFor(framing)).data, { framing });
    }
  });

  await t.test("peers that share an identity each get their own reply", async (t) => {
    const sockets = [1, 2, 3].map(() => connect(Request, { routingId: "salt-req/minion/m1/0" }));
    await Promise.all(sockets.map((socket, n) => socket.send(clear({ cmd: "ping", n }))));
    const replies = await Promise.all(sockets.map(async (socket) => decode((await socket.receive())[0]).n));
    t.same(replies, [0, 1, 2]);
  });

  await t.test("a DEALER gets one reply for each request, malformed ones too", async (t) => {
    const dealer = connect(Dealer);
    const bodies = [Buffer.of(0xc1), encode(5), encode({ enc: "clear", load: 5, version: 3 }), clear({ cmd: "nope" })];
    for (let n = 0; n < 40; n++) await dealer.send([String(n), "", bodies[n] ?? clear({ ...job, key: "" })]);
    const replies = [];
    for (let n = 0; n < 40; n++) {
      const [tag, , body] = await dealer.receive();
      replies[Number(tag)] = decode(body);
    }
    t.same(replies.slice(0, 4), ["bad load", "bad load", "payload and load must be a dict", {}]);
    t.equal(replies.filter((reply) => reply.error).length, 36);
  });

  await t.test("pyzmq is served too", { skip: withoutSalt }, async (t) => {
    const program = `
import msgpack, zmq
def run(case):
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.rcvtimeo, socket.linger, socket.heartbeat_ivl, socket.req_correlate = 60000, 0, 10, 1
        socket.connect(f"tcp://127.0.0.1:{case}")
        socket.send(msgpack.packb({"enc": "clear", "load": {"cmd": "ping", "pad": "x" * 300}, "version": 3}))
        return len(msgpack.unpackb(socket.recv())["pad"])
`;
    t.same(await runPython("3008", program, [site.ports.request]), [300]);
  });

  await t.test("a job whose caller gave up while the master was frozen is not sent", async (t) => {
    const socket = connect(Request, { linger: 60_000 });
    await socket.send(clear({ cmd: "ping" }));
    await socket.receive();
    site.master.freeze();
    await socket.send(clear({ ...job, fun: "test.echo", arg: ["given up"] }));
    socket.close();
    const port = site.ports.request.toString(16).toUpperCase().padStart(4, "0");
    const closeWait = new RegExp(`:${port} \\w+:\\w+ 08 `);
    await eventually(() => closeWait.test(readFileSync("/proc/net/tcp", "latin1")));
    site.master.thaw();
    await site.master.waitForLog(/caller had given up/);
    const { jid } = await site.publish({ tgt: "m1" });
    await eventually(() => m1.returned.includes(jid));
    t.notOk(m1.jobs.some(({ fun }) => fun === "test.echo"));
  });

  await t.test("a minion can revoke its own key, and is then reported lost", async (t) => {
    await bus.waitFor(({ tag, data }) => tag === "salt/presence/present" && data.present.length === 2);
    t.equal(await m2.ask({ cmd: "revoke_auth" }), true);
    t.match((await bus.waitFor("salt/key")).data, { act: "delete", id: "m2" });
    await bus.waitFor("key");
    await bus.waitFor(({ tag, data }) => tag === "salt/presence/change" && data.lost.includes("m2"));
    t.same((await site.publish()).minions, ["m1"]);
  });
});
