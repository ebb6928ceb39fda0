import { DEFAULT_NESTING } from "../../wire/scan.js";
import { count, seconds } from "../setting.js";

const MIB = 1024 * 1024;

/** Every limit is set well above real use; docs/limits.md gives the reasons. */
export const limitSettings = {
  request_bytes: count(256 * MIB, 1024, 2047 * MIB),
  unproven_request_bytes: count(4 * MIB, 1024),
  unproven_buffered_bytes: count(256 * MIB, 1024),
  buffered_bytes: count(1024 * MIB, 1024),
  nesting: count(DEFAULT_NESTING, 8, DEFAULT_NESTING),
  handshake_seconds: seconds(30),
  stalled_request_seconds: seconds(60),
  /** 0 derives it from the descriptor limit. */
  connections: count(0),
  sign_in_queue: count(20_000, 1),
  pending_keys: count(20_000, 1),
  id_bytes: count(240, 1, 255),
  event_bytes: count(16 * MIB, 1024),
  event_backlog_bytes: count(64 * MIB, 1024),
  yaml_alias_nodes: count(1_000_000, 1),
  regex_ms: count(250, 1),
};
