import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { unlessMissing } from "../../dist/util/errors.js";
import { processFacts, processTree } from "../../harness/process-tree.js";

/** /proc counts CPU time in hundredths of a second, whatever the kernel's own tick. */
const MS_PER_TICK = 10;
const QUIET = { windowMs: 300, cpuMs: 20, maxWindows: 50 };

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function percentile(numbers, share) {
  return numbers.toSorted((a, b) => a - b)[Math.max(0, Math.ceil(numbers.length * share) - 1)];
}

function sumOverTree(master, read) {
  const readUnlessGone = ({ pid }) => {
    try {
      return unlessMissing(() => read(`/proc/${pid}`)) ?? 0;
    } catch (error) {
      if (error.code === "ESRCH") return 0;
      throw error;
    }
  };
  return sum(processTree(master.pid).map(readUnlessGone));
}

/** The proportional set size of a master and all its descendants. */
export function memoryMiB(master) {
  const pssKiB = (dir) => Number(/^Pss: +(\d+)/m.exec(readFileSync(`${dir}/smaps_rollup`, "utf8"))?.[1] ?? 0);
  return sumOverTree(master, pssKiB) / 1024;
}

export function descriptorCount(master) {
  return sumOverTree(master, (dir) => readdirSync(`${dir}/fd`).length);
}

const cpuMs = (processes) => sum(processes.map(({ cpuTicks }) => cpuTicks)) * MS_PER_TICK;
/** Of a program and all its descendants. */
export const cpuMsOf = (master) => cpuMs(processTree(master.pid));

/** Of the thread that runs Node's event loop. The scheduler counts in nanoseconds. */
export function mainThreadMsOf({ pid }) {
  return Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/schedstat`, "utf8"), 10) / 1e6;
}

/** Waits until a master has finished what it does in the background, or for 15 s. */
export async function settle(master) {
  for (let window = 0; window < QUIET.maxWindows; window++) {
    const before = cpuMsOf(master);
    await sleep(QUIET.windowMs);
    if (cpuMsOf(master) - before <= QUIET.cpuMs) return;
  }
}

/** Runs `work`, which gives a latency for each operation. CPU that the master spends just afterwards counts too. */
export async function measure(master, fleet, work) {
  const generatorCpuMs = () => cpuMs([process.pid, ...fleet.pids].map(processFacts));
  await settle(master);
  const [masterBefore, generatorBefore, startedAt] = [cpuMsOf(master), generatorCpuMs(), performance.now()];
  const mainThreadBefore = mainThreadMsOf(master);
  const latenciesMs = await work();
  const [wallMs, generatorMs] = [performance.now() - startedAt, generatorCpuMs() - generatorBefore];
  await settle(master);
  return {
    operations: latenciesMs.length,
    cpuMs: cpuMsOf(master) - masterBefore,
    mainThreadMs: mainThreadMsOf(master) - mainThreadBefore,
    generatorMs,
    wallMs,
    p99Ms: percentile(latenciesMs, 0.99),
    memoryMiB: memoryMiB(master),
  };
}

/** Runs `work` a number of times in turn, and joins the results. */
export async function repeat(times, work) {
  const results = [];
  for (let round = 0; round < times; round++) results.push(await work());
  return results.flat();
}

/** Calls `sample` again and again, with pauses, until the function that this returns is called for the results. */
export function sampleEvery(pauseMs, sample) {
  const stopping = new AbortController();
  const samples = [];
  const loop = (async () => {
    while (!stopping.signal.aborted) {
      samples.push(await sample());
      await sleep(pauseMs, undefined, { signal: stopping.signal }).catch(() => {});
    }
  })();
  // A failure surfaces when the results are asked for.
  loop.catch(() => {});
  return async () => {
    stopping.abort();
    await loop;
    return samples;
  };
}
