// A backlog across a restart of the master. The file is the format version in one byte, and then records.
import { closeSync, fstatSync, openSync, readSync, unlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Logger } from "../observability/log.js";
import { refuseNewerFormat, STATE_FORMAT, statePath } from "../os/state-file.js";
import { errorMessage, unlessMissing } from "../util/errors.js";
import type { Backlog, Taken } from "./backlog.js";

/** Later than this, a reaction would come as a surprise, as after a week on a stock master. */
const MAX_AGE_MS = 3_600_000;
const HEADER_BYTES = 6;

/** The lengths of the sender and the event in two and four bytes, and then both. */
export function encodeRecord({ sender, bytes }: Taken): Buffer {
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  header.writeUInt32BE(bytes.length, header.writeUInt16BE(Buffer.byteLength(sender)));
  return Buffer.concat([header, Buffer.from(sender), bytes]);
}

function fileName({ service }: Backlog): string {
  return `backlog-${encodeURIComponent(service)}`;
}

export function saveBacklog(backlog: Backlog, cachedir: string, log: Logger): void {
  const { size: events, service } = backlog;
  if (events === 0) return;
  let saved = 0;
  try {
    const file = openSync(statePath(cachedir, fileName(backlog)), "w", 0o600);
    try {
      writeFileSync(file, Buffer.of(STATE_FORMAT));
      for (const taken of backlog.drain()) {
        writeFileSync(file, encodeRecord(taken));
        saved++;
      }
    } finally {
      closeSync(file);
    }
    log.info({ service, events }, "kept waiting events for the next start");
  } catch (error) {
    log.error({ service, error: errorMessage(error) }, "cannot keep waiting events for the next start");
    backlog.noteLoss("disk", { count: events - saved });
  }
}

export function restoreBacklog(backlog: Backlog, cachedir: string): void {
  const path = join(cachedir, "brine", fileName(backlog));
  const file = unlessMissing(() => openSync(path, "r"));
  if (file === undefined) return;
  try {
    const { size, mtimeMs } = fstatSync(file);
    let left = size;
    const read = (length: number): Buffer | undefined => {
      if (length > left) return undefined;
      const bytes = Buffer.allocUnsafe(length);
      left -= readSync(file, bytes);
      return bytes;
    };
    refuseNewerFormat(path, read(1)?.[0]);
    // Before any is acted on, so that a crash cannot bring them back.
    unlinkSync(path);
    const isExpired = Date.now() - mtimeMs > MAX_AGE_MS;
    while (left > 0) {
      const header = read(HEADER_BYTES);
      const sender = header && read(header.readUInt16BE())?.toString();
      const bytes = header && sender ? read(header.readUInt32BE(2)) : undefined;
      if (!sender || !bytes) {
        backlog.noteLoss("disk");
        break;
      }
      if (isExpired) backlog.noteLoss("expired");
      else if (!backlog.add(sender, bytes, { wasAdmitted: true })) backlog.noteLoss("disk", { sender });
    }
  } finally {
    closeSync(file);
  }
}
