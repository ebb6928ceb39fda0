import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { connectionLimit } from "../../../os/descriptors.js";
import { unmapped } from "../../../util/hosts.js";
import { SIGNATURE, ZmtpError } from "../../zmtp.js";
import type { CloseReason, Closure, DaemonMessage, DaemonOptions } from "../daemon-protocol.js";
import { Backlogs, Link, type LinkHost } from "./link.js";
import { OldLibzmq } from "./old-libzmq.js";

/** A large fleet is reported in batches, so that a job which it missed is sealed once for many of its minions. */
const REPORT_DELAY = { msPerSubscriber: 0.02, mostMs: 20 };

interface ListenerEvents {
  report(message: DaemonMessage): void;
  watchdogSubscribed(link: Link): void;
}

/** Accepts the connections of the publish port, and tells the master which of them subscribe and close. */
export class PublishListener implements LinkHost {
  readonly backlogs = new Backlogs();
  /** Those that the master has been told of, by their numbers. */
  readonly subscribers = new Map<number, Link>();
  watchdog: Link | undefined;
  /** Peers that were turned away before they subscribed. */
  strays = 0;

  readonly #options: DaemonOptions;
  readonly #watchdogName: string;
  readonly #events: ListenerEvents;
  readonly #server: Server;
  readonly #maxConnections = connectionLimit();
  /** Those that have not subscribed yet, oldest first. */
  readonly #greeting = new Set<Link>();
  readonly #oldLibzmq = new OldLibzmq<Link>();
  readonly #arrivals = new Set<Link>();
  #closures: Closure[] = [];
  #nextConnection: number;
  #reportTimer: NodeJS.Timeout | undefined;

  constructor(options: DaemonOptions, watchdogName: string, events: ListenerEvents) {
    this.#options = options;
    this.#watchdogName = watchdogName;
    this.#events = events;
    this.#nextConnection = options.firstConnection;
    const { keepAlive, keepAliveIdleMs: keepAliveInitialDelay } = options;
    this.#server = createServer({ noDelay: true, keepAlive, keepAliveInitialDelay }, (socket) => this.#accept(socket));
  }

  get size(): number {
    return this.#greeting.size + this.#arrivals.size + this.subscribers.size;
  }

  /** Resolves with the address that was bound. */
  async listen(): Promise<string> {
    const { host, port, acceptQueue } = this.#options;
    await once(this.#server.listen({ host, port, backlog: acceptQueue }), "listening");
    // The watchdog's probes find out whether a failure to accept lasts.
    this.#server.on("error", () => {});
    return (this.#server.address() as AddressInfo).address;
  }

  stopAccepting(): void {
    this.#server.close();
  }

  closeOverdueGreetings(): void {
    for (const link of this.#greeting) {
      if (performance.now() - link.openedAt < this.#options.handshakeMs) return;
      link.close("timeout");
    }
  }

  closed(link: Link, reason: CloseReason): void {
    const { name, revision } = link.reader;
    if (name !== undefined) this.#oldLibzmq.noteClose(link, name);
    if (this.#greeting.delete(link) || this.#arrivals.delete(link)) this.strays += Number(reason !== "closed");
    if (!this.subscribers.delete(link.connection)) return;
    if (name !== undefined && revision === 2 && reason === "closed") {
      this.#oldLibzmq.noteHangUp(name, peerOf(link).address, performance.now() - link.openedAt, performance.now());
    }
    const { connection, lastWritten, unwritten } = link;
    this.#closures.push({ connection, reason, lastWritten, unwritten });
    this.#reportSoon();
  }

  reportChanges(): void {
    clearTimeout(this.#reportTimer);
    this.#reportTimer = undefined;
    const arrivals = [...this.#arrivals].map((link) => {
      link.connection = this.#nextConnection++;
      this.subscribers.set(link.connection, link);
      const { name: id, topics } = link.reader;
      return { connection: link.connection, id, ...peerOf(link), topics };
    });
    const closures = this.#closures;
    this.#arrivals.clear();
    this.#closures = [];
    if (arrivals.length + closures.length > 0) this.#events.report({ type: "changes", arrivals, closures });
  }

  #reportSoon(): void {
    const delayMs = Math.min(REPORT_DELAY.mostMs, this.size * REPORT_DELAY.msPerSubscriber);
    this.#reportTimer ??= setTimeout(() => this.reportChanges(), delayMs);
  }

  #accept(socket: Socket): void {
    const link = new Link(socket, this);
    const close = (): void => link.close("closed");
    socket.on("error", close).on("end", close);
    socket.on("data", (chunk) => this.#read(link, chunk));
    this.#greeting.add(link);
    // Peers that say nothing must not keep minions out. If there is none, it is the newcomer that goes.
    if (this.size > this.#maxConnections) this.#greeting.keys().next().value?.close("dropped");
    if (socket.writable) socket.write(SIGNATURE);
  }

  #read(link: Link, chunk: Buffer): void {
    try {
      const reply = link.reader.push(chunk, (nameBytes) =>
        this.#oldLibzmq.recognise(link, peerOf(link).address, nameBytes, performance.now()),
      );
      if (reply) link.socket.write(reply);
    } catch (error) {
      if (!(error instanceof ZmtpError)) throw error;
      link.close("protocol");
    }
    if (link.reader.topics.length === 0 || !this.#greeting.delete(link)) return;
    const { name, revision } = link.reader;
    if (name !== undefined && revision === 2) this.#oldLibzmq.disprove(name);
    if (name === this.#watchdogName) {
      this.watchdog?.close("closed");
      this.watchdog = link;
      this.#events.watchdogSubscribed(link);
    } else {
      this.#arrivals.add(link);
      this.#reportSoon();
    }
  }
}

export function peerOf({ socket }: Link): { address: string; port: number } {
  return { address: unmapped(socket.remoteAddress ?? ""), port: socket.remotePort ?? 0 };
}
