import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { userInfo } from "node:os";
import { join } from "node:path";
import { toPlain } from "../../dist/python-compat/value.js";
import { pack, Raw, unpack } from "../../dist/wire/codec.js";
import { eventually } from "../../harness/eventually.js";

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const NONCE = "0123456789abcdef".repeat(2);
export const BAD_LOAD = "bad load";

const GREETING = Buffer.concat([Buffer.from("ff00000000000000017f0301", "hex"), Buffer.from("NULL")], 64);
export const HANDSHAKE = Buffer.concat([GREETING, Buffer.from("\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER")]);

export const clear = (load, version = 3) => pack({ enc: "clear", load, version });
export const authLoad = (id, pub, more) => ({ cmd: "_auth", id, pub, nonce: NONCE, ...more });
export const nested = (depth) => new Raw(Buffer.concat([Buffer.alloc(depth, 0x91), Buffer.of(1)]));
export const masterUsersKey = (site) => readFileSync(join(site.cacheDir, `.${userInfo().username}_key`), "utf8");

/** What goes before a request's body: the empty delimiter, and the body's length. */
export function frameHeader(bodyBytes) {
  const header = Buffer.from("0100020000000000000000", "hex");
  header.writeBigUInt64BE(BigInt(bodyBytes), 3);
  return header;
}

export const framed = (body) => Buffer.concat([frameHeader(body.length), body]);

/** A TCP connection to a port of the site. It can send half a request, which a ZeroMQ socket cannot. */
export class RawPeer {
  replies = [];
  closed = false;
  #unread = Buffer.alloc(0);
  #greeted = false;
  #onNews = () => {};

  static async connect(site, { handshake = true, port = site.ports.request } = {}) {
    const peer = new RawPeer(connect({ host: "127.0.0.1", port, noDelay: true }));
    site.onClose(() => peer.socket.destroy());
    await once(peer.socket, "connect");
    if (handshake) peer.socket.write(HANDSHAKE);
    return peer;
  }

  constructor(socket) {
    this.socket = socket;
    socket.on("error", () => {}).on("data", (chunk) => this.#read(chunk));
    socket.on("close", () => {
      this.closed = true;
      this.#onNews();
    });
  }

  /** Sends one request, and resolves with the reply as plain values. */
  request(body) {
    this.socket.write(framed(body));
    return this.nextReply();
  }

  async nextReply() {
    while (this.replies.length === 0) {
      if (this.closed) throw new Error("the master closed the connection");
      await new Promise((resolve) => (this.#onNews = resolve));
    }
    return toPlain(unpack(this.replies.shift()));
  }

  untilClosed() {
    return eventually(() => this.closed, { what: "the master to close the connection", intervalMs: 50 });
  }

  #read(chunk) {
    let bytes = Buffer.concat([this.#unread, chunk]);
    if (!this.#greeted && bytes.length >= GREETING.length) {
      this.#greeted = true;
      bytes = bytes.subarray(GREETING.length);
    }
    while (this.#greeted && bytes.length >= (bytes[0] & 2 ? 9 : 2)) {
      const [start, size] = bytes[0] & 2 ? [9, Number(bytes.readBigUInt64BE(1))] : [2, bytes[1]];
      if (bytes.length < start + size) break;
      const isBody = (bytes[0] & ~2) === 0;
      if (isBody) this.replies.push(bytes.subarray(start, start + size));
      bytes = bytes.subarray(start + size);
    }
    this.#unread = bytes;
    this.#onNews();
  }
}

/** Sends an encrypted request once, with no new sign-in after a refusal. `outer` changes the envelope. */
export function sendOnce(minion, load, outer = {}) {
  return minion.send({ ...minion.session.envelope(load, NONCE), ...outer });
}

/** The events that `action` causes. The bus keeps order, so a mark on each side shows when all have arrived. */
export async function eventsOf(site, bus, action) {
  const mark = async () => {
    const tag = `mark/${Math.random()}`;
    await site.fireEvent(tag, {});
    return bus.events.indexOf(await bus.waitFor(tag));
  };
  const start = await mark();
  await action();
  return bus.events.slice(start + 1, await mark());
}

/** Publishes until a job has come back from the minion, since nothing tells when a subscription is live. */
export function answersJobs(site, minion) {
  const jids = [];
  const hasAnswered = async () => {
    if (jids.some((jid) => minion.returned.includes(jid))) return true;
    jids.push((await site.publish({ tgt: minion.id })).jid);
    return false;
  };
  return eventually(hasAnswered, { what: `${minion.id} to answer a job`, intervalMs: 500 });
}

export function filesUnder(folder) {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
}

export function peakMemoryBytes(pid) {
  return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "latin1"))[1]) * KIB;
}

/** Options for `startBrine`, under which a master that hoards or spins is ended. */
export const CAPPED = { wrapper: ["prlimit", "--cpu=60"], nodeArgs: ["--max-old-space-size=128"] };
