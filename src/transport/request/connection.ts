import type { Socket } from "node:net";
import { totalLength } from "../../wire/crypticle.js";
import { OPENING, replyHeader, ZmtpError, type ZmtpEvents, ZmtpReader } from "../zmtp.js";

/** A REQ peer has one request open; a DEALER that sends more than this is not read until some are answered. */
const MAX_OPEN_REQUESTS = 8;
/** Two, so that an unauthenticated peer's heartbeats are still read while its one request waits. */
const MAX_OPEN_REQUESTS_UNPROVEN = 2;
/** After so many requests in a row, the other connections are read first. */
const REQUESTS_PER_TURN = 16;
/** Likewise after so many bytes. Node would read 2 MiB from each sender in a turn, and a new caller needs five turns. */
const BYTES_PER_TURN = 128 * 1024;
/** A large request may always come at this rate, or the long turns of a busy master would make its sender time out. */
const LEAST_BYTES_PER_MS = 32 * 1024;
/** A request must grow by this much to count as moving, or a byte now and then would hold its memory for ever. */
const PROGRESS_BYTES = 64 * 1024;
const COPY_REPLY_BELOW_BYTES = 16_384;

export type CloseReason =
  | "peer-closed"
  | "not-zmtp"
  | "handshake-timeout"
  | "stalled"
  | "heartbeat-missed"
  | "evicted"
  | "overloaded"
  | "unavailable"
  | "drained"
  | "shutdown";

/** What the layers above know of a connection. */
export interface Requester {
  readonly address: string;
  readonly closed: boolean;
  /** Says that the peer has shown a key, which lifts the limits on unauthenticated peers. */
  prove(): void;
  /** A minion sends its request again later, on a new connection. */
  close(reason: CloseReason): void;
}

/** The pieces of one reply body. */
export type ReplyParts = readonly Buffer[];

export interface ConnectionHost {
  /** A reply that refuses the request, or `undefined` once memory is set aside for it. */
  admit(connection: Connection, bodyBytes: number, preview: Buffer): ReplyParts | undefined;
  /** Never throws or rejects. */
  request(body: Buffer, connection: Connection): ReplyParts | Promise<ReplyParts>;
  proved(connection: Connection): void;
  closed(connection: Connection, reason: CloseReason, detail?: string): void;
}

/** One peer of the request port. Replies go to the connection that asked, whatever identity it claims. */
export class Connection implements Requester, ZmtpEvents {
  readonly address: string;
  closed = false;
  greeted = false;
  proven = false;
  openRequests = 0;
  /** Counted by the listener's timer, not by the clock, so that a delay of the master's own times no peer out. */
  ageTicks = 0;
  silentTicks = 0;
  readonly reader = new ZmtpReader(this);
  #unread: Buffer | undefined;
  #requestsThisTurn = 0;
  /** What has been read of an unfinished request since it last gave way. */
  #run: { since: number; bytes: number } | undefined;
  #bytesSinceProgress = 0;
  readonly #socket: Socket;
  readonly #host: ConnectionHost;

  constructor(socket: Socket, address: string, host: ConnectionHost) {
    this.address = address;
    this.#socket = socket;
    this.#host = host;
  }

  /** Until this call, nothing is read from the socket or written to it. */
  greet(): void {
    if (this.closed) return;
    this.greeted = true;
    const socket = this.#socket;
    const onGone = (): void => this.close("peer-closed");
    socket.on("data", (chunk: Buffer) => this.#read(chunk));
    socket.on("drain", () => this.#resume());
    socket.on("end", onGone).on("error", onGone);
    socket.resume().write(OPENING);
  }

  /** Whether the peer has yet to send the rest of a request, or to read a reply. */
  get midTransfer(): boolean {
    return this.reader.midMessage || this.#socket.writableLength > 0;
  }

  prove(): void {
    if (this.proven || this.closed) return;
    this.proven = true;
    this.#host.proved(this);
  }

  close(reason: CloseReason, detail?: string): void {
    if (this.closed) return;
    this.closed = true;
    this.#socket.destroy();
    this.#host.closed(this, reason, detail);
  }

  send(bytes: Buffer): void {
    if (!this.closed) this.#socket.write(bytes);
  }

  admit(route: Buffer[], bodyBytes: number, preview: Buffer): boolean {
    const refusal = this.#host.admit(this, bodyBytes, preview);
    if (refusal) this.#reply(route, refusal);
    return !refusal;
  }

  message(route: Buffer[], body: Buffer): boolean {
    this.#noteProgress();
    this.#run = undefined;
    const answer = this.#host.request(body, this);
    if (answer instanceof Promise) {
      this.openRequests += 1;
      void answer.then((parts) => {
        this.openRequests -= 1;
        this.#reply(route, parts);
        this.#resume();
      });
    } else this.#reply(route, answer);
    if (++this.#requestsThisTurn < REQUESTS_PER_TURN) return !this.#mustWait();
    setImmediate(() => {
      this.#requestsThisTurn = 0;
      this.#resume();
    });
    return false;
  }

  #mustWait(): boolean {
    if (this.closed || this.#socket.writableNeedDrain || this.#requestsThisTurn >= REQUESTS_PER_TURN) return true;
    return this.openRequests >= (this.proven ? MAX_OPEN_REQUESTS : MAX_OPEN_REQUESTS_UNPROVEN);
  }

  #noteProgress(): void {
    this.silentTicks = 0;
    this.#bytesSinceProgress = 0;
  }

  #read(chunk: Buffer): void {
    this.#bytesSinceProgress += chunk.length;
    if (!this.reader.midMessage || this.#bytesSinceProgress >= PROGRESS_BYTES) this.#noteProgress();
    try {
      const rest = this.#mustWait() ? chunk : this.reader.push(chunk);
      if (!this.reader.midMessage) this.#noteProgress();
      if (rest.length > 0) {
        this.#unread = rest;
        this.#socket.pause();
      } else if (this.reader.midMessage) this.#pace(chunk.length);
    } catch (error) {
      if (!(error instanceof ZmtpError)) throw error;
      this.close("not-zmtp", error.message);
    }
  }

  #pace(bytes: number): void {
    const now = performance.now();
    this.#run ??= { since: now, bytes: 0 };
    this.#run.bytes += bytes;
    if (this.#run.bytes < BYTES_PER_TURN + (now - this.#run.since) * LEAST_BYTES_PER_MS) return;
    this.#run = { since: now, bytes: 0 };
    this.#socket.pause();
    setImmediate(() => this.#unread || this.#socket.resume());
  }

  #resume(): void {
    this.silentTicks = 0;
    const unread = this.#unread;
    if (!unread || this.#mustWait()) return;
    this.#unread = undefined;
    this.#read(unread);
    if (!this.#unread) this.#socket.resume();
  }

  #reply(route: Buffer[], parts: ReplyParts): void {
    if (this.closed) return;
    const bodyBytes = totalLength(parts);
    const pieces = [replyHeader(route, bodyBytes), ...parts];
    if (bodyBytes < COPY_REPLY_BELOW_BYTES) this.send(Buffer.concat(pieces));
    else {
      this.#socket.cork();
      for (const piece of pieces) this.send(piece);
      this.#socket.uncork();
    }
  }
}
