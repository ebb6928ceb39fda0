import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Request as RequestSocket } from "zeromq";
import type { Config } from "../config/config.js";
import type { CheckResult } from "../observability/checks.js";
import type { Logger } from "../observability/log.js";
import { dict } from "../python-compat/value.js";
import type { ClearRequest } from "../transport/request/request.js";
import { errorCode, errorMessage } from "../util/errors.js";
import { hostAndPort, localAddressFor } from "../util/hosts.js";
import type { Packable } from "../wire/codec.js";
import { pack } from "../wire/codec.js";

/** One miss may be a lost connection and no more. The ping after it starts at once. */
const MISSES_TO_FAIL = 2;
/** A timeout does not count while the event loop works this share of the time, up to this many in a row. */
const BUSY = { utilization: 0.5, timeouts: 8 };
const AFTER_MISS_MS = 100;
const MAX_ECHO_BYTES = 4096;

/** Answers `ping`. */
export function echo({ load }: ClearRequest): Packable {
  return load.byteLength <= MAX_ECHO_BYTES ? load.toMap() : {};
}

/** The master works, and a new request waits so long that a minion would soon give up. */
class Overloaded extends Error {}

/** Proves the request port as a new client would: a fresh ZeroMQ connection, a `ping` that takes its turn, its echo. */
export class RequestProbe {
  readonly #address: string;
  readonly #stopped = new AbortController();
  #result: CheckResult = { ok: false, detail: "no ping has got through yet" };
  #misses = 0;
  #failing = false;
  readonly #config: Config;
  readonly #log: Logger;

  constructor(config: Config, log: Logger) {
    this.#config = config;
    this.#log = log;
    this.#address = hostAndPort(localAddressFor(config.salt.interface), config.salt.ret_port);
  }

  read(): CheckResult {
    return this.#result;
  }

  /** Runs until `stop`, and never rejects. */
  async run(): Promise<void> {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      const fault = await this.#ping().catch((error: unknown) => error);
      if (signal.aborted) return;
      if (fault === undefined) this.#passed();
      else this.#missed(fault);
      await sleep(fault === undefined ? this.#config.brine.health.probe_seconds * 1000 : AFTER_MISS_MS, 0, {
        ref: false,
      });
    }
  }

  stop(): void {
    this.#stopped.abort();
  }

  async #ping(): Promise<void> {
    const { Request } = await import("zeromq");
    const timeoutSeconds = this.#config.brine.health.probe_timeout_seconds;
    const ipv6 = this.#address.startsWith("[");
    const socket = new Request({ linger: 0, ipv6, receiveTimeout: Math.ceil(timeoutSeconds * 1000) });
    try {
      const nonce = randomUUID();
      socket.connect(`tcp://${this.#address}`);
      await socket.send(pack(dict({ enc: "clear", load: dict({ cmd: "ping", nonce }), version: 3 })));
      const reply = await receivePatiently(socket);
      if (!reply?.includes(nonce)) throw new Error("the answer is not its echo");
    } catch (error) {
      throw errorCode(error) === "EAGAIN" ? new Error(`no answer within ${timeoutSeconds} s`) : error;
    } finally {
      socket.close();
    }
  }

  #passed(): void {
    if (this.#failing) this.#log.warn(`the request port ${this.#address} answers again`);
    this.#misses = 0;
    this.#failing = false;
    this.#result = { ok: true, detail: `a ping to ${this.#address} was answered` };
  }

  #missed(fault: unknown): void {
    if (++this.#misses < MISSES_TO_FAIL && !(fault instanceof Overloaded)) return;
    const pings = this.#misses === 1 ? "a ping" : `${this.#misses} pings in a row`;
    this.#result = { ok: false, detail: `${pings} to ${this.#address} failed: ${errorMessage(fault)}` };
    if (!this.#failing) this.#log.error(`not ready: ${this.#result.detail}`);
    this.#failing = true;
  }
}

/** When a fleet connects at once, the ping waits its turn behind all of it. That master is busy, not broken. */
async function receivePatiently(socket: RequestSocket): Promise<Buffer | undefined> {
  for (let timeouts = 1; ; timeouts++) {
    const before = performance.eventLoopUtilization();
    try {
      return (await socket.receive())[0];
    } catch (error) {
      const busy = performance.eventLoopUtilization(before).utilization > BUSY.utilization;
      if (errorCode(error) !== "EAGAIN" || !busy) throw error;
      if (timeouts < BUSY.timeouts) continue;
      throw new Overloaded(`the master is overloaded: no turn within ${(socket.receiveTimeout * timeouts) / 1000} s`);
    }
  }
}
