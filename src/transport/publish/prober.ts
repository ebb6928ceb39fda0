import { errorCode } from "../../util/errors.js";
import { localAddressFor, unmapped } from "../../util/hosts.js";
import type { Deadline, StallTimer } from "./stall-timer.js";
import { WatchdogLink } from "./watchdog-link.js";

/** While the accept queue is full the kernel retries ever more slowly, so new attempts join the old ones. */
const MAX_ATTEMPTS = 8;
/** The master's own shortages, which say nothing about the daemon. */
const OWN_FAILURES = new Set(["EMFILE", "ENFILE", "EADDRNOTAVAIL", "ENOBUFS", "ENOMEM"]);

const ACCEPTING: Deadline = { kind: "not-accepting", failure: "accepted no connection" };

/** Proves with fresh connections that the publish port still accepts. */
export class Prober {
  /** The error that last kept the master itself from connecting, until it can again. */
  localError: string | undefined;
  readonly #host: string;
  readonly #port: number;
  readonly #stallTimer: StallTimer;
  readonly #onAccepted: (link: WatchdogLink) => void;
  readonly #attempts = new Set<WatchdogLink>();
  #isWaiting = false;

  /** `endpoint` is as libzmq bound it, such as `tcp://[::]:4505`. `onAccepted` takes the link over. */
  constructor(endpoint: string, stallTimer: StallTimer, onAccepted: (link: WatchdogLink) => void) {
    const [, host = "", port] = /^tcp:\/\/\[?(.*?)\]?:(\d+)$/.exec(endpoint) ?? [];
    this.#host = localAddressFor(unmapped(host));
    this.#port = Number(port);
    this.#stallTimer = stallTimer;
    this.#onAccepted = onAccepted;
  }

  get localPorts(): (number | undefined)[] {
    return [...this.#attempts].map((link) => link.localPort);
  }

  probe(): void {
    if (!this.#isWaiting) this.#stallTimer.expect(ACCEPTING);
    this.#isWaiting = true;
    const [oldest] = this.#attempts;
    if (oldest && this.#attempts.size >= MAX_ATTEMPTS) this.#abandon(oldest);

    const link = new WatchdogLink(this.#host, this.#port);
    this.#attempts.add(link);
    link.on("closed", (error) => {
      this.#attempts.delete(link);
      if (!OWN_FAILURES.has(errorCode(error) ?? "")) return;
      this.localError = errorCode(error);
      this.extendDeadline();
    });
    link.on("ready", () => {
      this.#attempts.delete(link);
      this.stop();
      this.localError = undefined;
      this.#onAccepted(link.removeAllListeners());
    });
  }

  /** For when other subscribers are being accepted, or the master itself cannot connect. */
  extendDeadline(): void {
    this.#stallTimer.extend(ACCEPTING);
  }

  stop(): void {
    this.#isWaiting = false;
    this.#stallTimer.settle(ACCEPTING);
    for (const link of this.#attempts) this.#abandon(link);
  }

  #abandon(link: WatchdogLink): void {
    this.#attempts.delete(link);
    link.close();
  }
}
