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

const TIMEOUT_MS = 2000;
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

/** The NATS client reports any unanswered request as "JetStream is not enabled", which is seldom the cause. */
export function describeFailure(error: unknown): string {
  const message = errorMessage(error);
  return /not enabled|no responders/i.test(message) ? "NATS has no leader, or JetStream is off" : message;
}

/** The connection to NATS, which finds another server by itself when one fails. */
export class Link {
  connected = true;
  readonly writer: JetStreamClient;

  private constructor(
    readonly nats: NatsConnection,
    readonly manager: JetStreamManager,
  ) {
    this.writer = jetstream(nats, { timeout: TIMEOUT_MS });
  }

  static async open(options: ConnectionOptions, log: Logger): Promise<Link> {
    const nats = await connect(options).catch((cause: unknown) => {
      if (!(cause instanceof AuthorizationError)) throw cause;
      throw new BrineError("CLUSTER_LOGIN_REFUSED", "NATS refused this master's credentials");
    });
    const link = new Link(nats, await jetstreamManager(nats, { checkAPI: false, timeout: TIMEOUT_MS }));
    void link.#follow(log);
    return link;
  }

  async #follow(log: Logger): Promise<void> {
    for await (const status of this.nats.status()) {
      if (status.type === "disconnect") log.warn({ server: status.server }, "lost the connection to NATS");
      if (status.type === "reconnect") log.warn({ server: status.server }, "connected to NATS again");
      if (status.type === "disconnect" || status.type === "reconnect") this.connected = status.type === "reconnect";
    }
  }
}
