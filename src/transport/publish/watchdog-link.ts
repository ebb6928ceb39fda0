import { EventEmitter } from "node:events";
import { connect, type Socket } from "node:net";

const GREETING_BYTES = 64;
const [MORE, LONG, COMMAND] = [1, 2, 4];
/** Enough of a frame to know a command or a beacon by. */
const HEAD_BYTES = 32;

const GREETING = Buffer.alloc(GREETING_BYTES);
GREETING.write("\xff\0\0\0\0\0\0\0\x01\x7f\x03\x01NULL", "latin1");

function command(name: string, body: Buffer): Buffer {
  const size = 1 + name.length + body.length;
  return Buffer.concat([Buffer.of(COMMAND, size, name.length), Buffer.from(name), body]);
}

const HELLO = Buffer.concat([GREETING, command("READY", Buffer.from("\x0bSocket-Type\0\0\0\x03SUB"))]);
const PING = command("PING", Buffer.alloc(2));

interface LinkEvents {
  ready: [];
  /** More of a message has arrived. Heartbeats do not count. */
  progress: [];
  pong: [];
  /** The start of the last frame of a message that has arrived whole. */
  message: [head: Buffer];
  closed: [error: Error | undefined];
}

/**
 * A ZeroMQ subscriber for the watchdog. It is not the library's, because that hides what the watchdog lives on:
 * why a connection failed, its own port, progress within a large message, and the answer to a PING.
 */
export class WatchdogLink extends EventEmitter<LinkEvents> {
  readonly #socket: Socket;
  #unread: Buffer = Buffer.alloc(0);
  /** The frame whose remaining bytes are being passed over. At first that is the peer's greeting. */
  #frame: { flags: number; head: Buffer; remainingBytes: number } | undefined = {
    flags: MORE,
    head: this.#unread,
    remainingBytes: GREETING_BYTES,
  };

  constructor(host: string, port: number) {
    super();
    let failure: Error | undefined;
    this.#socket = connect({ host, port, noDelay: true })
      .on("data", (chunk) => this.#read(chunk))
      .on("error", (error) => {
        failure = error;
      })
      .on("close", () => this.emit("closed", failure));
    this.#socket.write(HELLO);
  }

  get localPort(): number | undefined {
    return this.#socket.localPort;
  }

  subscribe(topic: Buffer): void {
    this.#socket.write(command("SUBSCRIBE", topic));
  }

  ping(): void {
    this.#socket.write(PING);
  }

  /** With a reset, so that a probe each second leaves nothing in TIME_WAIT. */
  close(): void {
    this.removeAllListeners();
    if (this.#socket.readyState === "open") this.#socket.resetAndDestroy();
    else this.#socket.destroy();
  }

  #read(chunk: Buffer): void {
    this.#unread = this.#unread.length > 0 ? Buffer.concat([this.#unread, chunk]) : chunk;
    for (let frame = this.#frame ?? this.#nextFrame(); frame; frame = this.#nextFrame()) {
      const passed = Math.min(frame.remainingBytes, this.#unread.length);
      this.#unread = this.#unread.subarray(passed);
      frame.remainingBytes -= passed;
      this.#frame = frame.remainingBytes > 0 ? frame : undefined;
      if (!(frame.flags & COMMAND)) this.emit("progress");
      if (this.#frame) return;
      if (frame.flags & COMMAND) this.#obey(frame.head);
      else if (!(frame.flags & MORE)) this.emit("message", frame.head);
    }
  }

  #nextFrame() {
    const unread = this.#unread;
    const flags = unread[0] ?? 0;
    const headerBytes = flags & LONG ? 9 : 2;
    if (unread.length < headerBytes) return undefined;
    const size = flags & LONG ? Number(unread.readBigUInt64BE(1)) : unread.readUInt8(1);
    const headEnd = headerBytes + Math.min(size, HEAD_BYTES);
    if (unread.length < headEnd) return undefined;
    return { flags, head: unread.subarray(headerBytes, headEnd), remainingBytes: headerBytes + size };
  }

  #obey(head: Buffer): void {
    const name = head.toString("latin1", 1, 1 + (head[0] ?? 0));
    if (name === "READY") this.emit("ready");
    else if (name === "PONG") this.emit("pong");
    else if (name === "PING") this.#socket.write(command("PONG", head.subarray("\x04PING".length + 2)));
  }
}
