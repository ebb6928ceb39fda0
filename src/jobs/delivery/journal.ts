import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { writeAtomic } from "../../os/atomic-write.js";
import { readOrEmpty } from "../../os/proc.js";
import { parseJson, refuseNewerFormat, STATE_FORMAT } from "../../os/state-file.js";
import { errorCode, unlessMissing, unlessThrown } from "../../util/errors.js";
import type { Change } from "./changes.js";
import type { Saved } from "./model.js";

const BOOT_ID = "/proc/sys/kernel/random/boot_id";
const CHECKSUM_LENGTH = 12;
const MIN_REWRITE_BYTES = 8 * 1024 * 1024;
/** The arguments of finished jobs are not kept for longer. */
const MAX_REWRITE_AGE_MS = 600_000;

interface Origin {
  boot: string;
  /** A fingerprint of the master's access key, which Brine keeps and a stock master replaces at each start. */
  accessKey: string;
}

type Line = ({ format: number } & Origin) | { saved: Saved } | { change: Change } | { closed: true };

export interface JournalContents {
  snapshot: Saved[];
  changes: Change[];
  /**
   * What it may lack: anything if it is damaged, and what is never flushed, such as sign-ins, after a power cut, a full
   * disk or another master's run.
   */
  mayLack: "nothing" | "unflushed" | "anything";
}

/**
 * The delivery record on disk: a snapshot, and then a line of JSON with a checksum for each change. An append only
 * reaches the page cache unless it is flushed, which is enough to outlive the process.
 */
export class Journal {
  readonly path: string;
  /** Why appends fail, from the first failure until a rewrite succeeds. */
  fault: string | undefined;
  /** False while the file lacks changes and does not show it, so that the next start would believe it. */
  isTruthful = true;
  readonly #outdatedPath: string;
  /** For a read-only disk. `sock_dir` is usually on another. */
  readonly #markPath: string;
  readonly #origin: Origin;
  #descriptor: number | undefined;
  #snapshotBytes = 0;
  #bytes = 0;
  #rewrittenAt = 0;

  constructor(
    { cachedir, sock_dir }: { cachedir: string; sock_dir: string },
    accessKey: string,
    boot = readOrEmpty(BOOT_ID).trim(),
  ) {
    this.#origin = { boot, accessKey };
    this.path = join(cachedir, "brine", "deliveries");
    this.#outdatedPath = `${this.path}.outdated`;
    this.#markPath = join(sock_dir, "brine_deliveries.outdated");
  }

  /** Undefined if there is none. Throws if it cannot be read. */
  read(): JournalContents | undefined {
    const current = unlessMissing(() => fs.readFileSync(this.path));
    const bytes = current ?? unlessMissing(() => fs.readFileSync(this.#outdatedPath));
    if (!bytes) return undefined;
    const [header, ...lines] = linesOf(bytes);
    const hasHeader = header !== undefined && "format" in header;
    if (hasHeader) refuseNewerFormat(this.path, header.format);
    const snapshot = lines.flatMap((line) => (line && "saved" in line ? [line.saved] : []));
    const changes = lines.flatMap((line) => (line && "change" in line ? [line.change] : []));
    if (!hasHeader || lines.includes(undefined)) return { snapshot, changes, mayLack: "anything" };
    const isWhole = header.boot === this.#origin.boot || "closed" in (lines.at(-1) ?? {});
    const isOutdated = !current || fs.existsSync(this.#markPath) || header.accessKey !== this.#origin.accessKey;
    return { snapshot, changes, mayLack: isWhole && !isOutdated ? "nothing" : "unflushed" };
  }

  /** Whether it has grown, aged or failed so that a rewrite is called for. */
  get needsRewrite(): boolean {
    if (this.#descriptor === undefined || fs.fstatSync(this.#descriptor).nlink === 0) return true;
    const appended = this.#bytes - this.#snapshotBytes;
    const isOld = appended > 0 && performance.now() - this.#rewrittenAt > MAX_REWRITE_AGE_MS;
    return isOld || appended > Math.max(MIN_REWRITE_BYTES, this.#snapshotBytes);
  }

  /** Replaces the file. If that fails, the old one stays in use if it can. */
  rewrite(snapshot: Iterable<Saved>): boolean {
    const lines: Line[] = [{ format: STATE_FORMAT, ...this.#origin }, ...[...snapshot].map((saved) => ({ saved }))];
    const bytes = Buffer.concat(lines.map((line) => Buffer.from(encode(line))));
    try {
      // Not its parent: a folder that was moved away must find its place free.
      if (!fs.existsSync(dirname(this.path))) fs.mkdirSync(dirname(this.path), { mode: 0o700 });
      writeAtomic(this.path, bytes, { durable: true });
      this.#release();
      this.#descriptor = fs.openSync(this.path, "a");
      for (const path of [this.#outdatedPath, this.#markPath]) if (fs.existsSync(path)) fs.rmSync(path);
    } catch (error) {
      if (this.#descriptor === undefined || fs.fstatSync(this.#descriptor).nlink === 0) this.#fail(error);
      return false;
    }
    this.#bytes = this.#snapshotBytes = bytes.length;
    this.#rewrittenAt = performance.now();
    this.fault = undefined;
    this.isTruthful = true;
    return true;
  }

  /** False if the changes were not kept. */
  append(changes: readonly Change[], flush: boolean): boolean {
    return this.#append(changes.map((change) => encode({ change })).join(""), flush);
  }

  close(): void {
    this.#append(encode({ closed: true }), true);
    this.#release();
  }

  remove(): void {
    for (const path of [this.path, this.#outdatedPath, this.#markPath]) fs.rmSync(path, { force: true });
  }

  #append(text: string, flush: boolean): boolean {
    const descriptor = this.#descriptor;
    if (descriptor === undefined) return false;
    try {
      fs.writeFileSync(descriptor, text);
      if (flush) fs.fdatasyncSync(descriptor);
      if (flush && fs.fstatSync(descriptor).nlink === 0) throw new Error("the file was deleted");
    } catch (error) {
      // What was refused must not come back at the next start.
      unlessThrown(() => fs.ftruncateSync(descriptor, this.#bytes));
      this.#fail(error);
      return false;
    }
    this.#bytes += Buffer.byteLength(text);
    return true;
  }

  /** Neither a rename nor an empty file needs room on the disk. */
  #fail(error: unknown): void {
    this.#release();
    const isFirst = this.fault === undefined;
    this.fault = errorCode(error) ?? String(error);
    if (!isFirst && this.isTruthful) return;
    const succeeds = (mark: () => unknown) => unlessThrown(() => mark() ?? true) !== undefined;
    this.isTruthful =
      succeeds(() => unlessMissing(() => fs.renameSync(this.path, this.#outdatedPath))) ||
      succeeds(() => fs.writeFileSync(this.#markPath, "", { mode: 0o600 }));
  }

  #release(): void {
    const descriptor = this.#descriptor;
    this.#descriptor = undefined;
    if (descriptor !== undefined) unlessThrown(() => fs.closeSync(descriptor));
  }
}

function encode(line: Line): string {
  const json = JSON.stringify(line);
  return `${checksum(json)} ${json}\n`;
}

/** Undefined for a damaged line. One that was cut short at the end was never acted on, and is left out. */
function linesOf(bytes: Buffer): (Line | undefined)[] {
  const lines: (Line | undefined)[] = [];
  for (let start = 0, end = bytes.indexOf("\n"); end !== -1; start = end + 1, end = bytes.indexOf("\n", start)) {
    const json = bytes.toString("utf8", start + CHECKSUM_LENGTH + 1, end);
    const isSound = bytes.toString("latin1", start, start + CHECKSUM_LENGTH) === checksum(json);
    lines.push(isSound ? (parseJson(json) as Line) : undefined);
  }
  return lines;
}

function checksum(json: string): string {
  return createHash("sha256").update(json).digest("base64url").slice(0, CHECKSUM_LENGTH);
}
