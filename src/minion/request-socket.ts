import pLimit from "p-limit";
import { type Context, Request } from "zeromq";
import { errorCode } from "../util/errors.js";

const MAX_WAITING_REQUESTS = 10_000;

export class RequestTimeout extends Error {
  override readonly name = "RequestTimeout";
}

/** A minion's connection to the request port. It sends one request at a time, as on a Salt minion. */
export class RequestSocket {
  #socket: Request | undefined;
  readonly #oneAtATime = pLimit(1);
  #closed = false;
  readonly #endpoint: string;
  readonly #options: { context?: Context; ipv6: boolean };

  constructor(endpoint: string, options: { context?: Context; ipv6: boolean }) {
    this.#endpoint = endpoint;
    this.#options = options;
  }

  async exchange(request: Buffer, timeoutMs: number): Promise<Buffer> {
    const waiting = this.#oneAtATime.activeCount + this.#oneAtATime.pendingCount;
    if (waiting >= MAX_WAITING_REQUESTS) throw new Error(`${waiting} requests already wait for the master`);
    return this.#oneAtATime(() => this.#sendAndReceive(request, timeoutMs));
  }

  /** Ends the connection. The next request makes a new one. */
  disconnect(): void {
    this.#socket?.close();
    this.#socket = undefined;
  }

  close(): void {
    this.#closed = true;
    this.disconnect();
  }

  async #sendAndReceive(request: Buffer, timeoutMs: number): Promise<Buffer> {
    if (this.#closed) throw new Error("the minion has stopped");
    if (!this.#socket) {
      this.#socket = new Request({ ...this.#options, linger: 0 });
      this.#socket.connect(this.#endpoint);
    }
    const socket = this.#socket;
    try {
      socket.receiveTimeout = timeoutMs;
      await socket.send(request);
      const [reply] = await socket.receive();
      return reply ?? Buffer.alloc(0);
    } catch (cause) {
      // A REQ socket that missed its reply can never send again.
      this.disconnect();
      if (this.#closed || errorCode(cause) !== "EAGAIN") throw cause;
      throw new RequestTimeout(`${this.#endpoint} did not answer within ${timeoutMs} ms`, { cause });
    }
  }
}
