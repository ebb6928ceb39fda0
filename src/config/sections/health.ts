import { port, type Setting, seconds, text } from "../setting.js";

/** Zero would mean a probe that never pauses, or one that can never pass. */
function interval(fallback: number): Setting<number> {
  const any = seconds(fallback);
  return { ...any, expected: "a number of seconds above 0", read: (value) => any.read(value) || undefined };
}

export const healthSettings = {
  /** The address of the health port. A load balancer or a kubelet on another address needs `0.0.0.0`. */
  interface: text("127.0.0.1"),
  /** Serves `/livez`, `/readyz`, `/healthz` and `/metrics`. */
  port: port(4507),
  /** The pause between the master's pings of its own request port. */
  probe_seconds: interval(2),
  /** How long such a ping may take. Two misses in a row fail readiness; a busy master allows one ping eight times as long. */
  probe_timeout_seconds: interval(4),
};
