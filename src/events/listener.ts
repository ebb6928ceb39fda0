import type { Socket } from "node:net";
import { Fifo } from "./fifo.js";
import { ENTRY_OVERHEAD_BYTES, type Spool, type Spooled } from "./spool.js";

const SOCKET_BUFFER_BYTES = 4 * 1024 * 1024;

/** A program that reads the event bus. What it cannot take yet waits in the spool. */
export class Listener {
  readonly socket: Socket;
  readonly #spool: Spool;
  readonly #waiting = new Fifo<Spooled>();
  #waitingBytes = 0;
  #isEnding = false;

  constructor(socket: Socket, spool: Spool) {
    this.socket = socket;
    this.#spool = spool;
    socket.on("drain", () => this.#catchUp());
  }

  get backlogBytes(): number {
    return this.socket.writableLength + this.#waitingBytes;
  }

  get isBehind(): boolean {
    return this.#waiting.size > 0 || this.socket.writableLength > SOCKET_BUFFER_BYTES;
  }

  keep(frames: Spooled): void {
    frames.holders++;
    this.#waiting.push(frames);
    this.#waitingBytes += frames.length + ENTRY_OVERHEAD_BYTES;
  }

  /** Ends the connection after the last event that waits. */
  end(): Socket {
    this.#isEnding = true;
    this.#catchUp();
    return this.socket;
  }

  close(): void {
    this.socket.destroy();
    for (let next = this.#waiting.shift(); next; next = this.#waiting.shift()) this.#spool.release(next);
  }

  #catchUp(): void {
    while (this.socket.writable && this.socket.writableLength < SOCKET_BUFFER_BYTES) {
      const next = this.#waiting.shift();
      if (!next) break;
      const frames = this.#spool.read(next);
      this.#spool.release(next);
      this.#waitingBytes -= next.length + ENTRY_OVERHEAD_BYTES;
      // A listener must not go on as if it had missed nothing.
      if (frames) this.socket.write(frames);
      else this.socket.destroy();
    }
    if (this.#isEnding && this.#waiting.size === 0) this.socket.end();
  }
}
