import type { Logger } from "pino";

export type { Logger };

const THROTTLE_INTERVAL_MS = 60_000;

export type ThrottledLog = (kind: string, facts: object, message: string) => void;

/**
 * For lines that a peer can cause at will: one a minute for each kind, with the number left out since the last.
 * `kind` must come from a fixed set, never from the peer.
 */
export function throttled(log: Logger, level: "info" | "warn" | "error" = "warn"): ThrottledLog {
  const kinds = new Map<string, { loggedAt: number; suppressed: number }>();
  return (kind, facts, message) => {
    const now = performance.now();
    const last = kinds.get(kind);
    if (last && now - last.loggedAt < THROTTLE_INTERVAL_MS) {
      last.suppressed += 1;
      return;
    }
    kinds.set(kind, { loggedAt: now, suppressed: 0 });
    log[level](last?.suppressed ? { ...facts, suppressed: last.suppressed } : facts, message);
  };
}

/** Gives the result of `operation`, or `undefined` if it threw. */
export type Attempt = <T>(operation: () => T, facts?: object) => T | undefined;

/** For work that the master can go on without: a failure is logged as `message`, at most once a minute. */
export function attempting(log: Logger, message: string, level: "warn" | "error" = "error"): Attempt {
  const report = throttled(log, level);
  return (operation, facts) => {
    try {
      return operation();
    } catch (error) {
      report("failure", { ...facts, err: error }, message);
      return undefined;
    }
  };
}
