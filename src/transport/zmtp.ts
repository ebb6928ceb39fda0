// ZMTP 3.1 with the NULL mechanism (rfc.zeromq.org/spec/37), for the request port's ROUTER.
// The publish port shares its framing.

import type { Config } from "../config/config.js";

export const GREETING_BYTES = 64;
export const MORE = 0x01;
export const LONG = 0x02;
export const COMMAND = 0x04;
/** A REQ peer puts one or two frames before the body, and each proxy on the way adds one. */
const MAX_ROUTING_FRAMES = 8;
const MAX_ROUTING_FRAME_BYTES = 255;
const MAX_COMMAND_BYTES = 4096;
/** Each costs a reply, and a peer sends one every few seconds. */
const MAX_COMMANDS_AT_ONCE = 256;
const MAX_PING_CONTEXT_BYTES = 16;
/** How much of a body `admit` gets to see. */
const PREVIEW_BYTES = 64;
const EMPTY: Buffer = Buffer.alloc(0);

export class ZmtpError extends Error {
  override readonly name = "ZmtpError";
}

export function command(name: string, data: Buffer): Buffer {
  return Buffer.concat([Buffer.of(COMMAND, 1 + name.length + data.length, name.length), Buffer.from(name), data]);
}

/** How every revision's greeting starts. */
export const SIGNATURE = Buffer.from("ff00000000000000017f", "hex");
const GREETING = Buffer.concat([SIGNATURE, Buffer.from("\x03\x01NULL")], GREETING_BYTES);
export const PING = command("PING", Buffer.alloc(2));
const PEER_TYPES = ["REQ", "DEALER"];

/** The greeting and READY. Nothing in either depends on the peer, and sending them together saves a round trip. */
export const OPENING = Buffer.concat([GREETING, command("READY", Buffer.from("\x0bSocket-Type\0\0\0\x06ROUTER"))]);

export function frame(body: Buffer, flags = 0): Buffer {
  const header = replyHeader([], body.length);
  header.writeUInt8(header.readUInt8(0) | flags);
  return Buffer.concat([header, body]);
}

/** 0 if heartbeats are off, which either of the two options can ask for. */
export function heartbeatTimeoutMs({ salt }: Config): number {
  return salt.zmq_heartbeat_ivl > 0 ? Math.max(0, salt.zmq_heartbeat_timeout) : 0;
}

/** Everything that goes before a reply's body: the request's routing frames, then the body's header. */
export function replyHeader(route: readonly Buffer[], bodyBytes: number): Buffer {
  const routeBytes = route.reduce((sum, frame) => sum + 2 + frame.length, 0);
  const header = Buffer.allocUnsafe(routeBytes + (bodyBytes > 0xff ? 9 : 2));
  let at = 0;
  for (const frame of route) {
    at = header.writeUInt16BE((MORE << 8) | frame.length, at);
    at += frame.copy(header, at);
  }
  if (bodyBytes <= 0xff) header.writeUInt16BE(bodyBytes, at);
  else header.writeUIntBE(bodyBytes, header.writeUIntBE(LONG << 16, at, 3), 6);
  return header;
}

export interface ZmtpEvents {
  send(bytes: Buffer): void;
  /** Asked before any memory is set aside for a body. After `false` the body is read and thrown away. */
  admit(route: Buffer[], bodyBytes: number, preview: Buffer): boolean;
  /** Returns `false` to stop `push` after this message. */
  message(route: Buffer[], body: Buffer): boolean;
}

type Step = "greeting" | "header" | "small-frame" | "preview" | "body" | "discard";

/** Reads one peer's byte stream. It holds a few kilobytes at most, apart from a body that `admit` allowed. */
export class ZmtpReader {
  handshaken = false;
  /** Heartbeats came with ZMTP 3.1. */
  answersPings = false;
  #step: Step = "greeting";
  #held = EMPTY;
  #flags = 0;
  #size = 0;
  #filled = 0;
  #commands = 0;
  #route: Buffer[] = [];
  readonly #events: ZmtpEvents;

  constructor(events: ZmtpEvents) {
    this.#events = events;
  }

  get heldBytes(): number {
    return this.#held.length;
  }

  /** Whether a message has begun and not ended. */
  get midMessage(): boolean {
    return this.#step !== "header" || this.#held.length > 0 || this.#route.length > 0;
  }

  /** Returns the bytes left unread because `message` asked to stop. Throws `ZmtpError`. */
  push(chunk: Buffer): Buffer {
    let bytes = chunk;
    this.#commands = 0;
    if (this.#step !== "body" && this.#held.length > 0) {
      bytes = Buffer.concat([this.#held, chunk]);
      this.#held = EMPTY;
    }
    for (let at = 0; ; ) {
      if (this.#step === "body" || this.#step === "discard") {
        at += this.#fillBody(bytes, at);
        if (this.#filled < this.#size) return EMPTY;
        if (!this.#finishBody()) return bytes.subarray(at);
        continue;
      }
      const used = this.#readPiece(bytes, at);
      if (used === undefined) {
        // A copy, so that a few leftover bytes do not keep a large chunk alive.
        if (at < bytes.length) this.#held = Buffer.from(bytes.subarray(at));
        return EMPTY;
      }
      at += used;
    }
  }

  /** The number of bytes used, or `undefined` if the piece has not all arrived. */
  #readPiece(bytes: Buffer, at: number): number | undefined {
    const available = bytes.length - at;
    if (this.#step === "greeting") return this.#readGreeting(bytes.subarray(at));
    if (this.#step === "header") return this.#readHeader(bytes, at);
    if (this.#step === "preview") {
      const previewBytes = Math.min(this.#size, PREVIEW_BYTES);
      if (available < previewBytes) return undefined;
      const admitted = this.#events.admit(this.#route, this.#size, bytes.subarray(at, at + previewBytes));
      this.#step = admitted ? "body" : "discard";
      this.#filled = 0;
      return 0;
    }
    if (available < this.#size) return undefined;
    const frame = this.#size === 0 ? EMPTY : Buffer.from(bytes.subarray(at, at + this.#size));
    this.#step = "header";
    if (this.#flags & COMMAND) this.#readCommand(frame);
    else this.#route.push(frame);
    return frame.length;
  }

  #readGreeting(bytes: Buffer): number | undefined {
    // Each byte is judged as it comes, so that HTTP or TLS is turned away at once.
    const [first = 0xff, signatureEnd = 0x7f, major = 3, minor = 0] = [bytes[0], bytes[9], bytes[10], bytes[11]];
    if (first !== 0xff || (signatureEnd & 1) === 0 || major < 3) throw new ZmtpError("not a ZMTP 3 greeting");
    if (bytes.length < GREETING_BYTES) return undefined;
    if (!bytes.subarray(12, 32).equals(GREETING.subarray(12, 32))) throw new ZmtpError("the mechanism is not NULL");
    this.answersPings = major > 3 || minor > 0;
    this.#step = "header";
    return GREETING_BYTES;
  }

  #readHeader(bytes: Buffer, at: number): number | undefined {
    const flags = bytes[at];
    if (flags === undefined) return undefined;
    if (flags > (COMMAND | LONG)) throw new ZmtpError("a frame has unknown flags");
    const headerBytes = flags & LONG ? 9 : 2;
    if (bytes.length - at < headerBytes) return undefined;
    this.#flags = flags;
    this.#size = flags & LONG ? Number(bytes.readBigUInt64BE(at + 1)) : bytes.readUInt8(at + 1);
    if (flags & COMMAND) {
      if (flags & MORE || this.#size > MAX_COMMAND_BYTES) throw new ZmtpError("a command is too large");
    } else if (!this.handshaken) throw new ZmtpError("a message came before READY");
    else if (flags & MORE && (this.#route.length >= MAX_ROUTING_FRAMES || this.#size > MAX_ROUTING_FRAME_BYTES)) {
      throw new ZmtpError(`a message has more than ${MAX_ROUTING_FRAMES} routing frames, or a long one`);
    }
    this.#step = flags & (COMMAND | MORE) ? "small-frame" : "preview";
    return headerBytes;
  }

  #fillBody(bytes: Buffer, at: number): number {
    const taken = Math.min(this.#size - this.#filled, bytes.length - at);
    if (this.#step === "body" && taken === this.#size) this.#held = bytes.subarray(at, at + taken);
    else if (this.#step === "body" && taken > 0) {
      if (this.#filled === 0) this.#held = Buffer.allocUnsafe(this.#size);
      bytes.copy(this.#held, this.#filled, at, at + taken);
    }
    this.#filled += taken;
    return taken;
  }

  #finishBody(): boolean {
    const [route, held, step] = [this.#route, this.#held, this.#step];
    this.#route = [];
    this.#held = EMPTY;
    this.#step = "header";
    return step === "discard" || this.#events.message(route, held);
  }

  #readCommand(frame: Buffer): void {
    if (++this.#commands > MAX_COMMANDS_AT_ONCE) throw new ZmtpError("a flood of commands");
    const dataAt = 1 + (frame[0] ?? 0);
    const name = frame.toString("latin1", 1, dataAt);
    if (!this.handshaken) {
      const type = name === "READY" ? readyProperty(frame.subarray(dataAt), "socket-type") : undefined;
      if (!PEER_TYPES.includes(type?.toString() ?? "")) throw new ZmtpError("the peer is not a REQ or DEALER socket");
      this.handshaken = true;
    } else if (name === "PING") {
      this.#events.send(command("PONG", frame.subarray(dataAt + 2, dataAt + 2 + MAX_PING_CONTEXT_BYTES)));
    }
  }
}

/** A property of a READY command, by its name in lower case. */
export function readyProperty(properties: Buffer, wanted: string): Buffer | undefined {
  for (let at = 0; at < properties.length; ) {
    const valueAt = at + 1 + properties.readUInt8(at) + 4;
    if (valueAt > properties.length) return undefined;
    const end = valueAt + properties.readUInt32BE(valueAt - 4);
    const name = properties.toString("latin1", at + 1, valueAt - 4);
    if (name.toLowerCase() === wanted) return properties.subarray(valueAt, end);
    at = end;
  }
  return undefined;
}
