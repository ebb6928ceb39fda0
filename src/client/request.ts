import { createRequire } from "node:module";
import type * as Zeromq from "zeromq";
import type { Value } from "../python-compat/value.js";
import { BrineError, errorCode } from "../util/errors.js";
import { type Packable, pack, unpack } from "../wire/codec.js";

const PROTOCOL_VERSION = 3;
const REPLY_TIMEOUT_MS = 30_000;

/** Sends one clear command to the request port, once: an unanswered `publish` may still have reached the minions. */
export async function askRequestPort(endpoint: string, load: Packable, extraWaitMs = 0): Promise<Value> {
  const timeoutMs = Math.ceil(REPLY_TIMEOUT_MS + extraWaitMs);
  // `require` spares the scan that `import` makes of a CommonJS package.
  const { Request } = createRequire(import.meta.url)("zeromq") as typeof Zeromq;
  const ipv6 = endpoint.startsWith("tcp://[");
  const socket = new Request({ linger: 0, ipv6, sendTimeout: REPLY_TIMEOUT_MS, receiveTimeout: timeoutMs });
  try {
    socket.connect(endpoint);
    await socket.send(pack({ enc: "clear", load, version: PROTOCOL_VERSION }));
    const [reply] = await socket.receive();
    return reply ? unpack(reply) : null;
  } catch (cause) {
    if (errorCode(cause) !== "EAGAIN") throw cause;
    throw new BrineError("REQUEST_UNANSWERED", `the master did not answer within ${timeoutMs / 1000} s`, { cause });
  } finally {
    socket.close();
  }
}
