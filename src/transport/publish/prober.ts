import { connect, type Socket } from "node:net";
import { errorCode } from "../../util/errors.js";
import type { Deadline, StallTimer } from "./stall-timer.js";

/** While the accept queue is full the kernel retries ever more slowly, so new attempts join the old ones. */
const MAX_ATTEMPTS = 8;
/** The master's own shortages, which say nothing about the daemon. */
const OWN_FAILURES = new Set(["EMFILE", "ENFILE", "EADDRNOTAVAIL", "ENOBUFS", "ENOMEM"]);

const ACCEPTING: Deadline = { kind: "not-accepting", failure: "accepted no connection" };

/** Proves with fresh connections that the publish port still greets. libzmq would hide why a connection failed. */
export class Prober {
  /** The error that last kept the master itself from connecting, until it can again. */
  localError: string | undefined;
  readonly #target: { host: string; port: number };
  readonly #stallTimer: StallTimer;
  readonly #onAccepted: () => void;
  readonly #attempts = new Set<Socket>();
  #isWaiting = false;

  constructor(target: { host: string; port: number }, stallTimer: StallTimer, onAccepted: () => void) {
    this.#target = target;
    this.#stallTimer = stallTimer;
    this.#onAccepted = onAccepted;
  }

  probe(): void {
    if (!this.#isWaiting) this.#stallTimer.expect(ACCEPTING);
    this.#isWaiting = true;
    const [oldest] = this.#attempts;
    if (oldest && this.#attempts.size >= MAX_ATTEMPTS) this.#abandon(oldest);

    const socket = connect(this.#target);
    this.#attempts.add(socket);
    socket.on("close", () => this.#attempts.delete(socket));
    socket.on("error", (error) => {
      if (!OWN_FAILURES.has(errorCode(error) ?? "")) return;
      this.localError = errorCode(error);
      this.extendDeadline();
    });
    socket.once("data", () => {
      this.stop();
      this.localError = undefined;
      this.#onAccepted();
    });
  }

  /** For when other subscribers are being accepted, or the master itself cannot connect. */
  extendDeadline(): void {
    this.#stallTimer.extend(ACCEPTING);
  }

  stop(): void {
    this.#isWaiting = false;
    this.#stallTimer.settle(ACCEPTING);
    for (const socket of this.#attempts) this.#abandon(socket);
  }

  /** With a reset, so that a probe each second leaves nothing in TIME_WAIT. */
  #abandon(socket: Socket): void {
    this.#attempts.delete(socket);
    if (socket.readyState === "open") socket.resetAndDestroy();
    else socket.destroy();
  }
}
