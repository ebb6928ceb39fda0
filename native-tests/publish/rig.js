import { once } from "node:events";
import { connect } from "node:net";
import pino from "pino";
import { Subscriber } from "zeromq";
import { loadConfig } from "../../dist/config/load.js";
import { Publisher } from "../../dist/transport/publish/publisher.js";
import { commandLine, createSite, eventually, signal } from "../support/index.js";

export const MIB = 1024 * 1024;
export const SENT = { sent: true };
export const WITH_FAULTS = { NODE_OPTIONS: `--import=${new URL("./daemon-faults.js", import.meta.url)}` };

/** A publisher in this process, with its real daemon. `publish` holds the `brine.publish` settings. */
export async function createRig(t, { expected = 0, fleetSize = () => 0, publish = {}, env = {}, ...salt } = {}) {
  const site = await createSite(t, {
    ...salt,
    brine: { publish: { hold_seconds: 60, expire_seconds: 90, ...publish } },
  });
  const records = [];
  const log = pino({ base: null }, { write: (line) => records.push(JSON.parse(line)) });
  const publisher = new Publisher({
    config: loadConfig(site.configDir),
    log,
    expectedSubscribers: expected,
    fleetSize,
  });
  const faults = [];
  publisher.on("fault", (fault) => faults.push(fault.kind));
  Object.assign(process.env, env);
  site.onClose(async () => {
    await publisher.stop();
    for (const name of Object.keys(env)) delete process.env[name];
  });
  const send = (text) => publisher.submit({ label: text.slice(0, 20), seal: async () => Buffer.from(text) });
  const subscribe = async (options) => {
    const before = publisher.subscriberCount;
    const received = collect(site, options);
    await eventually(() => publisher.subscriberCount > before && !publisher.unreadyReason);
    return received;
  };
  return { site, publisher, records, faults, send, subscribe };
}

export async function startRig(t, options) {
  const rig = await createRig(t, options);
  await rig.publisher.start();
  await eventually(() => !rig.publisher.unreadyReason);
  return rig;
}

/** A ZeroMQ subscriber. The array fills with the start of each message's last frame, beacons apart. */
function collect(site, { topics = [""], host = "127.0.0.1", ...options } = {}) {
  const socket = new Subscriber({ linger: 0, reconnectInterval: 50, receiveHighWaterMark: 0, ...options });
  socket.subscribe(...topics);
  socket.connect(`tcp://${host}:${site.ports.publish}`);
  site.onClose(() => socket.close());
  const received = [];
  void (async () => {
    for await (const frames of socket) {
      const text = frames.at(-1).toString("latin1", 0, 20);
      if (!text.includes("brine")) received.push(text);
    }
  })();
  return received;
}

export const GREETING = Buffer.concat([Buffer.from("ff00000000000000017f0301", "hex"), Buffer.from("NULL")], 64);
export const READY = Buffer.from("\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB", "latin1");

export function subscription(topic) {
  return Buffer.concat([Buffer.of(0, topic.length + 1, 1), Buffer.from(topic)]);
}

/** A TCP connection to the publish port that closes with the site. */
export async function connectRaw(site, localAddress) {
  const socket = connect({ host: site.host, port: site.ports.publish, localAddress });
  site.onClose(() => socket.destroy());
  await once(socket, "connect");
  return socket.on("error", () => {});
}

/** Subscribes to everything and then never reads, like a frozen minion. */
export async function subscribeDeaf(site, localAddress) {
  const socket = await connectRaw(site, localAddress);
  socket.write(Buffer.concat([GREETING, READY]));
  await eventually(() => socket.bytesRead > GREETING.length || void socket.read());
  socket.pause().write(subscription(""));
  return socket;
}

/** Sets off the fault of daemon-faults.js, and waits until it is in force. */
export async function breakDaemon(pid) {
  signal(pid, "SIGUSR2");
  await eventually(() => commandLine(pid).startsWith("broken-daemon"));
}

export function faultRecord(records) {
  return records.find(({ msg }) => msg.startsWith("replacing the publish daemon"));
}
