import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { type ThrottledLog, throttled } from "../../observability/log.js";
import type { Counter } from "../../observability/metrics.js";
import type { LimitName } from "../../observability/refusals.js";
import type { Runtime } from "../../observability/runtime.js";
import { connectionLimit, descriptorLimit } from "../../os/descriptors.js";
import { listenOnPath } from "../../os/unix-socket.js";
import { unmapped } from "../../util/hosts.js";
import { heartbeatTimeoutMs, PING } from "../zmtp.js";
import { type CloseReason, Connection, type ConnectionHost, type ReplyParts, type Requester } from "./connection.js";
import { Lobby } from "./lobby.js";
import { localRequestPath } from "./local-socket.js";

const TICK_MS = 250;
const PACKET_BYTES = 1400;

export interface RequestHandler {
  /** Never throws or rejects. */
  request(body: Buffer, peer: Requester): ReplyParts | Promise<ReplyParts>;
  /** Whether a large request from an unauthenticated peer starts as only a signed-in minion's can. */
  vouches(preview: Buffer, peer: Requester): boolean;
  /** The reply to a request that is past a limit. */
  refusal(preview: Buffer, message: string): ReplyParts;
  opened(): void;
  closed(peer: Requester): void;
}

type Parts = Pick<Runtime, "config" | "log" | "metrics" | "refusals">;

/** Memory set aside for unfinished requests, oldest holder first. */
class Budget {
  readonly holders = new Map<Connection, number>();
  usedBytes = 0;

  take(connection: Connection, bytes: number): void {
    this.holders.set(connection, bytes);
    this.usedBytes += bytes;
  }

  release(connection: Connection): void {
    this.usedBytes -= this.holders.get(connection) ?? 0;
    this.holders.delete(connection);
  }
}

/** The request port: accepts connections and keeps them within the limits on number, memory and time. */
export class RequestListener {
  readonly maxConnections: number;
  /** Connections since the start. */
  accepted = 0;
  readonly #parts: Parts;
  readonly #closes: Counter;
  readonly #warn: ThrottledLog;
  /** Both oldest first. Unproven peers have shown no key, and are the first to be evicted. */
  readonly #unproven = new Set<Connection>();
  readonly #proven = new Set<Connection>();
  readonly #unprovenBudget = new Budget();
  readonly #provenBudget = new Budget();
  readonly #host: ConnectionHost;
  readonly #lobby = new Lobby();
  readonly #servers: Server[] = [];
  #timer: NodeJS.Timeout | undefined;
  readonly #handler: RequestHandler;

  constructor(parts: Parts, handler: RequestHandler) {
    const { config, log, metrics } = parts;
    this.#parts = parts;
    this.#handler = handler;
    this.#warn = throttled(log);
    this.maxConnections = Math.min(config.brine.limits.connections || Infinity, connectionLimit());
    this.#closes = metrics.counter("brine_request_closes_total", "Closed request connections.", ["reason"]);
    metrics.sampleGauge("brine_request_connections", "Open connections on the request port.", () => this.size);
    this.#host = {
      admit: (connection, bytes, preview) => this.#admit(connection, bytes, preview),
      request: (body, connection) => this.#serve(body, connection),
      proved: (connection) => {
        this.#unproven.delete(connection);
        this.#proven.add(connection);
      },
      closed: (connection, reason, detail) => this.#forget(connection, reason, detail),
    };
  }

  get size(): number {
    return this.#unproven.size + this.#proven.size;
  }

  /** Rejects with the bind's own error, and can then be called again. */
  async listen(host: string): Promise<void> {
    const { ret_port, zmq_backlog, tcp_keepalive, tcp_keepalive_idle } = this.#parts.config.salt;
    const keepAliveInitialDelay = Math.max(0, tcp_keepalive_idle) * 1000;
    const options = { pauseOnConnect: true, noDelay: true, keepAlive: tcp_keepalive, keepAliveInitialDelay };
    const server = createServer(options, (socket) => {
      const { remoteAddress = "", localAddress } = socket;
      this.#lobby.add(this.#accept(socket, unmapped(remoteAddress)), remoteAddress === localAddress);
    });
    // A fleet reconnects all at once, and a connection that does not fit the queue waits seconds for its next try.
    await once(server.listen({ host, port: ret_port, backlog: Math.max(zmq_backlog, 65_535) }), "listening");
    this.#keep(server);
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  async listenLocally(): Promise<void> {
    const server = createServer((socket) => this.#accept(socket, "local").greet());
    await listenOnPath(server, localRequestPath(this.#parts.config));
    this.#keep(server);
  }

  /** Takes no more connections, and closes each open one once it has nothing in flight, or at the deadline. */
  async stop(deadline: AbortSignal): Promise<void> {
    for (const server of this.#servers) server.close();
    clearInterval(this.#timer);
    await this.closeWhenIdle("shutdown", deadline);
  }

  async closeWhenIdle(reason: CloseReason, deadline: AbortSignal): Promise<void> {
    let open = [...this.#unproven, ...this.#proven];
    do {
      // The first wait lets requests that already sit in the kernel be read.
      await sleep(10);
      for (const connection of open) {
        const busy = connection.openRequests > 0 || (connection.reader.handshaken && connection.midTransfer);
        if (!busy || deadline.aborted) connection.close(reason);
      }
      open = open.filter((connection) => !connection.closed);
    } while (open.length > 0);
  }

  #keep(server: Server): void {
    server.on("error", (error) => this.#warn("accept", { err: error }, "the request port could not accept"));
    this.#servers.push(server);
  }

  #accept(socket: Socket, address: string): Connection {
    this.accepted += 1;
    this.#handler.opened();
    if (this.size >= this.maxConnections) {
      const what = `the request port is at ${this.maxConnections} connections, so an idle one was closed`;
      this.#parts.refusals.pastLimit("connections", `${what}; the descriptor limit is ${descriptorLimit()}`);
      this.#evictionCandidate()?.close("evicted");
    }
    const connection = new Connection(socket, address, this.#host);
    this.#unproven.add(connection);
    return connection;
  }

  /** A minion whose idle connection is closed opens another when it needs one. */
  #evictionCandidate(): Connection | undefined {
    // With few unproven peers, the oldest may be a caller that arrived a moment ago.
    const groups = this.#unproven.size * 10 >= this.size ? [this.#unproven, this.#proven] : [this.#proven];
    for (const group of groups) {
      for (const connection of group) {
        if (connection.openRequests === 0 && !(connection.proven && connection.midTransfer)) return connection;
      }
    }
    return this.#unproven.values().next().value ?? this.#proven.values().next().value;
  }

  #admit(connection: Connection, bytes: number, preview: Buffer): ReplyParts | undefined {
    if (bytes < 1024) return undefined;
    const limits = this.#parts.config.brine.limits;
    const refuse = (limit: LimitName, what: string): ReplyParts =>
      this.#handler.refusal(
        preview,
        this.#parts.refusals.pastLimit(limit, what, { address: connection.address, bytes }),
      );
    if (bytes > limits.request_bytes) return refuse("request_bytes", "a request is too large");
    if (!connection.proven && bytes <= limits.unproven_request_bytes) {
      if (bytes > PACKET_BYTES) this.#reserveUnproven(connection, bytes);
      return undefined;
    }
    if (!connection.proven && !this.#handler.vouches(preview, connection)) {
      return refuse("unproven_request_bytes", "a request is too large for a peer that has shown no key");
    }
    if (this.#provenBudget.usedBytes + bytes <= limits.buffered_bytes) this.#provenBudget.take(connection, bytes);
    // A minion that fills the budget must not keep out the ordinary requests of all others.
    else if (bytes <= limits.unproven_request_bytes) this.#reserveUnproven(connection, bytes);
    else return refuse("buffered_bytes", "unfinished requests hold too much memory");
    return undefined;
  }

  /** A request that has to wait, as for a worker, holds its memory until it is answered. */
  #serve(body: Buffer, connection: Connection): ReplyParts | Promise<ReplyParts> {
    const heldBytes = this.#provenBudget.holders.get(connection) ?? 0;
    this.#release(connection);
    const answer = this.#handler.request(body, connection);
    if (heldBytes === 0 || !(answer instanceof Promise)) return answer;
    this.#provenBudget.usedBytes += heldBytes;
    return answer.finally(() => {
      this.#provenBudget.usedBytes -= heldBytes;
    });
  }

  /** The oldest holders are evicted, not the newcomer: otherwise a few unproven peers could keep every minion out. */
  #reserveUnproven(connection: Connection, bytes: number): void {
    for (const oldest of this.#unprovenBudget.holders.keys()) {
      if (this.#unprovenBudget.usedBytes + bytes <= this.#parts.config.brine.limits.unproven_buffered_bytes) break;
      const what = "unfinished requests of peers that have shown no key hold too much memory";
      this.#parts.refusals.pastLimit("unproven_buffered_bytes", what, { address: oldest.address });
      oldest.close("evicted");
    }
    this.#unprovenBudget.take(connection, bytes);
  }

  #release(connection: Connection): void {
    this.#unprovenBudget.release(connection);
    this.#provenBudget.release(connection);
  }

  #tick(): void {
    const { handshake_seconds, stalled_request_seconds } = this.#parts.config.brine.limits;
    const ticks = (ms: number): number => Math.ceil(ms / TICK_MS);
    const pingTicks = ticks(heartbeatTimeoutMs(this.#parts.config)) || Infinity;
    for (const group of [this.#unproven, this.#proven]) {
      for (const connection of group) {
        if (!connection.greeted) continue;
        connection.silentTicks += 1;
        if (!connection.reader.handshaken) {
          if (++connection.ageTicks <= ticks(handshake_seconds * 1000)) continue;
          this.#timeOut(connection, "handshake_seconds", "handshake-timeout", "a peer did not finish its greeting");
        } else if (connection.openRequests > 0) connection.silentTicks = 0;
        else if (connection.midTransfer) {
          if (connection.silentTicks <= ticks(stalled_request_seconds * 1000)) continue;
          this.#timeOut(connection, "stalled_request_seconds", "stalled", "a peer stopped in mid-request or mid-reply");
        } else if (connection.reader.answersPings) {
          // Pings keep idle proxies from cutting the link, and show which peers have vanished.
          if (connection.silentTicks === pingTicks) connection.send(PING);
          else if (connection.silentTicks > 2 * pingTicks) connection.close("heartbeat-missed");
        }
      }
    }
  }

  #timeOut(connection: Connection, limit: LimitName, reason: CloseReason, what: string): void {
    this.#parts.refusals.pastLimit(limit, what, { address: connection.address });
    connection.close(reason);
  }

  #forget(connection: Connection, reason: CloseReason, detail?: string): void {
    this.#unproven.delete(connection);
    this.#proven.delete(connection);
    this.#release(connection);
    this.#closes.labels(reason).inc();
    if (detail) this.#warn(reason, { address: connection.address, detail }, "closed stray traffic on the request port");
    this.#handler.closed(connection);
  }
}
