import { createHash } from "node:crypto";
import type { Config } from "../../config/config.js";
import { errorMessage } from "../../util/errors.js";
import type { DaemonProcess } from "./daemon-process.js";
import { Fault } from "./fault.js";
import type { PublicationQueue, Waiting } from "./queue.js";
import type { Watchdog } from "./watchdog.js";

/** The daemon has one batch at a time, so this is the most that one fault can leave uncertain. */
const BATCH = { publications: 64, bytes: 4 * 1024 * 1024 };

export interface WatchedDaemon {
  daemon: DaemonProcess;
  watchdog: Watchdog;
  /** Resolves when the daemon has failed and has been killed. */
  over: Promise<void>;
}

/** Sends the oldest publications, and settles each or puts it back. Nothing that may have left is sent again. */
export async function releaseBatch(queue: PublicationQueue, run: WatchedDaemon, config: Config): Promise<void> {
  const highWaterMark = config.salt.pub_hwm;
  // The watchdog's subscriber has a queue of `pub_hwm` too, of which libzmq guarantees half.
  const most = Math.min(BATCH.publications, highWaterMark > 0 ? Math.max(1, highWaterMark >> 1) : Infinity);
  const handed: { waiting: Waiting; parcel: number }[] = [];
  try {
    await run.watchdog.carry(async (hand) => {
      for (let bytes = 0; handed.length < most && bytes < BATCH.bytes; ) {
        const waiting = queue.first();
        if (!waiting || queue.pauseReason) return;
        const payload = await seal(queue, waiting);
        if (run.watchdog.fault) return;
        if (!payload || queue.first() !== waiting) continue;
        queue.shift();
        const messages = toMessages(config, payload, waiting.publication);
        handed.push({ waiting, parcel: hand(messages) });
        for (const frame of messages.flat()) bytes += frame.length;
      }
    });
    for (const { waiting } of handed) waiting.resolve({ sent: true });
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    await run.over;
    const detail = `the publish daemon took it and then ${error.message}; it is not sent again, since minions may have it`;
    const untaken: Waiting[] = [];
    for (const { waiting, parcel } of handed) {
      if (run.daemon.neverTook(parcel)) untaken.push(waiting);
      else waiting.resolve({ sent: false, reason: "uncertain", detail });
    }
    queue.putBack(untaken);
  }
}

/** Undefined if sealing failed, or took so long that the publication expired. */
async function seal(queue: PublicationQueue, waiting: Waiting): Promise<Buffer | undefined> {
  try {
    return await Promise.race([waiting.publication.seal(), waiting.outcome.then(() => undefined)]);
  } catch (error) {
    if (queue.first() === waiting)
      queue.shift()?.resolve({ sent: false, reason: "failed", detail: errorMessage(error) });
    return undefined;
  }
}

/** ZeroMQ messages, each a list of frames. Under `zmq_filtering` there is one for each topic. */
function toMessages({ salt }: Config, payload: Buffer, { onlyFor }: Waiting["publication"]): Buffer[][] {
  if (!salt.zmq_filtering) return [[payload]];
  const topics = onlyFor?.map((id) => createHash("sha1").update(id).digest("hex")) ?? ["broadcast"];
  if (onlyFor && salt.order_masters) topics.push("syndic");
  return topics.map((topic) => [Buffer.from(topic), payload]);
}
