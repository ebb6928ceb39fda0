// The publisher's side of ZMTP. libzmq sends a subscriber's name only under 2.0 (rfc.zeromq.org/spec/15).

import { isUtf8 } from "node:buffer";
import { COMMAND, command, GREETING_BYTES, LONG, readyProperty, SIGNATURE, ZmtpError } from "../../zmtp.js";

/** Revision 2.0, the socket type PUB, and an empty name. */
const GREETING_2 = Buffer.of(1, 1, 0, 0);
const GREETING_2_BYTES = 12;
const SUBSCRIBER_TYPES_2 = [2, 10];
const NULL_MECHANISM = Buffer.concat([Buffer.from("NULL")], 20);
/** Revision 3.0, which has no heartbeats to answer. */
const GREETING_3 = Buffer.concat([
  Buffer.concat([Buffer.of(3, 0), NULL_MECHANISM], GREETING_BYTES - SIGNATURE.length),
  command("READY", Buffer.from("\x0bSocket-Type\0\0\0\x03PUB")),
]);

/** A name and a few topics are all that a subscriber has to say. */
const MOST = { frameBytes: 512, frames: 64, nameBytes: 255 };
const EMPTY: Buffer = Buffer.alloc(0);

/** Given the length of a peer's name, it answers for one that has to be greeted as ZMTP 3. */
type Recognise = (nameBytes: number) => { name: string | undefined } | undefined;

/** Reads what one peer sends, once it has been sent the signature. */
export class SubscriberReader {
  name: string | undefined;
  /** In latin1, which keeps their bytes. */
  topics: string[] = [];
  revision: 2 | 3 | undefined;
  #greeted = false;
  #frames = 0;
  #held = EMPTY;

  /** Gives the rest of our greeting when it is due. Throws `ZmtpError`. */
  push(chunk: Buffer, recognise: Recognise): Buffer | undefined {
    const bytes = this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk;
    const reply = this.revision ? undefined : this.#chooseRevision(bytes, recognise);
    let at = 0;
    for (let used = 1; this.revision && used > 0; at += used) {
      used = this.#greeted ? this.#readFrame(bytes.subarray(at)) : this.#readGreeting(bytes);
    }
    // A copy, so that a few leftover bytes do not keep a large chunk alive.
    this.#held = at < bytes.length ? Buffer.from(bytes.subarray(at)) : EMPTY;
    return reply;
  }

  #chooseRevision(bytes: Buffer, recognise: Recognise): Buffer | undefined {
    // Each byte is judged as it comes, so that HTTP or TLS is turned away at once.
    if (bytes[0] !== 0xff || ((bytes[9] ?? 1) & 1) === 0) throw new ZmtpError("not a ZMTP greeting");
    if (bytes.length < SIGNATURE.length) return undefined;
    // libzmq waits for our revision before its twelfth byte. A peer that does not wait cannot step down to 2.0.
    const onlySpeaks3 = bytes.length >= GREETING_2_BYTES && bytes.readUInt8(10) >= 3;
    const recognised = onlySpeaks3 ? undefined : recognise(bytes.readUInt16BE(7) - 1);
    this.name = recognised?.name;
    this.revision = onlySpeaks3 || recognised ? 3 : 2;
    return this.revision === 2 ? GREETING_2 : GREETING_3;
  }

  /** Like `#readFrame`, it gives the number of bytes used, or 0 if they have not all arrived. */
  #readGreeting(bytes: Buffer): number {
    const size = this.revision === 2 ? GREETING_2_BYTES : GREETING_BYTES;
    if (bytes.length < size) return 0;
    this.#greeted =
      this.revision === 2
        ? SUBSCRIBER_TYPES_2.includes(bytes.readUInt8(11))
        : bytes.subarray(12, 32).equals(NULL_MECHANISM);
    if (!this.#greeted) throw new ZmtpError("not the greeting of a subscriber");
    return size;
  }

  #readFrame(bytes: Buffer): number {
    const flags = bytes[0] ?? 0;
    if (flags & ~(LONG | COMMAND)) throw new ZmtpError("a frame has unexpected flags");
    const start = flags & LONG ? 9 : 2;
    if (bytes.length < start) return 0;
    const size = flags & LONG ? Number(bytes.readBigUInt64BE(1)) : bytes.readUInt8(1);
    if (size > MOST.frameBytes) throw new ZmtpError("a frame is too large");
    if (bytes.length < start + size) return 0;
    if (++this.#frames > MOST.frames) throw new ZmtpError("a flood of frames");

    const body = bytes.subarray(start, start + size);
    const dataAt = 1 + (body[0] ?? 0);
    const commandName = flags & COMMAND ? body.toString("latin1", 1, dataAt) : undefined;
    if (this.#frames === 1) this.#takeName(this.revision === 2 ? body : nameInReady(commandName, body, dataAt));
    else if (commandName === "SUBSCRIBE") this.#subscribe(body.subarray(dataAt));
    else if (commandName === undefined && body[0] === 1) this.#subscribe(body.subarray(1));
    // A cancelled subscription needs nothing from us: a subscriber also filters what it receives.
    return start + size;
  }

  #takeName(name: Buffer | undefined): void {
    // ZeroMQ reserves names that start with a zero byte.
    if (name?.[0] && name.length <= MOST.nameBytes && isUtf8(name)) this.name = name.toString();
  }

  #subscribe(bytes: Buffer): void {
    const topic = bytes.toString("latin1");
    if (!this.topics.includes(topic)) this.topics = this.topics.concat(topic);
  }
}

function nameInReady(commandName: string | undefined, body: Buffer, dataAt: number): Buffer | undefined {
  const properties = body.subarray(dataAt);
  const type = commandName === "READY" ? readyProperty(properties, "socket-type")?.toString() : undefined;
  if (type !== "SUB" && type !== "XSUB") throw new ZmtpError("the peer is not a SUB socket");
  return readyProperty(properties, "identity");
}
