// npm run bench:growth: each kind of input at a large size and at ten times that, on a new master each time.

import { sharedKeyPair } from "../harness/key-pairs.js";
import { peakMemoryBytes } from "../harness/process-tree.js";
import { authLoad, clear, RawPeer } from "../harness/raw-peer.js";
import { benchSite } from "./lib/masters.js";
import { measure, repeat } from "./lib/meter.js";
import { Checklist, figure } from "./lib/report.js";

const FACTOR = 10;
/** Work that grows with the square of its input would show as 100. */
const ALLOWED = 20;
/** Below these, the clock's ticks and the collector's timing decide a ratio. */
const FLOOR = { cpuMs: 50, memoryMiB: 16 };
const MIB = 1024 * 1024;

const numbers = (count) => Array.from({ length: count }, (_, n) => n);
const stateResults = (count) => new Map(numbers(count).map((n) => [`file_|-${n}_|-${n}_|-managed`, { result: true }]));
const sendReturn = (minion, value) => minion.ask({ cmd: "_return", jid: "req", fun: "state.apply", return: value });

/** By title: the smaller size, and the work at a size. */
const INPUTS = {
  "MiB in a return": [10, ({ minion }, size) => sendReturn(minion, Buffer.alloc(size * MIB, "x"))],
  // Both sizes are past max_event_size, so that both are trimmed.
  "states in a return": [30_000, ({ minion }, size) => sendReturn(minion, stateResults(size))],
  "events in a batch": [
    5000,
    ({ minion }, size) =>
      minion.ask({ cmd: "_minion_event", events: numbers(size).map((n) => ({ tag: `beacon/${n}`, data: { n } })) }),
  ],
  "keys in a pillar file": [
    2000,
    ({ site, minion }, size) => {
      site.write("pillar/top.sls", "base: {'*': [data]}");
      site.write(
        "pillar/data.sls",
        numbers(size).reduce((text, n) => `${text}key${n}: {value: ${n}}\n`, ""),
      );
      return minion.pillar().then((pillar) => pillar.size === size || Promise.reject(new Error("the pillar is short")));
    },
  ],
  "ids in a list target": [
    5000,
    ({ site }, size) => site.publish({ tgt: ["m1", ...numbers(size).map((n) => `absent${n}`)], tgt_type: "list" }),
  ],
  "pending keys": [
    1500,
    async ({ site }, size) => {
      const [peer, { publicKey }] = [await RawPeer.connect(site), await sharedKeyPair()];
      for (const n of numbers(size)) await peer.request(clear(authLoad(`new${n}`, publicKey)));
    },
  ],
  connections: [
    900,
    ({ site }, size) => repeat(size, async () => (await RawPeer.connect(site)).request(clear({ cmd: "ping" }))),
  ],
};

async function cost(work, size) {
  const site = await benchSite();
  try {
    const master = await site.startBrine();
    const minion = await site.startSimulated("m1", { subscribe: false });
    const before = peakMemoryBytes(master.pid);
    const { cpuMs } = await measure(master, { pids: [] }, () => work({ site, minion }, size).then(() => [0]));
    return { cpuMs, memoryMiB: (peakMemoryBytes(master.pid) - before) / MIB };
  } finally {
    await site.close();
  }
}

const checks = new Checklist();
for (const [title, [size, work]] of Object.entries(INPUTS)) {
  const [small, large] = [await cost(work, size), await cost(work, size * FACTOR)];
  const both = (name, unit) => `${figure(small[name])} and ${figure(large[name])} ${unit}`;
  checks.add(
    `${figure(size)} and ${figure(size * FACTOR)} ${title}`,
    Object.entries(FLOOR).every(([name, floor]) => large[name] <= ALLOWED * Math.max(floor, small[name])),
    `${both("cpuMs", "ms CPU")}; ${both("memoryMiB", "MiB")} more at the peak`,
  );
}
checks.print();
