import { once } from "node:events";
import { connect } from "node:net";
import { toPlain } from "../dist/python-compat/value.js";
import { pack, unpack } from "../dist/wire/codec.js";
import { eventually } from "./eventually.js";

export const NONCE = "0123456789abcdef".repeat(2);

const GREETING = Buffer.concat([Buffer.from("ff00000000000000017f0301", "hex"), Buffer.from("NULL")], 64);
export const HANDSHAKE = Buffer.concat([GREETING, Buffer.from("\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER")]);

export const clear = (load, version = 3) => pack({ enc: "clear", load, version });
export const authLoad = (id, pub, more) => ({ cmd: "_auth", id, pub, nonce: NONCE, ...more });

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
  #onChange = () => {};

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
      this.#onChange();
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
      await new Promise((resolve) => (this.#onChange = resolve));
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
    this.#onChange();
  }
}
