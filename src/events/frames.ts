import { type Packable, pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { Cursor, MsgpackError } from "../wire/scan.js";

/** Some Salt releases put a 4-byte length before each frame on the event sockets. */
export type Framing = "bare" | "length";

export interface BusEvent {
  readonly tag: string;
  /** A msgpack map. */
  readonly data: Buffer;
  /** The minion that caused it, against whose share of a backlog it counts. It is not part of the frame. */
  readonly sender?: string | undefined;
}

export const TAG_END = "\n\n";
export const PUB_SOCKET = "master_event_pub.ipc";
export const PULL_SOCKET = "master_event_pull.ipc";

/** `{head: {}, body: <bin32>`, up to the body's length. */
const FRAME_START = Buffer.from("\x82\xa4head\x80\xa4body\xc6", "latin1");
const MAX_FRAME_START_BYTES = 256;
const BARE_FRAME_TAG = 0x82;

export function busEvent(tag: string, data: Packable): BusEvent {
  return { tag, data: pack(data, "bus") };
}

export function encodeFrame({ tag, data }: BusEvent, framing: Framing): Buffer {
  const bodyBytes = Buffer.byteLength(tag) + TAG_END.length + data.length;
  const frameBytes = FRAME_START.length + 4 + bodyBytes;
  const frame = Buffer.allocUnsafe(frameBytes + (framing === "length" ? 4 : 0));
  let at = framing === "length" ? frame.writeUInt32BE(frameBytes) : 0;
  at = frame.writeUInt32BE(bodyBytes, at + FRAME_START.copy(frame, at));
  data.copy(frame, at + frame.write(tag + TAG_END, at));
  return frame;
}

/** A stream that is not event frames, or one whose frame is too large. */
export class FrameError extends Error {
  override readonly name = "FrameError";

  constructor(
    message: string,
    readonly tooLarge = false,
  ) {
    super(message);
  }
}

/** Splits a stream into events. Either framing will do: a bare frame starts with a byte that no real length does. */
export class FrameReader {
  #chunks: Buffer[] = [];
  #buffered = 0;
  #needed = 1;
  readonly #maxFrameBytes: number;

  constructor(maxFrameBytes = 2 ** 30) {
    this.#maxFrameBytes = maxFrameBytes;
  }

  /** Throws `FrameError`, after which the stream cannot be read on. */
  *push(chunk: Buffer): Generator<BusEvent> {
    this.#chunks.push(chunk);
    this.#buffered += chunk.length;
    while (this.#buffered >= this.#needed) {
      const bytes = this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks);
      const start = bytes[0] === BARE_FRAME_TAG ? 0 : 4;
      const end = frameEnd(bytes, start);
      if (end === undefined || end > bytes.length) {
        this.#refuseAbove(end ?? 0);
        this.#chunks = [bytes];
        this.#needed = end ?? bytes.length + 1;
        return;
      }
      this.#refuseAbove(end);
      this.#chunks = end < bytes.length ? [bytes.subarray(end)] : [];
      this.#buffered -= end;
      this.#needed = 1;
      yield decodeFrame(bytes.subarray(start, end));
    }
  }

  #refuseAbove(frameBytes: number): void {
    if (frameBytes > this.#maxFrameBytes) throw new FrameError(`an event of ${frameBytes} bytes is too large`, true);
  }
}

/** `undefined` until enough has arrived to tell. Every release writes the body last, so its header gives the end. */
function frameEnd(bytes: Buffer, start: number): number | undefined {
  if (start > 0) return bytes.length < start ? undefined : start + bytes.readUInt32BE(0);
  const cursor = new Cursor(bytes.subarray(0, MAX_FRAME_START_BYTES), 1);
  try {
    for (let i = 0; i < 3; i++) cursor.skip();
  } catch {
    if (bytes.length < MAX_FRAME_START_BYTES) return undefined;
    throw new FrameError("an event frame has no body");
  }
  const tag = bytes[cursor.at];
  if (tag === undefined) return undefined;
  if (tag >= 0xa0 && tag < 0xc0) return cursor.at + 1 + (tag & 0x1f);
  const width = [1, 2, 4][tag >= 0xd9 ? tag - 0xd9 : tag - 0xc4];
  if (width === undefined) throw new FrameError("the body of an event frame is not bytes");
  const contentAt = cursor.at + 1 + width;
  return contentAt > bytes.length ? undefined : contentAt + bytes.readUIntBE(cursor.at + 1, width);
}

function decodeFrame(frame: Buffer): BusEvent {
  try {
    const body = Fields.parse(frame)?.bytes("body");
    const tagEnd = body?.indexOf(TAG_END) ?? -1;
    if (!body || tagEnd < 0) throw new FrameError("an event frame has no tag");
    return { tag: body.toString("utf8", 0, tagEnd), data: body.subarray(tagEnd + TAG_END.length) };
  } catch (error) {
    throw error instanceof MsgpackError ? new FrameError(error.message) : error;
  }
}
