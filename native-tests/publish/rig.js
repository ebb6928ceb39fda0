import { once } from "node:events";
import { connect } from "node:net";
import pino from "pino";
import { Subscriber } from "zeromq";
import { loadConfig } from "../../dist/config/load.js";
import { NamedSubscriber } from "../../dist/transport/named-subscriber.js";
import { Publisher } from "../../dist/transport/publish/publisher.js";
import { commandLine, createSite, eventually, signal } from "../support/index.js";

export const MIB = 1024 * 1024;
export const SENT = { sent: true };
export const WITH_FAULTS = { NODE_OPTIONS: `--import=${new URL("./daemon-faults.js", import.meta.url)}` };

/** A publisher in this process, with its real daemon. `publish` holds the `brine.publish` settings. */
export async function createRig(t, { publish = {}, limits = {}, env = {}, ...salt } = {}) {
  const site = await createSite(t, {
    ...salt,
    brine: { limits, publish: { expire_seconds: 90, ...publish } },
  });
  const records = [];
  const log = pino({ base: null }, { write: (line) => records.push(JSON.parse(line)) });
  const publisher = new Publisher({ config: loadConfig(site.configDir), log });
  const departures = [];
  publisher.on("departed", (batch) => departures.push(...batch));
  const faults = [];
  publisher.on("fault", (fault) => faults.push(fault.kind));
  Object.assign(process.env, env);
  site.onClose(async () => {
    await publisher.stop();
    for (const name of Object.keys(env)) delete process.env[name];
  });
  const publication = (text, more) => ({ label: text.slice(0, 20), seal: async () => Buffer.from(text), ...more });
  const send = (text) => publisher.submit(publication(text));
  const subscribe = async (options) => {
    const before = publisher.subscriberCount;
    const received = collect(site, options);
    await eventually(() => publisher.subscriberCount > before && !publisher.unreadyReason);
    return received;
  };
  return { site, publisher, records, faults, departures, publication, send, subscribe };
}

export async function startRig(t, options) {
  const rig = await createRig(t, options);
  await rig.publisher.start();
  await eventually(() => !rig.publisher.unreadyReason);
  return rig;
}

/** A ZeroMQ subscriber. The array fills with the start of each message's last frame, beacons apart. */
function collect(site, { id, topics = [""], host = "127.0.0.1", ...options } = {}) {
  const settings = { linger: 0, reconnectInterval: 50, receiveHighWaterMark: 0, ...options };
  const socket = id === undefined ? new Subscriber(settings) : new NamedSubscriber(id, settings);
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

const frame = (body) => Buffer.concat([Buffer.of(0, body.length), body]);

export const subscription = (topic) => frame(Buffer.from(`\x01${topic}`));

/** All that a ZMTP 2.0 subscriber says. `name` may be text or bytes. */
export function greeting(name = "") {
  return Buffer.concat([Buffer.from("ff00000000000000017f0102", "hex"), frame(Buffer.from(name)), subscription("")]);
}

/** A TCP connection to the publish port that closes with the site. */
export async function connectRaw(site) {
  const socket = connect({ host: site.host, port: site.ports.publish });
  site.onClose(() => socket.destroy());
  await once(socket, "connect");
  return socket.on("error", () => {});
}

/** Subscribes to everything and then never reads, like a frozen minion. */
export async function subscribeDeaf({ site, publisher }, name) {
  const socket = await connectRaw(site);
  socket.pause().write(greeting(name));
  const subscriber = await eventually(() => [...publisher.subscribers].find(({ port }) => port === socket.localPort));
  return { socket, subscriber };
}

/** Sets off the fault of daemon-faults.js, and waits until it is in force. */
export async function breakDaemon(pid) {
  signal(pid, "SIGUSR2");
  await eventually(() => commandLine(pid).startsWith("broken-daemon"));
}

export function faultRecord(records) {
  return records.find(({ msg }) => msg.startsWith("replacing the publish daemon"));
}
