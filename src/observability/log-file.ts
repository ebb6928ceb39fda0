import {
  type BigIntStats,
  closeSync,
  constants,
  fchmodSync,
  fchownSync,
  fstatSync,
  lchownSync,
  mkdirSync,
  openSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import { errorMessage } from "../util/errors.js";
import type { Logger } from "./log.js";
import type { LogSink } from "./log-syslog.js";

const APPEND = constants.O_WRONLY | constants.O_APPEND | constants.O_CREAT;
export const LOG_FILE_MODE = 0o640;

/** As root, makes the file and hands it to the account, which could not do so itself under /var/log. */
export function createLogFileFor(account: { uid: number; gid: number }, path: string, mode: number, log: Logger): void {
  try {
    const folder = dirname(path);
    // In a folder of its own, the account can make the file again after rotation.
    if (mkdirSync(folder, { recursive: true, mode: 0o755 })) lchownSync(folder, account.uid, account.gid);
    // The folder may be the account's, so root follows no link out of it.
    const descriptor = openSync(path, APPEND | constants.O_NOFOLLOW | constants.O_NONBLOCK, mode);
    const file = fstatSync(descriptor);
    if (file.isFile() && file.nlink === 1) fchownSync(descriptor, account.uid, account.gid);
    closeSync(descriptor);
  } catch (error) {
    log.debug({ err: error, path }, "a log could not be given to the account"); // Opening it reports what follows.
  }
}

/** Writes to whichever file has the name now. Salt's logrotate rule renames the log and sends no signal. */
export class LogFile implements LogSink {
  /** Why the last line may not be in the file that has the name. */
  failure: string | undefined;
  readonly #path: string;
  readonly #privateMode: number | undefined;
  readonly #reportFailure: (reason: string) => void;
  #open: { descriptor: number; file: BigIntStats } | undefined;

  /** `privateMode` is also put on a file that somebody else made, as logrotate does. */
  constructor(path: string, reportFailure: (reason: string) => void, { privateMode }: { privateMode?: number } = {}) {
    this.#path = path;
    this.#privateMode = privateMode;
    this.#reportFailure = reportFailure;
    this.#attempt(() => this.#follow());
  }

  write(line: string): void {
    // While the new file cannot be opened, the old one takes the lines.
    const isCurrent = this.#attempt(() => this.#follow());
    const isWritten = this.#attempt(() => this.#open && writeFileSync(this.#open.descriptor, line));
    if (isCurrent && isWritten) this.failure = undefined;
  }

  close(): void {
    if (this.#open) closeSync(this.#open.descriptor);
    this.#open = undefined;
  }

  #follow(): void {
    const named = statSync(this.#path, { bigint: true, throwIfNoEntry: false });
    if (named && named.ino === this.#open?.file.ino && named.dev === this.#open.file.dev) return;
    mkdirSync(dirname(this.#path), { recursive: true, mode: 0o755 });
    const descriptor = openSync(this.#path, APPEND, this.#privateMode ?? LOG_FILE_MODE);
    const previous = this.#open;
    this.#open = { descriptor, file: fstatSync(descriptor, { bigint: true }) };
    if (previous) closeSync(previous.descriptor);
    if (this.#privateMode && this.#open.file.isFile()) fchmodSync(descriptor, this.#privateMode);
  }

  /** On a full disk the lines are lost, and the master goes on. */
  #attempt(work: () => unknown): boolean {
    try {
      work();
      return true;
    } catch (error) {
      if (!this.failure) this.#reportFailure(errorMessage(error));
      this.failure = errorMessage(error);
      return false;
    }
  }
}
