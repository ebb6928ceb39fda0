import { once } from "node:events";
import { connect as connectTls } from "node:tls";
import t from "tap";
import { pack } from "../../dist/wire/codec.js";
import { createSite, eventually } from "../support/index.js";
import { answersJobs, CAPPED, clear, framed, HANDSHAKE, RawPeer } from "./helpers.js";

const SUB_READY = Buffer.from("\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB");
const SUB_HANDSHAKE = Buffer.concat([HANDSHAKE.subarray(0, 64), SUB_READY]);
const repeated = (bytes, count) => Buffer.alloc(bytes.length * count, bytes);
const subscription = (topic) => Buffer.concat([Buffer.of(0, topic.length + 1, 1), Buffer.from(topic)]);

t.test("stray traffic", async (t) => {
  const site = await createSite(t);
  const master = await site.startBrine(CAPPED);
  const minion = await site.startSimulated("web1");
  await answersJobs(site, minion);
  const [linesBefore, daemons] = [master.log.length, master.descendants(/publish/)];
  const send = async (port, bytes) => {
    const peer = await RawPeer.connect(site, { handshake: false, port });
    peer.socket.write(bytes);
    return peer;
  };
  const nextJobArrives = async (t) => {
    const { jid } = await site.publish();
    await t.resolves(eventually(() => minion.returned.includes(jid)));
  };

  for (const name of ["request", "publish"]) {
    const port = site.ports[name];

    await t.test(`HTTP and TLS on the ${name} port are turned away`, async (t) => {
      for (let n = 0; n < 20; n++) {
        await (await send(port, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")).untilClosed();
        await once(connectTls({ host: "127.0.0.1", port }), "error");
      }
      await nextJobArrives(t);
    });

    await t.test(`half a greeting and a byte a second on the ${name} port hold nobody up`, async (t) => {
      for (let length = 0; length < 64; length++) await send(port, HANDSHAKE.subarray(0, length));
      const { socket } = await send(port, HANDSHAKE.subarray(0, 1));
      const timer = setInterval(() => socket.write(HANDSHAKE.subarray(socket.bytesWritten).subarray(0, 1)), 1000);
      site.onClose(() => clearInterval(timer));
      await eventually(() => socket.bytesWritten > 1);
      await nextJobArrives(t);
    });

    await t.test(`a subscription flood on the ${name} port loses no job`, async (t) => {
      const topics = Array.from({ length: 20_000 }, (_, n) => subscription(`topic ${n}`));
      await send(port, Buffer.concat([SUB_HANDSHAKE, ...topics]));
      await nextJobArrives(t);
    });
  }

  await t.test("a flood of heartbeats ends its connection", async (t) => {
    const flood = repeated(Buffer.from("\x04\x07\x04PING\0\0"), 50_000);
    await t.resolves((await send(site.ports.request, Buffer.concat([HANDSHAKE, flood]))).untilClosed());
  });

  await t.test("a run of requests on one connection takes turns with others", async (t) => {
    const [flooder, other] = [await RawPeer.connect(site), await RawPeer.connect(site)];
    const ping = clear({ cmd: "ping" });
    for (const peer of [flooder, other]) await peer.request(ping);
    const bus = await site.listen();
    // A master that is stopped before it has accepted the listener would fire the first events without it.
    await eventually(() => site.fireEvent("heard", {}).then(() => bus.matching("heard").length > 0));
    const events = (tag, count) =>
      repeated(framed(pack(minion.session.envelope({ cmd: "_minion_event", tag, data: 1 }))), count);
    master.signal("SIGSTOP");
    flooder.socket.write(events("flood", 100));
    other.socket.write(events("other", 1));
    master.signal("SIGCONT");
    const sent = () => bus.matching(/^(flood|other)$/);
    await eventually(() => sent().length === 101);
    t.ok(sent().findIndex(({ tag }) => tag === "other") < 50);
  });

  await t.test("none of it reached a minion, the publisher or more than a line of the log", async (t) => {
    t.equal(minion.signIns, 1);
    t.strictSame(minion.errors, []);
    t.strictSame(master.descendants(/publish/), daemons);
    t.strictSame(
      master.log.slice(linesBefore).map(({ msg }) => msg),
      ["closed stray traffic on the request port"],
    );
  });
});
