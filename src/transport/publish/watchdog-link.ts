import { EventEmitter } from "node:events";
import { connect, type Socket } from "node:net";
import { command, opening, PING, ZmtpError, ZmtpReader } from "../zmtp.js";

interface LinkEvents {
  ready: [];
  /** More of a message has arrived. Heartbeats do not count. */
  progress: [];
  pong: [];
  /** The start of the last frame of a message that has arrived whole. */
  message: [head: Buffer];
  closed: [error: Error | null];
}

/**
 * A ZeroMQ subscriber for the watchdog. The library's own hides what the watchdog has to know:
 * why a connection failed, its own port, progress within a large message, and the answer to a PING.
 */
export class WatchdogLink extends EventEmitter<LinkEvents> {
  readonly #socket: Socket;

  constructor(host: string, port: number) {
    super();
    let head: Buffer;
    const reader = new ZmtpReader(
      {
        send: (bytes) => socket.write(bytes),
        // The start of a message is enough to tell a beacon by, so no body is kept.
        admit: (_route, _bodyBytes, preview) => {
          head = preview;
          return false;
        },
        message: () => true,
        discarded: (isComplete) => {
          this.emit("progress");
          if (isComplete) this.emit("message", head);
        },
        command: (name) => {
          if (name === "READY") this.emit("ready");
          else if (name === "PONG") this.emit("pong");
        },
      },
      "SUB",
    );
    const socket = connect({ host, port, noDelay: true });
    socket.on("data", (chunk) => {
      try {
        reader.push(chunk);
      } catch (error) {
        if (!(error instanceof ZmtpError)) throw error;
        socket.destroy(error);
      }
    });
    socket.on("error", () => {}).on("close", () => this.emit("closed", socket.errored));
    socket.write(opening("SUB"));
    this.#socket = socket;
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
}
