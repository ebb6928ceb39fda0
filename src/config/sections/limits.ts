import { count, MIB, seconds } from "../setting.js";

/** Every limit is set well above real use; docs/limits.md says what happens past each. */
export const limitSettings = {
  /** The largest request. */
  request_bytes: count(256 * MIB, 1024, 2047 * MIB),
  /** The largest request from a peer that has shown no key. */
  unproven_request_bytes: count(4 * MIB, 1024),
  /** Memory for the unfinished requests of all peers that have shown no key. */
  unproven_buffered_bytes: count(256 * MIB, 1024),
  /** Memory for the unfinished and unanswered requests of all other peers. */
  buffered_bytes: count(1024 * MIB, 1024),
  /** Levels of lists and maps in a request. Salt's own programs cannot read much more than 900. */
  nesting: count(512, 8, 900),
  /** Time for a new connection to the request port to finish its ZeroMQ greeting. */
  handshake_seconds: seconds(30),
  /** Time for a request that has begun to end or grow by 64 KiB, and for a peer to read its reply. */
  stalled_request_seconds: seconds(60),
  /** Connections to the request port. 0 derives it from the descriptor limit. */
  connections: count(0),
  /** Sign-ins that wait for their turn. */
  sign_in_queue: count(20_000, 1),
  /** Keys that wait to be accepted, and likewise keys stored by `autoreject_file`. */
  pending_keys: count(20_000, 1),
  /** The longest id of a new minion, in UTF-8. */
  id_bytes: count(240, 1, 255),
  /** The largest event that a local program may put on the bus. */
  event_bytes: count(16 * MIB, 1024),
  /** Events that a listener on the bus may leave unread. */
  event_backlog_bytes: count(1024 * MIB, 1024),
  /** Values that the aliases of one YAML file may expand to. */
  yaml_alias_nodes: count(1_000_000, 1),
  /** Time for a regular expression to match; for a target, per 2,500 minions. */
  regex_ms: count(250, 1),
};
