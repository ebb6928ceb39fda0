import { EventEmitter, once } from "node:events";
import { chmodSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import type { Counter } from "../observability/metrics.js";
import type { Runtime } from "../observability/runtime.js";
import { listenOnPath } from "../os/unix-socket.js";
import { BrineError } from "../util/errors.js";
import { Fields } from "../wire/fields.js";
import { MsgpackError } from "../wire/scan.js";
import type { EventBus } from "./bus.js";
import {
  type BusEvent,
  encodeFrame,
  FrameError,
  FrameReader,
  type Framing,
  PUB_SOCKET,
  PULL_SOCKET,
} from "./frames.js";
import { Listener } from "./listener.js";
import { Spool } from "./spool.js";

/** Stock `salt` and salt-api take these files for the sign that a master runs. */
const MARKERS = ["publish_pull.ipc", "workers.ipc"];
const MAX_SOCKET_PATH_BYTES = 107;
const FLUSH_ABOVE_BYTES = 256 * 1024;

interface Parts extends Pick<Runtime, "config" | "log" | "metrics" | "refusals" | "followConfig"> {
  bus: EventBus;
  framing: Framing;
}

/** Salt's two event sockets: what is written to one is copied to every reader of the other. */
export class EventSockets extends EventEmitter<{ written: [event: BusEvent, writer: Socket] }> {
  readonly #servers: Server[] = [];
  readonly #listeners = new Set<Listener>();
  readonly #spool: Spool;
  readonly #writers = new Set<Socket>();
  readonly #maxBacklogBytes: number;
  readonly #closes: Counter;
  #batch: Buffer[] = [];
  #batchBytes = 0;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    super();
    this.#parts = parts;
    const { config, metrics, bus } = parts;
    this.#spool = new Spool(config.salt.cachedir, parts.log);
    this.#maxBacklogBytes = Math.max(
      config.brine.limits.event_backlog_bytes,
      Number(config.salt.ipc_write_buffer) || 0,
    );
    this.#closes = metrics.counter("brine_event_listener_closes_total", "Closed event listeners.", ["reason"]);
    this.#closes.labels("slow-consumer").inc(0); // A series that first appears at 1 shows no increase.
    metrics.sampleGauge("brine_event_listeners", "Programs reading the event bus.", () => this.#listeners.size);
    bus.on("event", (event) => this.#queue(event));
  }

  /** The caller holds the lock on `sock_dir`, so whatever lies there is a dead master's. */
  async listen(): Promise<void> {
    const { sock_dir } = this.#parts.config.salt;
    await this.#serve(PUB_SOCKET, (socket) => this.#addListener(socket));
    this.#parts.followConfig(({ salt, raw }) => {
      // As under Salt, users who may publish must be able to read the returns; sock_dir's own mode guards the rest.
      const sharedWithUsers = salt.publisher_acl.size > 0 || raw.has("external_auth");
      return () => chmodSync(join(sock_dir, PUB_SOCKET), sharedWithUsers ? 0o660 : 0o600);
    });
    await this.#serve(PULL_SOCKET, (socket) => this.#addWriter(socket));
    for (const name of MARKERS) {
      rmSync(join(sock_dir, name), { force: true });
      writeFileSync(join(sock_dir, name), "", { mode: 0o600, flag: "wx" });
    }
  }

  /** Listeners get what has been fired so far, unless they have not read it by the deadline. */
  async stop(deadline: AbortSignal): Promise<void> {
    if (this.#servers.length === 0) return;
    for (const name of MARKERS) rmSync(join(this.#parts.config.salt.sock_dir, name), { force: true });
    for (const server of this.#servers) server.close();
    this.#flush();
    const listeners = [...this.#listeners];
    await Promise.allSettled(listeners.map((listener) => once(listener.end(), "finish", { signal: deadline })));
    for (const listener of listeners) listener.close();
    for (const socket of this.#writers) socket.destroy();
  }

  async #serve(name: string, accept: (socket: Socket) => void): Promise<void> {
    const path = join(this.#parts.config.salt.sock_dir, name);
    if (Buffer.byteLength(path) > MAX_SOCKET_PATH_BYTES) {
      throw new BrineError(
        "SOCK_DIR_TOO_LONG",
        `${path} is longer than the ${MAX_SOCKET_PATH_BYTES} bytes of a socket`,
      );
    }
    const server = createServer(accept);
    await listenOnPath(server, path);
    this.#servers.push(server);
    server.on("error", (error) => this.#parts.log.warn({ err: error, path }, "an event socket could not accept"));
  }

  #addListener(socket: Socket): void {
    const listener = new Listener(socket, this.#spool);
    this.#listeners.add(listener);
    const onGone = (): void => this.#closeListener(listener, "peer-closed");
    socket.on("error", onGone).on("end", onGone).on("close", onGone).resume();
  }

  #closeListener(listener: Listener, reason: "peer-closed" | "slow-consumer"): void {
    if (this.#listeners.delete(listener)) this.#closes.labels(reason).inc();
    listener.close();
  }

  #addWriter(socket: Socket): void {
    const { config, bus, refusals } = this.#parts;
    const reader = new FrameReader(config.brine.limits.event_bytes);
    this.#writers.add(socket);
    socket.on("error", () => socket.destroy()).on("close", () => this.#writers.delete(socket));
    socket.on("data", (chunk: Buffer) => {
      try {
        for (const event of reader.push(chunk)) {
          // Parts of the master read these events too, and count on a map.
          if (!Fields.parse(event.data)) throw new FrameError("the data of an event is not a map");
          this.emit("written", event, socket);
          bus.pass(event, "shared");
        }
      } catch (error) {
        if (!(error instanceof FrameError || error instanceof MsgpackError)) throw error;
        if (error instanceof FrameError && error.tooLarge) refusals.pastLimit("event_bytes", error.message);
        else refusals.refused("bad-event", `closed a writer to the event bus: ${error.message}`);
        socket.destroy();
      }
    });
  }

  /** Events of one turn of the loop leave in one write, whose bytes all listeners share. */
  #queue(event: BusEvent): void {
    if (this.#listeners.size === 0) return;
    const frame = encodeFrame(event, this.#parts.framing);
    if (this.#batch.push(frame) === 1) setImmediate(() => this.#flush());
    this.#batchBytes += frame.length;
    if (this.#batchBytes > FLUSH_ABOVE_BYTES) this.#flush();
  }

  #flush(): void {
    if (this.#batch.length === 0) return;
    const bytes = this.#batch.length === 1 ? (this.#batch[0] as Buffer) : Buffer.concat(this.#batch);
    this.#batch = [];
    this.#batchBytes = 0;
    const isAnyBehind = [...this.#listeners].some((listener) => listener.isBehind);
    const spooled = isAnyBehind ? this.#spool.put(bytes) : undefined;
    for (const listener of this.#listeners) {
      const { socket, isBehind, backlogBytes } = listener;
      if (backlogBytes > this.#maxBacklogBytes || (isBehind && !spooled)) {
        const message = "closed an event listener that stopped reading";
        this.#parts.refusals.pastLimit("event_backlog_bytes", message, { backlogBytes });
        this.#closeListener(listener, "slow-consumer");
      } else if (isBehind && spooled) listener.keep(spooled);
      else if (socket.writable) socket.write(bytes);
    }
    if (spooled) this.#spool.release(spooled);
  }
}
