import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { type BusEvent, FrameError, FrameReader, PUB_SOCKET } from "../events/frames.js";

const FIRST_RETRY_MS = 50;
const LAST_RETRY_MS = 1000;

export interface BusHandlers {
  onEvent(event: BusEvent): void;
  /** The connection is back, and events may have been missed meanwhile. */
  onGap?(): void;
  /** The connection has gone. It is tried again until the listener is closed. */
  onLoss?(): void;
}

/** Hears the master's event bus until closed, across restarts of the master. */
export class BusListener {
  #socket: Socket | undefined;
  #retry: NodeJS.Timeout | undefined;
  #retryMs = FIRST_RETRY_MS;
  #hasConnected = false;
  readonly #config: Config;
  readonly #handlers: BusHandlers;

  constructor(config: Config, handlers: BusHandlers) {
    this.#config = config;
    this.#handlers = handlers;
  }

  /** Resolves at once when connected. Rejects with the socket's own error. */
  async open(): Promise<void> {
    const socket = this.#socket ?? this.#connect();
    if (socket.connecting) await once(socket, "connect");
  }

  close(): void {
    clearTimeout(this.#retry);
    this.#hasConnected = false;
    this.#socket?.destroy();
    this.#socket = undefined;
  }

  #connect(): Socket {
    clearTimeout(this.#retry);
    const socket = connect(join(this.#config.salt.sock_dir, PUB_SOCKET)).setMaxListeners(0);
    const frames = new FrameReader();
    this.#socket = socket;
    socket.on("connect", () => {
      if (this.#hasConnected) this.#handlers.onGap?.();
      this.#hasConnected = true;
      this.#retryMs = FIRST_RETRY_MS;
    });
    socket.on("data", (chunk: Buffer) => {
      try {
        for (const event of frames.push(chunk)) if (!socket.destroyed) this.#handlers.onEvent(event);
      } catch (error) {
        if (!(error instanceof FrameError)) throw error;
        socket.destroy();
      }
    });
    socket.on("error", () => this.#lose(socket)).on("close", () => this.#lose(socket));
    return socket;
  }

  #lose(socket: Socket): void {
    if (this.#socket !== socket) return;
    this.#socket = undefined;
    if (!this.#hasConnected) return;
    if (this.#retryMs === FIRST_RETRY_MS) this.#handlers.onLoss?.();
    this.#retry = setTimeout(() => this.#connect(), this.#retryMs);
    this.#retryMs = Math.min(this.#retryMs * 2, LAST_RETRY_MS);
  }
}
