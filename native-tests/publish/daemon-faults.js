// Loaded into the publish daemon through NODE_OPTIONS. On SIGUSR2 it breaks as BRINE_TEST_FAULT says.
import { existsSync } from "node:fs";
import { Socket } from "node:net";

const leaked = [];
const FAULTS = {
  leak: () => leaked.push(Buffer.alloc(160 * 1024 * 1024, 1)),
  hang: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
  // It goes on greeting, and writes nothing else.
  swallow() {
    const { write } = Socket.prototype;
    Socket.prototype.write = function (bytes, ...more) {
      return bytes[0] !== 0xff || write.call(this, bytes, ...more);
    };
  },
};

if (process.argv[1].endsWith("publish-daemon.js")) {
  const { BRINE_TEST_FAULT, BRINE_TEST_REFUSE_WHILE } = process.env;
  if (BRINE_TEST_REFUSE_WHILE && existsSync(BRINE_TEST_REFUSE_WHILE)) throw new Error("told not to start");
  process.on("SIGUSR2", () => {
    process.title = "broken-daemon";
    FAULTS[BRINE_TEST_FAULT]();
  });
}
