// Loaded into the publish daemon through NODE_OPTIONS. On SIGUSR2 it breaks as BRINE_TEST_FAULT says.
import { existsSync } from "node:fs";

const leaked = [];
const FAULTS = {
  leak: () => leaked.push(Buffer.alloc(96 * 1024 * 1024, 1)),
  // Only the JavaScript thread: libzmq goes on accepting and answering heartbeats.
  hang: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
  swallow: (zeromq) => Object.defineProperty(zeromq.XPublisher.prototype, "send", { value: async () => {} }),
};

if (process.argv[1].endsWith("publish-daemon.js")) {
  const { BRINE_TEST_FAULT, BRINE_TEST_REFUSE_WHILE } = process.env;
  if (BRINE_TEST_REFUSE_WHILE && existsSync(BRINE_TEST_REFUSE_WHILE)) throw new Error("told not to start");
  const zeromq = await import("zeromq");
  process.on("SIGUSR2", () => {
    process.title = "broken-daemon";
    FAULTS[BRINE_TEST_FAULT](zeromq);
  });
}
