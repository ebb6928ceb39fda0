import { pino } from "pino";
import type { Config } from "../config/config.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { visible, visibleJson } from "../util/visible-text.js";
import type { Logger } from "./log.js";
import { createLogFileFor, LOG_FILE_MODE, LogFile } from "./log-file.js";
import { readableLine } from "./log-readable.js";
import { isSyslogUrl, type LogSink, openSyslog } from "./log-syslog.js";

/** Salt's names for log levels, and pino's. */
const LEVELS = new Map([
  ["all", "trace"],
  ["garbage", "trace"],
  ["trace", "trace"],
  ["debug", "debug"],
  ["profile", "info"],
  ["info", "info"],
  ["warning", "warn"],
  ["warn", "warn"],
  ["error", "error"],
  ["critical", "fatal"],
  ["quiet", "silent"],
]);

/** The threshold that a level option stands for, on pino's scale. */
export function logThreshold(config: Config, option: "log_level" | "log_level_logfile"): number {
  const name = config.salt[option] || config.salt.log_level;
  const level = LEVELS.get(name.toLowerCase());
  if (level) return pino.levels.values[level] ?? Infinity;
  throw new BrineError("LOG_LEVEL_UNKNOWN", `${config.origin(option)}: ${option} "${name}" is not a log level`, {
    remedy: `Use one of ${[...LEVELS.keys()].join(", ")}.`,
  });
}

/** The master's log: to standard error (readable on a terminal, JSON elsewhere) and, once opened, to `log_file`. */
export class Logging {
  readonly log: Logger;
  readonly #path: string;
  #consoleThreshold: number;
  #fileThreshold: number;
  #file: LogSink | undefined;
  #opened = false;

  constructor(config: Config) {
    this.#path = config.salt.log_file;
    this.#consoleThreshold = logThreshold(config, "log_level");
    this.#fileThreshold = logThreshold(config, "log_level_logfile");
    process.stderr.on("error", () => {}); // A reader that went away must not end the master.
    const destination = {
      [Symbol.for("pino.metadata")]: true, // Asks pino to set lastLevel before each write.
      lastLevel: 0,
      write: (line: string) => this.#write(visibleJson(line), destination.lastLevel),
    };
    this.log = pino(
      {
        level: this.#level,
        base: { pid: process.pid },
        timestamp: pino.stdTimeFunctions.isoTime,
        formatters: { level: (level) => ({ level }) },
      },
      destination,
    );
  }

  /** Throws for a level that does not exist. Otherwise gives what puts the levels of `config` into force. */
  prepareLevels(config: Config): () => void {
    const thresholds = [logThreshold(config, "log_level"), logThreshold(config, "log_level_logfile")] as const;
    return () => {
      [this.#consoleThreshold, this.#fileThreshold] = thresholds;
      this.log.level = this.#level;
      if (!this.#file) this.open();
    };
  }

  /** As root, before the master becomes the account. */
  createFor(account: { uid: number; gid: number }): void {
    if (this.#wantsFile() && !isSyslogUrl(this.#path)) createLogFileFor(account, this.#path, LOG_FILE_MODE, this.log);
  }

  /** Opens `log_file`, or connects to syslog anew. A file follows its name by itself. */
  open(): void {
    this.#opened = true;
    if (!this.#wantsFile() || this.#file instanceof LogFile) return;
    const reportFailure = (reason: string) => this.#reportFailure(reason);
    try {
      const previous = this.#file;
      this.#file = isSyslogUrl(this.#path)
        ? openSyslog(this.#path, reportFailure)
        : new LogFile(this.#path, reportFailure);
      previous?.close();
    } catch (error) {
      reportFailure(errorMessage(error));
    }
  }

  reopen(): void {
    if (!this.#opened) return; // Still root, which must not follow a link in the user's log folder.
    this.open();
    this.log.info("reopened the log");
  }

  /** Says why the master ends, whatever the log level. */
  fatal(error: unknown): void {
    const facts = error instanceof BrineError ? { code: error.code, remedy: error.remedy } : { err: error };
    if (this.#consoleThreshold === Infinity) process.stderr.write(`${visible(errorMessage(error))}\n`);
    this.log.fatal(facts, errorMessage(error));
  }

  /** Tells someone at a terminal what they would otherwise miss at the default level. */
  announce(message: string): void {
    this.log.info(message);
    const hidden = this.#consoleThreshold > (pino.levels.values.info as number) && this.#consoleThreshold < Infinity;
    if (process.stderr.isTTY && hidden) process.stderr.write(`${message}\n`);
  }

  get #level(): string {
    return pino.levels.labels[Math.min(this.#consoleThreshold, this.#fileThreshold)] ?? "silent";
  }

  #wantsFile(): boolean {
    return this.#path !== "" && this.#fileThreshold < Infinity;
  }

  #write(line: string, level: number): void {
    if (level >= this.#fileThreshold) this.#file?.write(line, level);
    if (level >= this.#consoleThreshold) process.stderr.write(process.stderr.isTTY ? readableLine(line) : line);
  }

  #reportFailure(reason: string): void {
    // Not from inside the write that failed, which pino has not finished.
    queueMicrotask(() => this.log.error(`cannot write to log_file ${this.#path}: ${reason}`));
  }
}
