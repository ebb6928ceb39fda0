import { count, MIB, optional, type Setting, seconds, text, texts } from "../setting.js";

const SERVER = /^(?:(?:nats|tls):\/\/)?(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?$/i;

const servers: Setting<readonly string[]> = {
  fallback: [],
  expected: "a list of URLs such as nats://host:4222 or tls://host:4222, with no credentials in them",
  secret: true,
  read(value) {
    const urls = texts().read(typeof value === "string" ? [value] : value);
    return urls?.every((url) => SERVER.test(url)) ? urls : undefined;
  },
};

const clusterName: Setting<string> = {
  fallback: "brine",
  expected: "a name of up to 64 letters, digits, - and _",
  read: (value) => (typeof value === "string" && /^[\w-]{1,64}$/.test(value) ? value : undefined),
};

const optionalText = optional(text(""));
const optionalSecret = { ...optionalText, expected: "text, in quotes if it looks like a number", secret: true };

export const clusterSettings = {
  /** The NATS servers. With any, this master is a member of a cluster. */
  nats: servers,
  /** Keeps clusters that share NATS servers apart. */
  name: clusterName,
  /** This member's name in `status` and the logs. By default, the host's name and the request port. */
  member: optionalText,
  /** The user to log in to NATS as. */
  user: optionalText,
  /** That user's password. */
  password: optionalSecret,
  /** A NATS token, in place of a user. */
  token: optionalSecret,
  /** A NATS `.creds` file, in place of a user. */
  credentials_file: optionalText,
  tls: {
    /** The authority that signed the servers' certificates. Any `tls` setting or `tls://` URL makes TLS a must. */
    ca_file: optionalText,
    /** This member's certificate, for servers that verify clients. */
    cert_file: optionalText,
    /** The key of that certificate. */
    key_file: optionalText,
  },
  /** How many servers keep each stream, when it is made. By default 3, or 1 on a server that is in no cluster. */
  replicas: optional(count(3, 1, 5)),
  /** How much of the last day's returns and events NATS keeps for members that were away, when the stream is made. */
  history_bytes: count(512 * MIB, MIB),
  /** How much a member keeps on disk while NATS does not take it. Past this, returns wait unacknowledged. */
  outbox_bytes: count(512 * MIB, MIB),
  /** How long members' roots or config may differ before that is reported. 0 turns the comparison off. */
  deploy_seconds: seconds(300),
  /** Globs for what members need not agree on: options, and files as `<environment>:<path>`. */
  may_differ: texts(),
  /** How long a load balancer needs to notice that a member is not ready. A member that leaves waits this long. */
  balancer_seconds: seconds(2),
};
