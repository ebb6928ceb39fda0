import { port, type Setting, seconds, text } from "../setting.js";

/** Zero would mean a probe that never pauses, or one that can never pass. */
function interval(fallback: number): Setting<number> {
  const any = seconds(fallback);
  return { ...any, expected: "a number of seconds above 0", read: (value) => any.read(value) || undefined };
}

export const healthSettings = {
  interface: text("127.0.0.1"),
  port: port(4507),
  /** The pause between the master's pings of its own request port, and how long each may take. */
  probe_seconds: interval(2),
  probe_timeout_seconds: interval(4),
};
