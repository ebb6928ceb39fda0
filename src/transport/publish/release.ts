import type { Config } from "../../config/config.js";
import { errorMessage } from "../../util/errors.js";
import { frame, MORE } from "../zmtp.js";
import type { DaemonProcess } from "./daemon-process.js";
import type { PublishCommand } from "./daemon-protocol.js";
import { Fault } from "./fault.js";
import { isOpen, type Outbox } from "./outbox.js";
import type { Admission, Publication, Undelivered } from "./port.js";
import type { PublicationQueue, Waiting } from "./queue.js";
import type { Roster } from "./roster.js";
import { BROADCAST_TOPIC, SYNDIC_TOPIC, topicOf } from "./topics.js";
import type { Watchdog } from "./watchdog.js";

/** The daemon has one batch at a time, so this is the most that one fault can leave uncertain. */
const BATCH = { publications: 64, bytes: 4 * 1024 * 1024 };
const BROADCAST_FRAME = frame(Buffer.from(BROADCAST_TOPIC), MORE);

export interface WatchedDaemon {
  daemon: DaemonProcess;
  watchdog: Watchdog;
  /** Resolves when the daemon has ended, and its subscribers have been reported as gone. */
  over: Promise<void>;
}

interface Parts extends WatchedDaemon {
  config: Config;
  outbox: Outbox;
  roster: Pick<Roster, "noteAdmitted">;
}

/** Sends the oldest publications, and settles each or puts it back. Nothing that may have left is sent again. */
export async function releaseBatch(parts: Parts): Promise<void> {
  const { config, outbox, daemon, watchdog } = parts;
  // One batch alone must not fill a subscriber's queue.
  const most = Math.min(BATCH.publications, Math.max(1, (config.salt.pub_hwm || Infinity) / 2));
  const handed: { waiting: Waiting; queue: PublicationQueue; sequence: number }[] = [];
  try {
    await watchdog.carry(async (hand) => {
      for (let bytes = 0; handed.length < most && bytes < BATCH.bytes && outbox.hasWork; ) {
        const queue = outbox.next((admission) => admit(parts, admission));
        const waiting = queue.first();
        if (!waiting) return;
        const payload = await seal(queue, waiting);
        if (watchdog.fault) return;
        if (!payload || queue.first() !== waiting) continue;
        queue.shift();
        const refusal = lastCheck(waiting.publication, daemon.nextSequence);
        if (refusal) {
          daemon.nextSequence += 1;
          waiting.resolve(refusal);
          continue;
        }
        handed.push({ waiting, queue, sequence: hand(toCommand(config, payload, waiting.publication)) });
        bytes += payload.length;
      }
    });
    for (const { waiting } of handed) waiting.resolve({ sent: true });
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    await parts.over;
    const detail = `the publish daemon took it and then ${error.message}; it is not sent again, since minions may have it`;
    const untaken: Waiting[] = [];
    for (const { waiting, queue, sequence } of handed) {
      if (sequence <= daemon.lastWritable) waiting.resolve({ sent: false, reason: "uncertain", detail });
      else if (queue === outbox.queue) untaken.push(waiting);
      else waiting.resolve({ sent: false, reason: "withdrawn", detail: "its subscribers have gone" });
    }
    outbox.queue.putBack(untaken);
  }
}

function admit({ daemon, roster }: Parts, admission: Admission): void {
  const subscribers = admission.subscribers.filter((its) => isOpen(its) && its.admittedAfter === undefined);
  if (subscribers.length === 0) return;
  admission.beforeAdmit?.(subscribers, daemon.nextSequence);
  const after = daemon.hand({ type: "admit", connections: subscribers.map(({ connection }) => connection) });
  for (const subscriber of subscribers) roster.noteAdmitted(subscriber, after);
}

/** Undefined if sealing failed, or took so long that the publication expired. */
async function seal(queue: PublicationQueue, waiting: Waiting): Promise<Buffer | undefined> {
  try {
    return await Promise.race([waiting.publication.seal(), waiting.outcome.then(() => undefined)]);
  } catch (error) {
    if (queue.first() === waiting) queue.shift()?.resolve(failure(error));
    return undefined;
  }
}

function lastCheck(publication: Publication, sequence: number): Undelivered | undefined {
  try {
    const isWanted = publication.beforeWrite?.(sequence) ?? true;
    return isWanted ? undefined : { sent: false, reason: "withdrawn", detail: "it was no longer wanted" };
  } catch (error) {
    return failure(error);
  }
}

function failure(error: unknown): Undelivered {
  return { sent: false, reason: "failed", detail: errorMessage(error) };
}

function toCommand({ salt }: Config, payload: Buffer, { onlyFor, to }: Publication): PublishCommand {
  const connections = to && [...new Set(to)].map(({ connection }) => connection);
  const command = { type: "publish", frames: frame(payload), to: connections } as const;
  if (!salt.zmq_filtering) return command;
  if (!onlyFor) return { ...command, frames: Buffer.concat([BROADCAST_FRAME, command.frames]) };
  return { ...command, topics: [...new Set(onlyFor)].map(topicOf).concat(salt.order_masters ? [SYNDIC_TOPIC] : []) };
}
