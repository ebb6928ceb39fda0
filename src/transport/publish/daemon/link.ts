import type { Socket } from "node:net";
import type { CloseReason } from "../daemon-protocol.js";
import { SubscriberReader } from "./subscriber-reader.js";

const EMPTY = Buffer.alloc(0);

/** Whole frames, for one write. Many links share it. */
export interface Output {
  buffers: Buffer[];
  /** How many count against `pub_hwm`. */
  publications: number;
  /** Of the last publication in it, or 0. */
  sequence: number;
}

/** What waits in the daemon for all links. A buffer counts once, however many wait for it. */
export class Backlogs {
  bytes = 0;
  readonly links = new Set<Link>();
  readonly #holders = new Map<Buffer, number>();

  hold({ buffers }: Output): void {
    for (const buffer of buffers) {
      const holders = this.#holders.get(buffer) ?? 0;
      if (holders === 0) this.bytes += buffer.length;
      this.#holders.set(buffer, holders + 1);
    }
  }

  release({ buffers }: Output): void {
    for (const buffer of buffers) {
      const holders = (this.#holders.get(buffer) ?? 1) - 1;
      if (holders > 0) this.#holders.set(buffer, holders);
      else if (this.#holders.delete(buffer)) this.bytes -= buffer.length;
    }
  }
}

export interface LinkHost {
  readonly backlogs: Backlogs;
  closed(link: Link, reason: CloseReason): void;
}

export const sizeOf = ({ buffers }: Output): number => buffers.reduce((sum, { length }) => sum + length, 0);

/** One connection to the publish port. There is one for each minion, so it holds little unless it falls behind. */
export class Link {
  readonly socket: Socket;
  readonly reader = new SubscriberReader();
  readonly openedAt = Math.round(performance.now());
  /** Its number, once the master has been told of it. */
  connection = 0;
  admitted = false;
  /** The sequence of the last publication of which the socket was given any part. */
  lastWritten = 0;
  /** Publications of which the socket has been given nothing yet. */
  unwritten = 0;
  backlogBytes = 0;
  /** Writes that had to wait, and have been completed. */
  lateWrites = 0;
  /** Only while the kernel has no room. The first is the one being written. */
  #backlog: Output[] | undefined;
  readonly #host: LinkHost;

  constructor(socket: Socket, host: LinkHost) {
    this.socket = socket;
    this.#host = host;
  }

  get isBehind(): boolean {
    return this.#backlog !== undefined;
  }

  send(output: Output): void {
    if (this.#backlog) this.unwritten += output.publications;
    else if (this.#write(output)) return;
    this.#backlog ??= [];
    this.#backlog.push(output);
    this.backlogBytes += sizeOf(output);
    this.#host.backlogs.hold(output);
    this.#host.backlogs.links.add(this);
  }

  /** Without a reset, which could be lost and leave a minion deaf: the kernel goes on trying to deliver the close. */
  close(reason: CloseReason): void {
    this.socket.destroy();
    for (const output of this.#backlog ?? []) this.#host.backlogs.release(output);
    this.#catchUp();
    this.#host.closed(this, reason);
  }

  /** Whether nothing is left to wait for. */
  #write({ buffers, sequence }: Output): boolean {
    const { socket } = this;
    if (!socket.writable) return true;
    if (sequence > 0) this.lastWritten = sequence;
    if (buffers.length > 1) socket.cork();
    for (const buffer of buffers) socket.write(buffer);
    socket.uncork();
    if (socket.writableLength === 0) return true;
    // A callback on every write would cost each subscriber that keeps up.
    socket.write(EMPTY, () => this.#resume());
    return false;
  }

  #resume(): void {
    const backlog = this.#backlog;
    if (!backlog || !this.socket.writable) return;
    this.lateWrites += 1;
    for (let done = backlog.shift(); done; done = backlog.shift()) {
      this.backlogBytes -= sizeOf(done);
      this.#host.backlogs.release(done);
      const [next] = backlog;
      this.unwritten -= next?.publications ?? 0;
      if (next && !this.#write(next)) return;
    }
    this.#catchUp();
  }

  #catchUp(): void {
    this.#backlog = undefined;
    this.#host.backlogs.links.delete(this);
  }
}
