import { count, type Setting, seconds } from "../setting.js";

const MIB = 1024 * 1024;
const DAY_SECONDS = 86_400;

function span(fallback: number, leastSeconds: number): Setting<number> {
  const { read } = seconds(fallback);
  return {
    fallback,
    expected: `a number of seconds from ${leastSeconds} to ${DAY_SECONDS}`,
    read(value) {
      const number = read(value);
      return number !== undefined && number >= leastSeconds && number <= DAY_SECONDS ? number : undefined;
    },
  };
}

export const publishSettings = {
  /** After this long without a publication, the watchdog sends a beacon, which minions ignore. */
  beacon_seconds: span(10, 0.05),
  /** How long the publish daemon may keep the watchdog waiting before it is replaced. */
  stall_seconds: span(3, 0.5),
  /** How long jobs wait for subscribers after the port is bound again. Minions take 1 to 11 s. */
  hold_seconds: span(11.5, 0),
  /** A job that has waited this long is reported as undelivered, and never sent. */
  expire_seconds: span(20, 1),
  /** Liveness fails when one publish daemon after another has failed for this long. */
  recovery_seconds: span(60, 1),
  /** How many publications may wait. */
  queue_length: count(10_000, 1),
  /** From this many accepted keys on, the kernel alone judges whether a subscriber is gone. */
  large_fleet: count(3000, 1),
  /** The memory that slow subscribers may hold in the publish daemon, and waiting jobs in the master. */
  backlog_bytes: count(256 * MIB, 32 * MIB),
};
