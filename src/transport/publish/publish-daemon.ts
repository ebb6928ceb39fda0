/** The process behind the publish port. It holds no keys and no state, so the master can kill it at any time. */
import { writeSync } from "node:fs";
import pLimit from "p-limit";
import { capability, XPublisher } from "zeromq";
import { errorCode, errorMessage } from "../../util/errors.js";
import {
  CLOSE_LINGER_MS,
  type DaemonCommand,
  type DaemonMessage,
  type DaemonOptions,
  VITALS_INTERVAL_MS,
} from "./daemon-protocol.js";

/** Room for a handshake or a topic, which is all that a subscriber has to say. */
const MAX_INBOUND_FRAME_BYTES = 512;
const SUBSCRIPTION_REPORT_DELAY_MS = 20;
const COLLECT_AFTER_BYTES = 4 * 1024 * 1024;
/** Each minion subscribes to exactly one of these, the second under `zmq_filtering`. */
const MINION_TOPICS = ["", "broadcast"];

/** libzmq's read and write buffer for each connection. At their default of 8 KiB a fleet takes a third more memory. */
const BATCH_SIZES = [
  { option: 101, bytes: 256 },
  { option: 102, bytes: 2048 },
];

class LeanPublisher extends XPublisher {
  /** The binding has no names for these options. */
  shrinkBuffers(): void {
    if (capability.draft) for (const { option, bytes } of BATCH_SIZES) this.setInt32Option(option, bytes);
  }
}

const options: DaemonOptions = JSON.parse(process.argv[2] as string);
process.title = "brine-publish-daemon";

// `socket.events` stays unattached: libzmq stops all I/O when a monitor falls behind.
const socket = new LeanPublisher({
  ...options.socket,
  linger: 0,
  sendTimeout: 0,
  noDrop: true,
  maxMessageSize: MAX_INBOUND_FRAME_BYTES,
  receiveHighWaterMark: 0, // With a bound here, a peer can make libzmq abort.
  zapDomain: "brine", // Without one, an HTTP request passes for a subscriber of the oldest protocol.
  verbosity: "allSubsUnsubs",
});
socket.shrinkBuffers();

let subscriptions = 0;
let arrivals = 0;
let uncollectedBytes = 0;
let rssBytes = process.memoryUsage.rss();
let vitalsDue = false;
const inOrder = pLimit(1);

/** Synchronous, so that the master can read the line even if this process freezes or dies right after. */
function report(line: DaemonMessage): void {
  writeSync(1, `${JSON.stringify(line)}\n`);
}

function reportVitals(): void {
  vitalsDue = false;
  if (uncollectedBytes > COLLECT_AFTER_BYTES) {
    uncollectedBytes = 0;
    globalThis.gc?.(); // Garbage must not count against the memory ceiling.
  }
  try {
    rssBytes = process.memoryUsage.rss();
  } catch {
    // Reading it takes a descriptor, and subscribers may have them all.
  }
  report({ type: "vitals", subscriptions, arrivals, rssBytes });
}

/** True if this message is the first that some subscriber has no room for. */
async function send(frames: Buffer[]): Promise<boolean> {
  for (const frame of frames) uncollectedBytes += frame.length;
  void socket.writable; // Makes libzmq catch up on which subscribers have room.
  try {
    await socket.send(frames);
    return false;
  } catch (error) {
    if (errorCode(error) !== "EAGAIN") throw error;
  }
  // `noDrop` withheld it from everyone. Sent without, it skips the full subscriber until that one has room again.
  socket.noDrop = false;
  await socket.send(frames);
  socket.noDrop = true;
  return true;
}

async function execute(command: DaemonCommand): Promise<void> {
  if (command.type === "close") {
    socket.linger = CLOSE_LINGER_MS;
    socket.close();
    process.disconnect();
    return;
  }
  report({ type: "taking", parcel: command.parcel });
  let overflowed = false;
  for (const frames of command.messages) overflowed = (await send(frames)) || overflowed;
  report({ type: "queued", overflowed });
}

async function countSubscriptions(): Promise<void> {
  for await (const [frame] of socket) {
    if (!frame?.length || !MINION_TOPICS.includes(frame.toString("latin1", 1))) continue;
    if (frame[0] === 1) {
      subscriptions += 1;
      arrivals += 1;
    } else if (frame[0] === 0) {
      subscriptions = Math.max(0, subscriptions - 1);
    }
    if (!vitalsDue) setTimeout(reportVitals, SUBSCRIPTION_REPORT_DELAY_MS);
    vitalsDue = true;
  }
}

try {
  socket.bindSync(options.endpoint);
} catch (error) {
  report({ type: "bind-failed", code: errorCode(error) ?? "EUNKNOWN", message: errorMessage(error) });
  process.exit(1);
}
process.on("message", (command: DaemonCommand) => void inOrder(execute, command));
process.on("disconnect", () => socket.closed || socket.close());
report({ type: "bound", endpoint: socket.lastEndpoint ?? options.endpoint, rssBytes });
setInterval(reportVitals, VITALS_INTERVAL_MS).unref();
await countSubscriptions();
