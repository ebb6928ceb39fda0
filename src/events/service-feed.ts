import type { Socket } from "node:net";
import type { Backlog, Taken } from "./backlog.js";
import { encodeRecord } from "./saved-backlog.js";

/** The messages from a service, a byte each. The other end is python/brine_salt/feed.py. */
const Code = { next: 0x4e, taken: 0x54, done: 0x44, failed: 0x46, halted: 0x48, begun: 0x2b, finished: 0x2d } as const;
const BATCH = { events: 32, bytes: 1024 * 1024 };
/** An engine that has run for this long without reading events is not one that does. */
const NO_READER_AFTER_MS = 60_000;

/**
 * Hands a backlog to one service as it asks for more. The service confirms each event just before it acts on it, so
 * after its death exactly the unconfirmed ones go to its successor.
 */
export class EventFeed {
  readonly backlog: Backlog;
  readonly #alwaysReads: boolean;
  readonly #onChange: () => void;
  #socket: Socket | undefined;
  #unconfirmed: Taken[] = [];
  #wantsMore = false;
  #acting: Taken["entry"][] = [];
  /** Runner and wheel reactions, which go on beside the reading. */
  #unfinished = 0;
  #isHeld = false;
  #hasHalted = false;
  #isRetired = false;
  #isSendDue = false;
  #hasRead: boolean;
  #unreadSince: number | undefined;
  #lastActivityAt = 0;

  constructor(backlog: Backlog, alwaysReads: boolean, onChange: () => void) {
    this.#onChange = onChange;
    this.backlog = backlog;
    this.#alwaysReads = alwaysReads;
    this.#hasRead = backlog.size > 0;
  }

  get isHeld(): boolean {
    return this.#isHeld;
  }

  /** Whether a running service has events left. */
  get isCatchingUp(): boolean {
    return this.#socket !== undefined && this.hasWork;
  }

  /** Whether a running service has events that it has not acted on, or, once held, has yet to halt. */
  get isReading(): boolean {
    if (!this.#socket) return false;
    return this.#isHeld ? !this.#hasHalted : this.backlog.ready > 0 || !this.#wantsMore;
  }

  get isAttached(): boolean {
    return this.#socket !== undefined;
  }

  get hasReactionsLeft(): boolean {
    return this.#unfinished > 0;
  }

  /** Whether stopping the service now would interrupt something. */
  get isBusy(): boolean {
    return this.#socket !== undefined && (this.#unfinished > 0 || !(this.#isHeld ? this.#hasHalted : this.#wantsMore));
  }

  /** Whether the service is known to read events, and has some left to take or finish. */
  get hasWork(): boolean {
    return this.#isReader && (this.backlog.ready > 0 || this.isBusy);
  }

  /** How many events the end of the master would cost: those that wait, and those that the service has in hand. */
  get atStake(): number {
    return this.#isReader ? this.backlog.size + Math.max(this.#unfinished, this.#acting.length) : 0;
  }

  /** For how long events have waited with no message from the service. */
  get silentMs(): number {
    const isAwaited = this.#socket !== undefined && !this.#wantsMore && this.backlog.size > 0;
    return isAwaited ? performance.now() - this.#lastActivityAt : 0;
  }

  /** Gives whether `onDone` will be called. */
  add(sender: string, event: Buffer, onDone?: () => void): boolean {
    if (this.#unreadSince !== undefined && performance.now() - this.#unreadSince > NO_READER_AFTER_MS) {
      for (const _ of this.backlog.drain());
      return false;
    }
    const isAwaited = this.#isReader;
    if (!this.backlog.add(sender, event, { onDone: isAwaited ? onDone : undefined })) {
      if (isAwaited) this.backlog.noteLoss("full", { sender });
      return false;
    }
    if (this.#wantsMore && !this.#isSendDue) {
      // The events of one turn of the loop leave in one write.
      this.#isSendDue = true;
      setImmediate(() => this.send());
    }
    return isAwaited;
  }

  /** Events are kept for a reader for as long as it is down. */
  noteRunning(isRunning: boolean): void {
    if (this.#alwaysReads || this.#socket) return;
    if (isRunning) this.#unreadSince ??= performance.now();
    else if (this.#hasRead) this.#unreadSince = undefined;
  }

  attach(socket: Socket, firstCodes: Buffer): void {
    this.detach();
    this.#socket = socket;
    this.#hasRead = true;
    this.#unreadSince = undefined;
    socket.on("data", (codes: Buffer) => this.#receive(codes));
    socket.on("close", () => this.#socket === socket && this.detach());
    if (this.#isHeld) socket.end();
    this.#receive(firstCodes);
  }

  detach(): void {
    if (!this.#socket) return;
    this.#socket.destroy();
    this.#socket = undefined;
    this.backlog.putBack(this.#unconfirmed.splice(0));
    this.backlog.noteLoss("interrupted", { count: Math.max(this.#unfinished, this.#endActing()) });
    [this.#unfinished, this.#wantsMore, this.#hasHalted] = [0, false, false];
    this.noteRunning(true);
    this.#onChange();
  }

  /** The service finishes the event that it is on, and takes no other. */
  hold(): void {
    this.#isHeld = true;
    this.#socket?.end();
  }

  /** Holds this service for good, which may still finish its reactions. Gives the feed for the one that replaces it. */
  retire(): EventFeed {
    this.#isRetired = true;
    this.hold();
    const successor = new EventFeed(this.backlog, this.#alwaysReads, this.#onChange);
    successor.#hasRead = this.#hasRead;
    return successor;
  }

  /** For the process that follows the one that was held. */
  release(): void {
    this.detach();
    this.#isHeld = false;
  }

  get #isReader(): boolean {
    return this.#alwaysReads || this.#hasRead;
  }

  /** Gives the number of events that the service was acting on. */
  #endActing(): number {
    const entries = this.#acting.splice(0);
    for (const { onDone } of entries) onDone?.();
    return entries.length;
  }

  #receive(codes: Buffer): void {
    this.#lastActivityAt = performance.now();
    for (const code of codes) {
      if (code === Code.begun) this.#unfinished++;
      else if (code === Code.finished) this.#unfinished--;
      else if (code === Code.next) this.#wantsMore = true;
      else if (code === Code.halted) this.#hasHalted = true;
      else if (code === Code.done) this.#endActing();
      else if (code === Code.failed) this.backlog.noteLoss("interrupted", { count: this.#endActing() });
      else if (code === Code.taken) {
        const taken = this.#unconfirmed.shift();
        if (!taken) continue;
        this.backlog.settle(taken);
        this.#acting.push(taken.entry);
      }
    }
    if (this.#isRetired && this.#hasHalted) this.backlog.putBack(this.#unconfirmed.splice(0));
    this.send();
    this.#onChange();
  }

  /** Only on request: a write to a dead service would close the socket with its last confirmations unread. */
  send(): void {
    this.#isSendDue = false;
    if (!this.#wantsMore || !this.#socket?.writable) return;
    const records: Buffer[] = [];
    let bytes = 0;
    for (let left = Math.min(this.backlog.ready, BATCH.events); left > 0 && bytes < BATCH.bytes; left--) {
      const taken = this.backlog.take();
      if (!taken) break;
      this.#unconfirmed.push(taken);
      records.push(encodeRecord(taken));
      bytes += taken.bytes.length;
    }
    if (records.length === 0) return;
    this.#wantsMore = false;
    this.#lastActivityAt = performance.now();
    this.#socket.write(Buffer.concat([Buffer.of(records.length), ...records]));
  }
}
