import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../../config/config.js";
import { type Logger, type ThrottledLog, throttled } from "../../observability/log.js";
import type { Counter, Metrics } from "../../observability/metrics.js";
import type { LimitName, Refusals } from "../../observability/refusals.js";
import { connectionLimit, descriptorLimit } from "../../os/descriptors.js";
import { listenOnPath } from "../../os/unix-socket.js";
import { unmapped } from "../../util/hosts.js";
import { type CloseReason, Connection, type ConnectionHost, type ReplyParts, type Requester } from "./connection.js";
import { localRequestPath } from "./local-socket.js";

const TICK_MS = 250;
const PACKET_BYTES = 1400;

export interface RequestHandler {
  /** Never throws or rejects. */
  request(body: Buffer, peer: Requester): ReplyParts | Promise<ReplyParts>;
  /** Whether a large request from a stranger starts as only a signed-in minion's can. */
  vouches(preview: Buffer, peer: Requester): boolean;
  /** The reply to a request that is past a limit. */
  refusal(preview: Buffer, message: string): ReplyParts;
  opened(): void;
  closed(peer: Requester): void;
}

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
  readonly #config: Config;
  readonly #refusals: Refusals;
  readonly #closes: Counter;
  readonly #warn: ThrottledLog;
  /** Both oldest first. Strangers have shown no key, and are the first to make room. */
  readonly #strangers = new Set<Connection>();
  readonly #proven = new Set<Connection>();
  readonly #strangersBudget = new Budget();
  readonly #provenBudget = new Budget();
  readonly #host: ConnectionHost;
  readonly #servers: Server[] = [];
  #timer: NodeJS.Timeout | undefined;
  readonly #handler: RequestHandler;

  constructor(
    { config, log, metrics, refusals }: { config: Config; log: Logger; metrics: Metrics; refusals: Refusals },
    handler: RequestHandler,
  ) {
    this.#handler = handler;
    this.#config = config;
    this.#refusals = refusals;
    this.#warn = throttled(log);
    this.maxConnections = Math.min(config.brine.limits.connections || Infinity, connectionLimit());
    this.#closes = metrics.counter("brine_request_closes_total", "Closed request connections.", ["reason"]);
    metrics.sampleGauge("brine_request_connections", "Open connections on the request port.", () => this.size);
    this.#host = {
      admit: (connection, bytes, preview) => this.#admit(connection, bytes, preview),
      request: (body, connection) => this.#serve(body, connection),
      proved: (connection) => {
        this.#strangers.delete(connection);
        this.#proven.add(connection);
      },
      closed: (connection, reason, detail) => this.#forget(connection, reason, detail),
    };
  }

  get size(): number {
    return this.#strangers.size + this.#proven.size;
  }

  /** Rejects with the bind's own error, and can then be called again. */
  async listen(host: string): Promise<void> {
    const { ret_port, zmq_backlog, tcp_keepalive, tcp_keepalive_idle } = this.#config.salt;
    const keepAliveInitialDelay = Math.max(0, tcp_keepalive_idle) * 1000;
    const server = createServer({ noDelay: true, keepAlive: tcp_keepalive, keepAliveInitialDelay }, (socket) =>
      this.#accept(socket, unmapped(socket.remoteAddress ?? "")),
    );
    // A fleet reconnects all at once, and a connection that does not fit the queue waits seconds for its next try.
    await once(server.listen({ host, port: ret_port, backlog: Math.max(zmq_backlog, 65_535) }), "listening");
    this.#keep(server);
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  async listenLocally(): Promise<void> {
    const server = createServer((socket) => this.#accept(socket, "local"));
    await listenOnPath(server, localRequestPath(this.#config));
    this.#keep(server);
  }

  /** Takes no more connections, and closes each open one once it has nothing in flight, or at the deadline. */
  async stop(deadline: AbortSignal): Promise<void> {
    for (const server of this.#servers) server.close();
    clearInterval(this.#timer);
    await this.closeWhenIdle("shutdown", deadline);
  }

  async closeWhenIdle(reason: CloseReason, deadline: AbortSignal): Promise<void> {
    let open = [...this.#strangers, ...this.#proven];
    do {
      // The first wait lets requests that already sit in the kernel be read.
      await sleep(10);
      for (const connection of open) {
        const busy = connection.openRequests > 0 || (connection.handshaken && connection.owesBytes);
        if (!busy || deadline.aborted) connection.close(reason);
      }
      open = open.filter((connection) => !connection.closed);
    } while (open.length > 0);
  }

  #keep(server: Server): void {
    server.on("error", (error) => this.#warn("accept", { err: error }, "the request port could not accept"));
    this.#servers.push(server);
  }

  #accept(socket: Socket, address: string): void {
    this.accepted += 1;
    this.#handler.opened();
    if (this.size >= this.maxConnections) {
      const what = `the request port is at ${this.maxConnections} connections, so an idle one was closed`;
      this.#refusals.pastLimit("connections", `${what}; the descriptor limit is ${descriptorLimit()}`);
      this.#leastNeeded()?.close("evicted");
    }
    this.#strangers.add(new Connection(socket, address, this.#host));
  }

  /** A minion whose idle connection is closed opens another when it needs one. */
  #leastNeeded(): Connection | undefined {
    // With few strangers, the oldest may be a caller that arrived a moment ago.
    const groups = this.#strangers.size * 10 >= this.size ? [this.#strangers, this.#proven] : [this.#proven];
    for (const group of groups) {
      for (const connection of group) {
        if (connection.openRequests === 0 && !(connection.proven && connection.owesBytes)) return connection;
      }
    }
    return this.#strangers.values().next().value ?? this.#proven.values().next().value;
  }

  #admit(connection: Connection, bytes: number, preview: Buffer): ReplyParts | undefined {
    if (bytes < 1024) return undefined;
    const limits = this.#config.brine.limits;
    const refuse = (limit: LimitName, what: string): ReplyParts =>
      this.#handler.refusal(preview, this.#refusals.pastLimit(limit, what, { address: connection.address, bytes }));
    if (bytes > limits.request_bytes) return refuse("request_bytes", "a request is too large");
    if (!connection.proven && bytes <= limits.unproven_request_bytes) {
      if (bytes > PACKET_BYTES) this.#reserveForStranger(connection, bytes);
      return undefined;
    }
    if (!connection.proven && !this.#handler.vouches(preview, connection)) {
      return refuse("unproven_request_bytes", "a request is too large for a peer that has shown no key");
    }
    if (this.#provenBudget.usedBytes + bytes <= limits.buffered_bytes) this.#provenBudget.take(connection, bytes);
    // A minion that fills the budget must not keep out the ordinary requests of all others.
    else if (bytes <= limits.unproven_request_bytes) this.#reserveForStranger(connection, bytes);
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

  /** The oldest holders go, not the newcomer: otherwise a few strangers could keep every minion out. */
  #reserveForStranger(connection: Connection, bytes: number): void {
    for (const oldest of this.#strangersBudget.holders.keys()) {
      if (this.#strangersBudget.usedBytes + bytes <= this.#config.brine.limits.unproven_buffered_bytes) break;
      const what = "unfinished requests of peers that have shown no key hold too much memory";
      this.#refusals.pastLimit("unproven_buffered_bytes", what, { address: oldest.address });
      oldest.close("evicted");
    }
    this.#strangersBudget.take(connection, bytes);
  }

  #release(connection: Connection): void {
    this.#strangersBudget.release(connection);
    this.#provenBudget.release(connection);
  }

  #tick(): void {
    const { handshake_seconds, stalled_request_seconds } = this.#config.brine.limits;
    const ticks = (ms: number): number => Math.ceil(ms / TICK_MS);
    const { zmq_heartbeat_ivl, zmq_heartbeat_timeout } = this.#config.salt;
    const pingTicks = zmq_heartbeat_ivl > 0 && zmq_heartbeat_timeout > 0 ? ticks(zmq_heartbeat_timeout) : Infinity;
    for (const group of [this.#strangers, this.#proven]) {
      for (const connection of group) {
        connection.silentTicks += 1;
        if (!connection.handshaken) {
          if (++connection.ageTicks <= ticks(handshake_seconds * 1000)) continue;
          this.#timeOut(connection, "handshake_seconds", "handshake-timeout", "a peer did not finish its greeting");
        } else if (connection.openRequests > 0) connection.silentTicks = 0;
        else if (connection.owesBytes) {
          if (connection.silentTicks <= ticks(stalled_request_seconds * 1000)) continue;
          this.#timeOut(connection, "stalled_request_seconds", "stalled", "a peer stopped in mid-request or mid-reply");
        } else if (connection.answersPings) {
          // Pings keep idle proxies from cutting the link, and show which peers have vanished.
          if (connection.silentTicks === pingTicks) connection.ping();
          else if (connection.silentTicks > 2 * pingTicks) connection.close("heartbeat-missed");
        }
      }
    }
  }

  #timeOut(connection: Connection, limit: LimitName, reason: CloseReason, what: string): void {
    this.#refusals.pastLimit(limit, what, { address: connection.address });
    connection.close(reason);
  }

  #forget(connection: Connection, reason: CloseReason, detail?: string): void {
    this.#strangers.delete(connection);
    this.#proven.delete(connection);
    this.#release(connection);
    this.#closes.labels(reason).inc();
    if (detail) this.#warn(reason, { address: connection.address, detail }, "closed stray traffic on the request port");
    this.#handler.closed(connection);
  }
}
