import { datagramSender } from "../os/unix-datagram.js";
import { type Checks, whyNot } from "./checks.js";
import { type Logger, throttled } from "./log.js";

const PINGS_PER_WATCHDOG_PERIOD = 3;

/** Tells systemd how the master is doing. Does nothing unless systemd asked, by setting NOTIFY_SOCKET. */
export class SystemdNotifier {
  readonly #socket = process.env.NOTIFY_SOCKET;
  readonly #watchdogMs = Number(process.env.WATCHDOG_USEC) / 1000;
  readonly #warn;
  #sender: ReturnType<typeof datagramSender> | undefined;

  constructor(log: Logger) {
    this.#warn = throttled(log);
    // Salt's Python would use them too, and speak for the master.
    for (const name of ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"]) delete process.env[name];
  }

  get isListening(): boolean {
    return Boolean(this.#socket);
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

  /**
   * Sends from this process, not through `systemd-notify`: before release 246, systemd drops a notice whose sender has
   * exited by the time that it is read. Never rejects.
   */
  async notify(...assignments: string[]): Promise<void> {
    if (!this.#socket) return;
    try {
      this.#sender ??= datagramSender(this.#socket);
      const send = await this.#sender;
      send(assignments.map((assignment) => assignment.replace(/\p{Cc}/gu, " ")).join("\n"));
    } catch (error) {
      this.#warn("failed", { err: error }, "could not notify systemd");
    }
  }
}
