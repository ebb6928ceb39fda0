import { randomUUID } from "node:crypto";
import { performance } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import type { Request as RequestSocket } from "zeromq";
import type { CheckResult } from "../observability/checks.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { dict } from "../python-compat/value.js";
import type { ClearRequest } from "../transport/request/request.js";
import { errorCode, errorMessage } from "../util/errors.js";
import { hostAndPort, localAddressFor } from "../util/hosts.js";
import { type Packable, pack } from "../wire/codec.js";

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

/** Proves the request port as a new client would: a fresh ZeroMQ connection, a `ping` that queues like any request, its echo. */
export function probeRequestPort({
  config,
  log,
  checks,
  onStop,
}: Pick<Runtime, "config" | "log" | "checks" | "onStop">): void {
  const address = hostAndPort(localAddressFor(config.salt.interface), config.salt.ret_port);
  const { probe_seconds, probe_timeout_seconds } = config.brine.health;
  let result: CheckResult = { ok: false, detail: "no ping has got through yet" };
  let misses = 0;
  let failing = false;
  const record = (fault: unknown): void => {
    misses = fault === undefined ? 0 : misses + 1;
    if (misses === 0) {
      if (failing) log.warn(`the request port ${address} answers again`);
      failing = false;
      result = { ok: true, detail: `a ping to ${address} was answered` };
    } else if (misses >= MISSES_TO_FAIL || fault instanceof Overloaded) {
      const pings = misses === 1 ? "a ping" : `${misses} pings in a row`;
      result = { ok: false, detail: `${pings} to ${address} failed: ${errorMessage(fault)}` };
      if (!failing) log.error(`not ready: ${result.detail}`);
      failing = true;
    }
  };
  const run = async (stopping: AbortSignal): Promise<void> => {
    for (;;) {
      const fault = await ping(address, probe_timeout_seconds).catch((error: unknown) => error);
      if (stopping.aborted) return;
      record(fault);
      if (fault === undefined) return;
      await sleep(AFTER_MISS_MS, undefined, { signal: stopping });
    }
  };
  checks.add({ name: "request_port", affects: "readiness", read: () => result });
  repeat({ log, onStop }, { what: "probe the request port", firstAfterMs: 0, pauseMs: probe_seconds * 1000, run });
}

async function ping(address: string, timeoutSeconds: number): Promise<void> {
  const { Request } = await import("zeromq");
  const socket = new Request({
    linger: 0,
    ipv6: address.startsWith("["),
    receiveTimeout: Math.ceil(timeoutSeconds * 1000),
  });
  try {
    const nonce = randomUUID();
    socket.connect(`tcp://${address}`);
    await socket.send(pack(dict({ enc: "clear", load: dict({ cmd: "ping", nonce }), version: 3 })));
    const reply = await receiveWhileBusy(socket);
    if (!reply?.includes(nonce)) throw new Error("the answer is not its echo");
  } catch (error) {
    throw errorCode(error) === "EAGAIN" ? new Error(`no answer within ${timeoutSeconds} s`) : error;
  } finally {
    socket.close();
  }
}

/** When a fleet connects at once, the ping queues behind all of it. That master is busy, not broken. */
async function receiveWhileBusy(socket: RequestSocket): Promise<Buffer | undefined> {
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
