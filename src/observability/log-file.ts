import { type BigIntStats, closeSync, constants, fstatSync, mkdirSync, openSync, statSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { errorMessage } from "../util/errors.js";
import type { LogSink } from "./log-syslog.js";

export const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT;
export const LOG_FILE_MODE = 0o640;

/** Writes to whichever file has the name now. Salt's logrotate rule renames the log and sends no signal. */
export class LogFile implements LogSink {
  readonly #path: string;
  readonly #reportFailure: (reason: string) => void;
  #open: { descriptor: number; file: BigIntStats } | undefined;
  #reported = false;

  constructor(path: string, reportFailure: (reason: string) => void) {
    this.#path = path;
    this.#reportFailure = reportFailure;
    this.#attempt(() => this.#follow());
  }

  write(line: string): void {
    // While the new file cannot be opened, the old one takes the lines.
    this.#attempt(() => this.#follow());
    this.#attempt(() => this.#open && writeSync(this.#open.descriptor, line));
  }

  close(): void {
    if (this.#open) closeSync(this.#open.descriptor);
    this.#open = undefined;
  }

  #follow(): void {
    const named = statSync(this.#path, { bigint: true, throwIfNoEntry: false });
    if (named && named.ino === this.#open?.file.ino && named.dev === this.#open.file.dev) return;
    mkdirSync(dirname(this.#path), { recursive: true, mode: 0o755 });
    const descriptor = openSync(this.#path, APPEND, LOG_FILE_MODE);
    const previous = this.#open;
    this.#open = { descriptor, file: fstatSync(descriptor, { bigint: true }) };
    this.#reported = false;
    if (previous) closeSync(previous.descriptor);
  }

  /** On a full disk the lines are lost, and the master goes on. */
  #attempt(work: () => unknown): void {
    try {
      work();
    } catch (error) {
      if (!this.#reported) this.#reportFailure(errorMessage(error));
      this.#reported = true;
    }
  }
}
