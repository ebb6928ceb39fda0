// Each stated limit: the refusal, the counter and the one log line, on a master whose memory and CPU time are capped.
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import t from "tap";
import { limitSettings } from "../../dist/config/sections/limits.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { pack, Raw } from "../../dist/wire/codec.js";
import { createSite, eventually, PROJECT_DIR, sharedKeyPair } from "../support/index.js";
import {
  answersJobs,
  authLoad,
  CAPPED,
  clear,
  framed,
  frameHeader,
  HANDSHAKE,
  KIB,
  MIB,
  nested,
  peakMemoryBytes,
  RawPeer,
  sendOnce,
} from "./helpers.js";

const { publicKey } = await sharedKeyPair();
const PING = clear({ cmd: "ping" });
const tested = new Set();
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, n) => make(n)));
const bigReturn = (bytes) => ({ cmd: "_return", jid: "nocache", fun: "test.echo", return: Buffer.alloc(bytes, "x") });

/** `provoke` goes past the limit at least twice, which must be counted twice and logged once. */
function limitTest(t, site, limit, provoke) {
  tested.add(limit);
  return t.test(limit, async (t) => {
    await provoke(t);
    await eventually(async () => (await site.metric("brine_limit_refusals_total", { limit })) >= 2);
    const { msg } = await site.master.waitForLog((line) => line.limit === limit);
    t.match(msg, limit);
    t.equal(site.master.log.filter((line) => line.limit === limit).length, 1);
  });
}

/** Sends all of a request but its last byte. */
async function holdOpen(site, body, peer) {
  const holder = peer ?? (await RawPeer.connect(site));
  await new Promise((resolve) => holder.socket.write(framed(body).subarray(0, -1), resolve));
  return holder;
}

t.test("limits on size", async (t) => {
  const site = await createSite(t, {
    peer: { ".*": ["test.ping"] },
    brine: {
      limits: {
        request_bytes: 12 * MIB,
        buffered_bytes: 20 * MIB,
        unproven_buffered_bytes: 8 * MIB,
        event_bytes: MIB,
        event_backlog_bytes: MIB,
        pending_keys: 5,
      },
    },
  });
  const master = await site.startBrine(CAPPED);
  const minion = await site.startSimulated("web1");
  const anonymous = await RawPeer.connect(site);
  const signIn = async (id) => `${(await anonymous.request(clear(authLoad(id, publicKey)))).load}`;
  const limit = (name, provoke) => limitTest(t, site, name, provoke);

  await limit("request_bytes", async (t) => {
    const peer = await RawPeer.connect(site);
    peer.socket.write(Buffer.concat([frameHeader(2 ** 50), Buffer.alloc(64)]));
    t.match((await peer.nextReply()).error, "brine.limits.request_bytes", "as soon as the length is known");
    const chunk = Buffer.alloc(MIB);
    for (let n = 0; n < 400; n++) if (!peer.socket.write(chunk)) await once(peer.socket, "drain");
    t.match(await sendOnce(minion, bigReturn(13 * MIB)), /^bad load: .*brine\.limits\.request_bytes/);
  });

  await limit("unproven_request_bytes", async (t) => {
    const big = Buffer.alloc(5 * MIB);
    t.match((await anonymous.request(clear({ cmd: "ping", big }))).error, "unproven_request_bytes");
    t.match(await anonymous.request(pack({ enc: "aes", load: big, version: 3, id: "web1" })), "unproven_request_bytes");
    t.strictSame(await anonymous.request(PING), { cmd: "ping" });
    minion.session.socket.disconnect();
    t.equal(await minion.ask(bigReturn(5 * MIB)), null, "a minion's large return on a new connection passes");
  });

  await limit("unproven_buffered_bytes", async (t) => {
    const body = clear({ cmd: "ping", big: Buffer.alloc(3 * MIB) });
    const holders = [];
    for (let n = 0; n < 100; n++) holders.push(await holdOpen(site, body));
    await eventually(() => holders.filter(({ closed }) => !closed).length === 2);
    t.strictSame(await anonymous.request(body), {}, "the oldest holders go, not the newcomer");
    for (const { socket } of holders) socket.destroy();
  });

  await limit("buffered_bytes", async (t) => {
    const body = pack(minion.session.envelope(bigReturn(10 * MIB - KIB)));
    const holders = await times(2, () => holdOpen(site, body));
    const isRefused = async () => /brine\.limits\.buffered_bytes/.test(await sendOnce(minion, bigReturn(5 * MIB)));
    for (let n = 0; n < 2; n++) await eventually(isRefused);
    t.equal(await minion.ask(bigReturn(100 * KIB)), null, "ordinary requests still pass");
    for (const { socket } of holders) socket.destroy();
    await eventually(async () => !(await isRefused()));
  });

  await limit("nesting", async (t) => {
    t.match(await anonymous.request(clear({ cmd: "ping", deep: nested(3 * MIB) })), "brine.limits.nesting");
    t.match(await sendOnce(minion, { ...bigReturn(0), return: nested(512) }), "brine.limits.nesting");
    t.equal(await minion.ask({ ...bigReturn(0), return: nested(511) }), null);
  });

  await limit("decoded_values", async (t) => {
    const emptyMaps = new Raw(Buffer.concat([Buffer.from("dd00300000", "hex"), Buffer.alloc(3 * MIB, 0x80)]));
    const wide = new Map(Array.from({ length: 1000 }, (_, n) => [n, n]));
    t.match(await anonymous.request(clear({ cmd: "publish", kwargs: wide })), "decoded_values");
    t.match(await sendOnce(minion, { cmd: "_mine_get", tgt: emptyMaps, fun: "a" }), "Some exception");
    t.has(await anonymous.request(clear({ cmd: "publish", kwargs: { token: "a", emptyMaps } })), {
      error: { name: "AuthenticationError" },
    });
    t.equal(await minion.ask({ ...bigReturn(0), return: emptyMaps, sig: "x" }), null, "a return is never decoded");
  });

  await limit("pending_keys", async (t) => {
    for (let n = 0; n < 7; n++) t.equal((await signIn(`new${n}`)).includes("full"), n >= 5);
    t.equal(readdirSync(site.path("pki/minions_pre")).length, 5);
    t.match(await signIn("web1"), "publish_port", "accepted minions get in");
    rmSync(site.path("pki/minions_pre/new0"));
    await eventually(async () => !(await signIn("é".repeat(120))).includes("full"));
  });

  await limit("id_bytes", async (t) => {
    for (const id of ["é".repeat(121), "x".repeat(10_000)]) await signIn(id);
    t.equal(await site.metric("brine_sign_ins_total", { result: "invalid" }), 2);
  });

  await limit("event_bytes", async (t) => {
    const starts = [Buffer.from("7fffffff82", "hex"), Buffer.from("\x82\xa4head\x80\xa4body\xc6\x7f\0\0\0", "latin1")];
    for (const start of starts) {
      const writer = connect(join(site.sockDir, "master_event_pull.ipc")).resume();
      writer.write(start);
      await t.resolves(once(writer, "close"));
    }
  });

  await limit("event_backlog_bytes", async () => {
    const deaf = await times(2, () => connect(join(site.sockDir, "master_event_pub.ipc")).pause());
    site.onClose(() => deaf.map((socket) => socket.destroy()));
    await eventually(async () => (await site.metric("brine_event_listeners")) === 2);
    for (let n = 0; n < 10; n++) await minion.ask(bigReturn(500 * KIB));
  });

  await limit("regex_ms", async (t) => {
    await site.createSimulated(`${"a".repeat(60)}!`);
    const slow = { tgt: "(a+)+$", tgt_type: "pcre" };
    const refusal = await eventually(() => site.publish(slow).catch(({ message }) => /took longer.*/.exec(message)));
    t.match(refusal[0], "brine.limits.regex_ms");
    t.strictSame(await minion.ask({ cmd: "_mine_get", fun: "a", ...slow }), {});
  });

  await limit("yaml_alias_nodes", async (t) => {
    const levels = Array.from({ length: 12 }, (_, n) => `l${n + 1}: &l${n + 1} [${`*l${n},`.repeat(10)}]`);
    site.write("pillar/top.sls", "base: {'*': [bomb]}");
    site.write("pillar/bomb.sls", ["l0: &l0 [x]", ...levels].join("\n"));
    for (let n = 0; n < 2; n++) t.match(toPlain(await minion.pillar())._errors, [/yaml_alias_nodes/]);
  });

  await t.test("after all that, jobs run and memory has stayed low", async (t) => {
    await answersJobs(site, minion);
    t.ok(peakMemoryBytes(master.pid) < 400 * MIB, `${Math.round(peakMemoryBytes(master.pid) / MIB)} MiB at most`);
  });
});

t.test("limits on time and number", async (t) => {
  const limits = { handshake_seconds: 2, stalled_request_seconds: 2, connections: 50, sign_in_queue: 1 };
  const site = await createSite(t, { brine: { limits } });
  const master = await site.startBrine(CAPPED);
  const minion = await site.startSimulated("web1");
  const limit = (name, provoke) => limitTest(t, site, name, provoke);
  const trickle = (t, peer, bytes) => {
    let sent = 0;
    const timer = setInterval(() => peer.socket.write(bytes.subarray(sent, ++sent)), 500);
    t.teardown(() => clearInterval(timer));
  };

  await limit("handshake_seconds", async (t) => {
    const peers = await times(2, () => RawPeer.connect(site, { handshake: false }));
    trickle(t, peers[0], HANDSHAKE);
    for (const peer of peers) await peer.untilClosed();
  });

  await limit("stalled_request_seconds", async (t) => {
    const [idle, ...peers] = await times(3, () => RawPeer.connect(site));
    for (const { socket } of peers) socket.write(frameHeader(MIB));
    trickle(t, peers[0], Buffer.alloc(MIB));
    for (const peer of peers) await peer.untilClosed();
    t.strictSame(await idle.request(PING), { cmd: "ping" }, "an idle connection stays");
  });

  await limit("sign_in_queue", async (t) => {
    const peers = await times(20, () => RawPeer.connect(site));
    await Promise.all(peers.map((peer) => peer.request(PING)));
    master.signal("SIGSTOP");
    const replies = Promise.allSettled(peers.map((peer) => peer.request(clear(authLoad("web1", publicKey)))));
    master.signal("SIGCONT");
    const outcomes = new Set((await replies).map(({ value, reason }) => value?.enc ?? reason.message));
    t.strictSame([...outcomes].sort(), ["clear", "the master closed the connection"]);
    for (const { socket } of peers) socket.destroy();
  });

  await limit("connections", async (t) => {
    const minionsConnected = () => site.metric("brine_minions_connected");
    const peers = await times(200, () => RawPeer.connect(site));
    await eventually(() => peers.filter(({ closed }) => !closed).length < 50);
    t.equal(await minionsConnected(), 1, "unauthenticated peers make room, not the minion");
    await answersJobs(site, minion);
  });
});

t.test("every limit is tested above, and documented with its default", async (t) => {
  const page = readFileSync(join(PROJECT_DIR, "docs/limits.md"), "utf8");
  for (const [name, { fallback }] of Object.entries(limitSettings)) {
    const shown = name.endsWith("bytes") && fallback >= MIB ? `${fallback / MIB} MiB` : fallback.toLocaleString("en");
    t.ok(tested.has(name), name);
    t.match(page, `| \`${name}\` | ${shown} |`);
  }
});
