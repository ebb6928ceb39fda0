import { inspect } from "../../os/proc.js";
import { socketsOnPort } from "../../os/socket-table.js";
import type { DaemonProcess } from "./daemon-process.js";
import type { Watchdog } from "./watchdog.js";

const WORST_SHOWN = 5;

/** What an operator would have looked up about a failed daemon, taken before it is killed. */
export async function gatherEvidence(daemon: DaemonProcess, watchdog: Watchdog, port: number): Promise<object> {
  const inspected = inspect(daemon.pid);
  const { lastDeliveryAt, rssBytes } = watchdog;
  const facts = {
    daemonPid: daemon.pid,
    processState: inspected?.state,
    descriptors: inspected?.descriptors,
    rssBytes,
    lastDeliveryAgoMs: lastDeliveryAt && Math.round(performance.now() - lastDeliveryAt),
    stderr: daemon.stderr || undefined,
  };
  const sockets = inspected && (await socketsOnPort(port));
  if (!sockets) return facts;
  const connections = sockets.filter((socket) => socket.state === "ESTABLISHED");
  return {
    ...facts,
    acceptQueue: sockets.find((socket) => socket.state === "LISTEN")?.receiveQueue,
    connections: connections.length,
    largestBacklogs: connections
      .filter((socket) => socket.sendQueueBytes > 0)
      .sort((a, b) => b.sendQueueBytes - a.sendQueueBytes)
      .slice(0, WORST_SHOWN)
      .map((socket) => ({ address: socket.remoteAddress, port: socket.remotePort, bytes: socket.sendQueueBytes })),
  };
}
