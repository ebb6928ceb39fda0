/** The process behind the publish port. It holds no keys and no state, so the master can kill it at any time. */
import { writeSync } from "node:fs";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { errorCode, errorMessage } from "../../util/errors.js";
import { FanOut, goTogether, type Numbered } from "./daemon/fan-out.js";
import { LagSurvey } from "./daemon/lag-survey.js";
import type { Output } from "./daemon/link.js";
import { PublishListener } from "./daemon/listener.js";
import {
  CLOSE_LINGER_MS,
  type CloseReason,
  type DaemonCommand,
  type DaemonMessage,
  type DaemonOptions,
  VITALS_INTERVAL_MS,
  WATCHDOG_NAME_VARIABLE,
} from "./daemon-protocol.js";

const COLLECT_AFTER_BYTES = 4 * 1024 * 1024;

const options: DaemonOptions = JSON.parse(process.argv[2] as string);
const listener = new PublishListener(options, process.env[WATCHDOG_NAME_VARIABLE] as string, {
  report,
  watchdogSubscribed: (link) => lastBeacon && link.send(lastBeacon),
});
const fanOut = new FanOut(listener, options);
process.title = "brine-publish-daemon";

const commands: DaemonCommand[] = [];
let isWorking = false;
let lastBeacon: Output | undefined;
let uncollectedBytes = 0;
let lastBacklogBytes = 0;
let rssBytes = process.memoryUsage.rss();

/** Synchronous, so that the master can read the line even if this process freezes or dies right after. */
function report(line: DaemonMessage): void {
  writeSync(1, `${JSON.stringify(line)}\n`);
}

function reportVitals(): void {
  uncollectedBytes += Math.max(0, lastBacklogBytes - listener.backlogs.bytes);
  lastBacklogBytes = listener.backlogs.bytes;
  if (uncollectedBytes > COLLECT_AFTER_BYTES) {
    uncollectedBytes = 0;
    globalThis.gc?.(); // Garbage must not count against the memory ceiling.
  }
  try {
    rssBytes = process.memoryUsage.rss();
  } catch {
    // Reading it takes a descriptor, and there may be none.
  }
  report({ type: "vitals", connections: listener.size, strays: listener.strays, rssBytes });
  listener.strays = 0;
}

async function work(): Promise<void> {
  isWorking = true;
  await nextTurn(); // Lets the rest of a burst arrive, to go into the same writes.
  for (let command = commands.shift(); command; command = commands.shift()) await execute(command);
  isWorking = false;
}

async function execute(command: DaemonCommand): Promise<void> {
  if (command.type === "publish") {
    const run: [Numbered, ...Numbered[]] = [command];
    while (commands[0]?.type === "publish" && goTogether(command, commands[0])) run.push(commands.shift() as Numbered);
    for (const { frames } of run) uncollectedBytes += frames.length;
    report({ type: "taking", sequence: (run.at(-1) as Numbered).sequence });
    await fanOut.publish(run);
  } else if (command.type === "admit") {
    for (const connection of command.connections) {
      const link = listener.subscribers.get(connection);
      if (link) link.admitted = true;
    }
  } else if (command.type === "beacon") {
    const beacon = { buffers: [command.frames], publications: 0, sequence: 0 };
    if (command.toAll) await fanOut.sendToIdle(beacon);
    lastBeacon = beacon;
    listener.watchdog?.send(beacon);
  } else {
    await close(command.reason);
  }
}

async function close(reason: CloseReason): Promise<never> {
  listener.stopAccepting();
  const deadline = performance.now() + CLOSE_LINGER_MS;
  while (listener.backlogs.links.size > 0 && performance.now() < deadline) await sleep(10);
  // The exit closes the sockets, and much faster.
  for (const link of listener.subscribers.values()) listener.closed(link, reason);
  listener.reportChanges();
  process.exit(0);
}

process.on("disconnect", () => process.exit(0));
try {
  report({ type: "bound", address: await listener.listen(), rssBytes });
} catch (error) {
  report({ type: "bind-failed", code: errorCode(error) ?? "EUNKNOWN", message: errorMessage(error) });
  process.exit(1);
}
process.on("message", (command: DaemonCommand) => {
  commands.push(command);
  if (!isWorking) void work();
});
setInterval(() => {
  listener.closeOverdueGreetings();
  reportVitals();
}, VITALS_INTERVAL_MS);
new LagSurvey({ options, listener, fanOut, report }).start();
