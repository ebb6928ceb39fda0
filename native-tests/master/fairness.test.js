// One minion asks for much, on many connections. A bystander must be answered while most of that still waits.
import t from "tap";
import { pack, Raw } from "../../dist/wire/codec.js";
import { checks } from "../health/helpers.js";
import { clear, framed, MIB, NONCE, RawPeer } from "../security/helpers.js";
import { createSite, eventually } from "../support/index.js";

const times = (count, make) => Promise.all(Array.from({ length: count }, (_, n) => make(n)));
const sealed = (minion, load) => pack(minion.session.envelope(load, NONCE));
const SMALL_RETURN = { cmd: "_return", jid: "nocache", fun: "test.ping", return: true };

/** A list of so many zeros, which takes far longer to read than text of its size. */
function zeros(count) {
  const list = Buffer.alloc(5 + count);
  list.writeUInt32BE(count, list.writeUInt8(0xdd));
  return new Raw(list);
}

/** Sends `body` on each of `count` new connections, and resolves when the first is answered. */
async function flood(site, count, body) {
  const peers = await times(count, () => RawPeer.connect(site));
  const message = framed(body);
  for (const { socket } of peers) socket.write(message);
  const answered = () => peers.filter(({ replies }) => replies.length > 0).length;
  await eventually(() => answered() > 0, { intervalMs: 5 });
  return { peers, answered };
}

/** A master of its own, since what a flood leaves waiting would take long to finish. */
async function startFleet(t, { protocol = 3, ...options } = {}) {
  const site = await createSite(t, { minimum_auth_version: protocol, ...options });
  await site.startBrine();
  const [greedy, bystander] = await site.startCrowd(2, () => ({ protocol, subscribe: false }));
  const end = () => site.master.kill();
  /** On a new connection, as a job's process asks, and then on the minion's own. */
  const bystanderIsServed = async () => {
    const peer = await RawPeer.connect(site);
    await peer.request(sealed(bystander, SMALL_RETURN));
    t.equal(await bystander.ask({ cmd: "_mine", data: { ip: 1 } }), true);
  };
  return { site, greedy, bystander, bystanderIsServed, end };
}

t.test("small updates of a 30 MB mine on 200 connections delay no other minion, and no probe fails", async (t) => {
  const fleet = await startFleet(t, { brine: { health: { probe_seconds: 0.05 } } });
  const { site, greedy } = fleet;
  t.equal(await greedy.ask({ cmd: "_mine", data: { large: "x".repeat(30 * MIB) } }), true);
  const { answered } = await flood(site, 200, sealed(greedy, { cmd: "_mine", data: { small: 1 } }));
  await fleet.bystanderIsServed();
  const pings = () => site.metric("brine_request_seconds_count", { command: "ping" });
  const before = await pings();
  await eventually(async () => (await pings()) > before);
  t.equal((await site.health("/readyz")).status, 200);
  t.ok((await site.metric("brine_request_queue")) > 0);
  t.ok(answered() < 100, `${answered()} of the 200 came first`);
  await fleet.end();
});

t.test("under protocol 2, huge grains sent in a minion's name do not use up that minion's share", async (t) => {
  const fleet = await startFleet(t, { protocol: 2 });
  const { site, greedy, bystander } = fleet;
  const grains = { id: bystander.id, padding: zeros(400_000) };
  const request = { cmd: "_pillar", id: bystander.id, tok: undefined, grains, ver: "2" };
  const { answered } = await flood(site, 200, sealed(greedy, request));
  await fleet.bystanderIsServed();
  const peer = await RawPeer.connect(site);
  await peer.request(sealed(bystander, { ...SMALL_RETURN, tok: undefined }));
  t.equal(await site.metric("brine_returns_total"), 2);
  t.ok(answered() < 150, `${answered()} of the 200 came first`);
  await fleet.end();
});

t.test("nor does an unauthenticated peer that names it, or that sends large clear requests", async (t) => {
  const fleet = await startFleet(t);
  const { site, bystander } = fleet;
  const forged = pack({ enc: "aes", load: zeros(MIB), version: 3, id: bystander.id });
  const floods = await Promise.all(
    [forged, clear({ cmd: "publish", arg: zeros(MIB) })].map((body) => flood(site, 100, body)),
  );
  await fleet.bystanderIsServed();
  t.ok(floods[1].answered() < 75, `${floods[1].answered()} of the 100 clear ones came first`);
  await fleet.end();
});

t.test("a mine.get reads a large mine once, however many functions it names", async (t) => {
  const { greedy } = await startFleet(t);
  t.equal(await greedy.ask({ cmd: "_mine", data: { large: zeros(20 * MIB), f7: 7 } }), true);
  const fun = Array.from({ length: 1000 }, (_, n) => `f${n}`);
  t.strictSame(await greedy.ask({ cmd: "_mine_get", tgt: "*", fun }), { f7: { [greedy.id]: 7 } });
});

t.test("a minion's allow_tgt rules share one time limit", async (t) => {
  const { site, greedy, bystander } = await startFleet(t, { brine: { limits: { regex_ms: 100 } } });
  await bystander.session.pillar({ grains: { name: "a".repeat(18) } });
  await bystander.ask({ cmd: "_mine", data: { f0: "open" } });
  const fun = Array.from({ length: 1000 }, (_, n) => `f${n}`);
  const rule = (name) => ({ allow_tgt: `name:(a+)+${name}`, allow_tgt_type: "grain_pcre" });
  const data = Object.fromEntries(fun.map((name) => [name, { __saltmine_acl__: 1, __data__: 1, ...rule(name) }]));
  await greedy.ask({ cmd: "_mine", data });
  t.strictSame(await bystander.ask({ cmd: "_mine_get", tgt: "*", fun }), { f0: { [bystander.id]: "open" } });
  t.ok((await site.metric("brine_limit_refusals_total", { limit: "regex_ms" })) > 0);
});

t.test("one request with 200,000 events lets others in", async (t) => {
  const fleet = await startFleet(t);
  const { site, greedy } = fleet;
  const peer = await RawPeer.connect(site);
  const events = Array(200_000).fill({ tag: "noise", data: {} });
  events[0] = { tag: "salt/auth", data: {} };
  peer.socket.write(framed(sealed(greedy, { cmd: "_minion_event", events })));
  await site.master.waitForLog(({ reason }) => reason === "reserved-tag");
  await fleet.bystanderIsServed();
  t.same(peer.replies, []);
  await fleet.end();
});

t.test("what waits is bounded for each minion, and is not run once its key is gone", async (t) => {
  const { site, greedy, bystander } = await startFleet(t, { brine: { limits: { buffered_bytes: 16 * MIB } } });
  for (const name of ["a", "b"]) await greedy.ask({ cmd: "_mine", data: { [name]: zeros(10 * MIB) } });
  const update = sealed(greedy, { cmd: "_mine", data: { small: "x".repeat(60_000) } });
  const { answered } = await flood(site, 200, update);
  await site.master.waitForLog(({ limit, id }) => limit === "buffered_bytes" && id === greedy.id);
  await bystander.ask({ ...SMALL_RETURN, return: "x".repeat(6 * MIB) });
  t.equal(await site.metric("brine_returns_total"), 1);
  await site.run("brine-key", ["-y", "-d", greedy.id]);
  await eventually(() => answered() === 200);
  t.ok((await site.metric("brine_request_seconds_count", { command: "_mine" })) < 120);
});

t.test("a master whose queue keeps new requests waiting too long is not ready, until it has caught up", async (t) => {
  const health = { probe_seconds: 0.05, probe_timeout_seconds: 0.2 };
  const site = await createSite(t, { brine: { health, limits: { regex_ms: 40 } } });
  await site.startBrine();
  const crowd = await site.startCrowd(150, () => ({ subscribe: false }));
  const endless = { cmd: "_mine_get", tgt: "(.*|.*|.*|.*|.*|.*|.*|.*|.*|.*){30}x", tgt_type: "pcre", fun: "f" };
  const asked = Promise.all(crowd.map((minion) => minion.ask(endless, 120_000)));
  await site.master.waitForLog(/not ready: .*overloaded: no turn within 1.6 s/);
  await asked;
  await eventually(async () => (await checks(site)).request_port.ok);
  t.equal((await site.health("/readyz")).status, 200);
});
