// A minion's two connections on plain sockets, which take a tenth of the memory of ZeroMQ's and one descriptor each.
import { connect } from "node:net";
import { COMMAND, command, frame, GREETING_BYTES, LONG, MORE, SIGNATURE } from "../../dist/transport/zmtp.js";

const EMPTY = Buffer.alloc(0);
/** All sockets read into this, so an idle one holds no buffer. */
const READ_BUFFER = Buffer.allocUnsafeSlow(64 * 1024);
const REQ_OPENING = Buffer.concat([
  Buffer.concat([SIGNATURE, Buffer.from("\x03\x01NULL")], GREETING_BYTES),
  command("READY", Buffer.from("\x0bSocket-Type\0\0\0\x03REQ")),
]);
/** ZMTP 2.0: the signature, the revision and the socket type. */
const SUB_GREETING = Buffer.concat([SIGNATURE, Buffer.of(1, 2)]);
const SUBSCRIBE_TO_ALL = frame(Buffer.of(1));
const DELIMITER = frame(EMPTY, MORE);
const PONG = command("PONG", EMPTY);
/** libzmq's own pause, which Salt leaves as it is on the request port. */
const REQ_RECONNECT_MS = 100;

/** Calls `onFrame(flags, body)` for each frame after the peer's greeting. A body lasts only for that call. */
function openFrames(route, greetingBytes, onFrame, onClose) {
  let [held, toSkip] = [EMPTY, greetingBytes];
  const callback = (length) => {
    const fresh = READ_BUFFER.subarray(Math.min(toSkip, length), length);
    toSkip = Math.max(0, toSkip - length);
    const bytes = held.length > 0 ? Buffer.concat([held, fresh]) : fresh;
    let at = 0;
    while (at < bytes.length) {
      const start = at + (bytes[at] & LONG ? 9 : 2);
      if (start > bytes.length) break;
      const end = start + (bytes[at] & LONG ? bytes.readUIntBE(at + 3, 6) : bytes[at + 1]);
      if (end > bytes.length) break;
      onFrame(bytes[at], bytes.subarray(start, end));
      at = end;
    }
    held = at < bytes.length ? Buffer.from(bytes.subarray(at)) : EMPTY;
  };
  const socket = connect({ ...route, noDelay: true, onread: { buffer: READ_BUFFER, callback } });
  // A close follows each error.
  return socket.on("error", () => {}).on("close", onClose);
}

/** A REQ socket. As with libzmq, a request waits for a connection, and one that was sent on a lost connection is lost. */
export class BareRequester {
  #route;
  #socket;
  #isReady = false;
  #unsent;
  #settle;

  /** `route` is `{host, port, localAddress}`. */
  constructor(route) {
    this.#route = route;
  }

  /** One at a time. Gives `undefined` after the time-out, and then drops the connection, as Salt does. */
  exchange(request, timeoutMs) {
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        this.#drop();
        this.#settle(undefined);
      }, timeoutMs);
      this.#settle = (reply) => {
        clearTimeout(timer);
        this.#settle = this.#unsent = undefined;
        resolve(reply);
      };
      this.#unsent = Buffer.concat([DELIMITER, frame(request)]);
      this.#flush();
    });
  }

  #flush() {
    if (!this.#unsent) return;
    if (!this.#socket) this.#connect();
    if (!this.#isReady) return;
    this.#socket.write(this.#unsent);
    this.#unsent = undefined;
  }

  #connect() {
    const onClose = () => {
      if (this.#socket !== socket) return;
      this.#drop();
      if (this.#unsent) setTimeout(() => this.#flush(), REQ_RECONNECT_MS);
    };
    const socket = openFrames(this.#route, GREETING_BYTES, (flags, body) => this.#read(flags, body), onClose);
    socket.write(REQ_OPENING);
    this.#socket = socket;
  }

  #read(flags, body) {
    if (flags & MORE) return;
    if (!(flags & COMMAND)) this.#settle?.(Buffer.from(body));
    else if (this.#isReady) this.#socket.write(PONG);
    else {
      this.#isReady = true;
      this.#flush();
    }
  }

  #drop() {
    this.#socket?.destroy();
    this.#socket = undefined;
    this.#isReady = false;
  }
}

/** A SUB socket that gives its name, and connects again after `reconnectMs`. Resolves when the publisher has greeted it. */
export function subscribe(route, name, reconnectMs, onMessage) {
  return new Promise((resolve) => {
    const open = () => {
      let isGreeted = false;
      const onFrame = (flags, body) => {
        if (!isGreeted) resolve();
        else if (!(flags & MORE)) onMessage(body);
        isGreeted = true;
      };
      const socket = openFrames(route, SUB_GREETING.length, onFrame, () => setTimeout(open, reconnectMs));
      socket.write(Buffer.concat([SUB_GREETING, frame(Buffer.from(name)), SUBSCRIBE_TO_ALL]));
    };
    open();
  });
}
