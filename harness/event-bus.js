// Written without Brine's own codec, so that a fault there cannot hide itself.
import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { decode, decodeMultiStream, encode } from "@msgpack/msgpack";
import { eventually } from "./eventually.js";

const BARE_FRAME_START = 0x82;
const LENGTH_BYTES = 4;

/** Passes a stream of frames on, without the length that some releases put before each. */
async function* withoutLengths(socket) {
  let bare;
  let pending = Buffer.alloc(0);
  let frameBytesLeft = 0;
  for await (const chunk of socket) {
    bare ??= chunk[0] === BARE_FRAME_START;
    if (bare) {
      yield chunk;
      continue;
    }
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= (frameBytesLeft === 0 ? LENGTH_BYTES : 1)) {
      if (frameBytesLeft === 0) {
        frameBytesLeft = pending.readUInt32BE();
        pending = pending.subarray(LENGTH_BYTES);
      }
      const part = pending.subarray(0, frameBytesLeft);
      frameBytesLeft -= part.length;
      pending = pending.subarray(part.length);
      yield part;
    }
  }
}

class BusEvent {
  constructor(body) {
    const tagEnd = body.indexOf("\n\n");
    this.tag = body.toString("utf8", 0, tagEnd);
    /** The data as msgpack, for tests of what plain JavaScript values lose. */
    this.raw = body.subarray(tagEnd + 2);
  }

  get data() {
    return decode(this.raw);
  }
}

function picker(wanted) {
  if (typeof wanted === "function") return wanted;
  return wanted instanceof RegExp ? ({ tag }) => wanted.test(tag) : ({ tag }) => tag === wanted;
}

async function connectTo(path) {
  const socket = connect(path);
  await once(socket, "connect");
  return socket;
}

/** Collects the events of a master's bus, in either framing, until it is closed or the master goes. */
export class EventListener {
  events = [];
  closed = false;
  #socket;

  /** With `onEvent`, events go there and are not kept. */
  static async connect(sockDir, { onEvent } = {}) {
    return new EventListener(await connectTo(join(sockDir, "master_event_pub.ipc")), onEvent);
  }

  constructor(socket, onEvent = (event) => this.events.push(event)) {
    this.#socket = socket;
    this.#read(onEvent).catch((error) => {
      if (!["ERR_STREAM_PREMATURE_CLOSE", "ECONNRESET"].includes(error.code)) throw error;
    });
  }

  async #read(onEvent) {
    try {
      for await (const { body } of decodeMultiStream(withoutLengths(this.#socket))) {
        onEvent(new BusEvent(Buffer.from(body)));
      }
    } finally {
      this.closed = true;
    }
  }

  /** The events so far that have a tag, match a pattern, or are picked by a function. */
  matching(wanted) {
    return this.events.filter(picker(wanted));
  }

  /** The first such event, past or future. */
  waitFor(wanted, options) {
    const what = `the event ${wanted}`;
    return eventually(() => this.events.find(picker(wanted)), { what, intervalMs: 50, ...options });
  }

  close() {
    this.#socket.destroy();
  }
}

/** Puts an event on a master's bus, as Salt's programs do. `framing` is "bare" or "length". */
export async function fireEvent(sockDir, tag, data, { framing = "length" } = {}) {
  const frame = encode({ head: {}, body: Buffer.concat([Buffer.from(`${tag}\n\n`), encode(data)]) });
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeUInt32BE(frame.length);
  const socket = await connectTo(join(sockDir, "master_event_pull.ipc"));
  socket.end(framing === "length" ? Buffer.concat([length, frame]) : frame);
  await once(socket, "finish");
  socket.destroy();
}
