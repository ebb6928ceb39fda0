import { execFile } from "node:child_process";
import { type Checks, whyNot } from "./checks.js";
import { type Logger, throttled } from "./log.js";

const NOTIFY_TIMEOUT_MS = 10_000;
const PINGS_PER_WATCHDOG_PERIOD = 3;

/** Tells systemd how the master is doing. Does nothing unless systemd asked, by setting NOTIFY_SOCKET. */
export class SystemdNotifier {
  readonly #socket = process.env.NOTIFY_SOCKET;
  readonly #watchdogMs = Number(process.env.WATCHDOG_USEC) / 1000;
  readonly #warn;

  constructor(log: Logger) {
    this.#warn = throttled(log);
    // Salt's Python would use them too, and speak for the master.
    for (const name of ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"]) delete process.env[name];
  }

  /** Feeds the watchdog only while liveness holds, so that systemd restarts a master that cannot heal itself. */
  feedWatchdog(checks: Checks): void {
    if (!this.#socket || !(this.#watchdogMs > 0)) return;
    setInterval(() => {
      const liveness = checks.liveness();
      if (liveness.ok) void this.notify("WATCHDOG=1");
      else this.#warn("starved", {}, `not live, so systemd's watchdog is left to fire: ${whyNot(liveness)}`);
    }, this.#watchdogMs / PINGS_PER_WATCHDOG_PERIOD).unref();
  }

  /** Node has no Unix datagram sockets, so systemd's own program sends them. Never rejects. */
  async notify(...assignments: string[]): Promise<void> {
    if (!this.#socket) return;
    const env = { ...process.env, NOTIFY_SOCKET: this.#socket };
    const lines = assignments.map((assignment) => assignment.replace(/\p{Cc}/gu, " "));
    const error = await new Promise((resolve) => {
      execFile("systemd-notify", lines, { env, timeout: NOTIFY_TIMEOUT_MS }, resolve);
    }).catch((thrown: unknown) => thrown);
    if (error) this.#warn("failed", { err: error }, "could not notify systemd");
  }
}
