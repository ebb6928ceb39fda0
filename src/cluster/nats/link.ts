import { readFileSync } from "node:fs";
import { type JetStreamClient, type JetStreamManager, jetstream, jetstreamManager } from "@nats-io/jetstream";
import {
  AuthorizationError,
  type ConnectionOptions,
  connect,
  credsAuthenticator,
  type NatsConnection,
} from "@nats-io/transport-node";
import type { Config } from "../../config/config.js";
import type { Logger } from "../../observability/log.js";
import { BrineError, errorMessage } from "../../util/errors.js";
import { isIntact, placeStream, subjectsOf } from "./layout.js";
import type { AppendOptions, Store, Stored, StreamKind, StreamPlace } from "./store.js";

const TIMEOUT_MS = 2000;
/** Keys and the pieces of a checkpoint are not cut to fit. */
const MIN_PAYLOAD_BYTES = 128 * 1024;
/** Beside an entry, a message has headers, or the JSON of a fetch. */
const ENVELOPE_BYTES = 1024;
/** A server that has gone silent is left after three seconds. */
const PINGS = { pingInterval: 1000, maxPingOut: 2 };

/** Reads the files that the settings name. */
export function connectionOptions({ brine }: Config): ConnectionOptions {
  const { nats, user, password, token, credentials_file, tls } = brine.cluster;
  const read = (option: string, path: string | null): string | undefined => {
    try {
      return path === null ? undefined : readFileSync(path, "utf8");
    } catch (cause) {
      throw new BrineError("CLUSTER_FILE_UNREADABLE", `brine.cluster.${option}: ${errorMessage(cause)}`);
    }
  };
  const credentials = read("credentials_file", credentials_file);
  const pems = {
    ca: read("tls.ca_file", tls.ca_file),
    cert: read("tls.cert_file", tls.cert_file),
    key: read("tls.key_file", tls.key_file),
  };
  const wantsTls = Object.values(pems).some(Boolean) || nats.some((url) => url.startsWith("tls://"));
  return {
    servers: [...nats],
    user: user ?? undefined,
    pass: password ?? undefined,
    token: token ?? undefined,
    ...(credentials !== undefined && { authenticator: credsAuthenticator(Buffer.from(credentials)) }),
    ...(wantsTls && { tls: pems }),
    ...PINGS,
    timeout: TIMEOUT_MS,
    maxReconnectAttempts: -1,
    reconnectTimeWait: 500,
    // Credentials go only to the servers that the operator listed.
    ignoreClusterUpdates: true,
    ignoreAuthErrorAbort: true,
    noAsyncTraces: true,
  };
}

interface LinkParts {
  config: Config;
  log: Logger;
  vault: { readonly fingerprint: string };
}

/** The connection to NATS, which finds another server by itself when one fails. */
export class Link implements Store {
  connected = true;
  reconnects = 0;
  readonly closed: Promise<string>;
  #maxPayload = MIN_PAYLOAD_BYTES;
  readonly #nats: NatsConnection;
  readonly #manager: JetStreamManager;
  readonly #writer: JetStreamClient;
  readonly #settings: Config["brine"]["cluster"] & { fingerprint: string };

  private constructor(nats: NatsConnection, manager: JetStreamManager, { config, log, vault }: LinkParts) {
    this.#nats = nats;
    this.#manager = manager;
    this.#writer = jetstream(nats, { timeout: TIMEOUT_MS });
    this.#settings = { ...config.brine.cluster, fingerprint: vault.fingerprint };
    this.closed = nats.closed().then((error) => `NATS closed the connection: ${errorMessage(error)}`);
    void this.#follow(log);
  }

  static async connect(options: ConnectionOptions, parts: LinkParts): Promise<Link> {
    const nats = await connect(options).catch((cause: unknown) => {
      if (!(cause instanceof AuthorizationError)) throw cause;
      throw new BrineError("CLUSTER_LOGIN_REFUSED", "NATS refused this master's credentials");
    });
    const maxPayload = nats.info?.max_payload ?? MIN_PAYLOAD_BYTES;
    if (maxPayload < MIN_PAYLOAD_BYTES) {
      await nats.close();
      throw new Error(`its max_payload is ${maxPayload} bytes, and Brine needs 128KB or more`);
    }
    return new Link(nats, await jetstreamManager(nats, { checkAPI: false, timeout: TIMEOUT_MS }), parts);
  }

  get server(): string | undefined {
    return this.connected ? this.#nats.getServer() : undefined;
  }

  /** A fetch returns the entry as base64. */
  get maxEntryBytes(): number {
    this.#maxPayload = this.#nats.info?.max_payload ?? this.#maxPayload;
    return Math.floor((this.#maxPayload - ENVELOPE_BYTES) * 0.75);
  }

  open(kind: StreamKind): Promise<StreamPlace> {
    const replicas = this.#settings.replicas ?? (this.#nats.info?.cluster ? 3 : 1);
    return placeStream(this.#manager, { ...this.#settings, replicas }, kind);
  }

  async append(
    { kind }: StreamPlace,
    topic: string,
    blob: Buffer,
    { timeoutMs, after }: AppendOptions,
  ): Promise<number> {
    const subject = `${subjectsOf(this.#settings, kind).subjects}.${topic}`;
    return (await this.#writer.publish(subject, blob, { timeout: timeoutMs, expect: { lastSequence: after } })).seq;
  }

  async fetch({ kind, name }: StreamPlace, seq: number): Promise<Stored | undefined> {
    const query = { seq, next_by_subj: `${subjectsOf(this.#settings, kind).subjects}.>` };
    const message = await this.#manager.streams.getMessage(name, query);
    return message ? stored(message.seq, message) : undefined;
  }

  subscribe({ kind }: StreamPlace, onStored: (stored: Stored) => void): void {
    this.#nats.subscribe(`${subjectsOf(this.#settings, kind).pushes}.>`, {
      callback: (error, message) => {
        if (!error) onStored(stored(Number(message.headers?.get("Nats-Sequence")), message));
      },
    });
  }

  isIntact(place: StreamPlace, readUpTo: number): Promise<boolean> {
    return isIntact(this.#manager, place, readUpTo);
  }

  close(): Promise<void> {
    return this.#nats.close();
  }

  async #follow(log: Logger): Promise<void> {
    for await (const status of this.#nats.status()) {
      if (status.type === "disconnect") log.warn({ server: status.server }, "lost the connection to NATS");
      if (status.type === "reconnect") log.warn({ server: status.server }, "connected to NATS again");
      if (status.type === "disconnect") this.reconnects += 1;
      if (status.type === "disconnect" || status.type === "reconnect") this.connected = status.type === "reconnect";
    }
  }
}

function stored(seq: number, { subject, data }: { subject: string; data: Uint8Array }): Stored {
  const topic = subject.slice(subject.lastIndexOf(".") + 1);
  return { seq, topic, blob: Buffer.from(data.buffer, data.byteOffset, data.length) };
}
