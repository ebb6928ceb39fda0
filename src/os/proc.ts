// Readers of /proc. It may be missing or hidden, and a process may end at any time, so a failed read is no fault.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { unlessThrown } from "../util/errors.js";

/** USER_HZ, which /proc uses whatever the kernel's own tick is. */
export const MS_PER_CLOCK_TICK = 10;
const STATE_NAMES: Record<string, string> = { R: "running", S: "sleeping", D: "in the kernel", T: "stopped" };

export function readOrEmpty(path: string): string {
  return unlessThrown(() => readFileSync(path, "utf8")) ?? "";
}

/** The fields of a process's `stat` that follow its name, which may itself hold spaces and brackets. Throws. */
export function statFields(folder: string): string[] {
  const stat = readFileSync(`${folder}/stat`, "latin1");
  return stat.slice(stat.lastIndexOf(")") + 2).split(" ");
}

/** Since Linux 6.2 the folder's size is the count, which saves listing thousands of entries. Throws. */
export function countDescriptors(folder: string): number {
  return statSync(`${folder}/fd`).size || readdirSync(`${folder}/fd`).length;
}

export interface Inspection {
  state: string;
  /** Some thread is on a core, or waiting for one. */
  runnable: boolean;
  cpuMs: number;
  descriptors: number;
}

/** The kernel's view of a process; undefined where /proc does not tell. */
export function inspect(pid: number | undefined): Inspection | undefined {
  return unlessThrown(() => {
    const folder = `/proc/${pid}`;
    const fields = statFields(folder);
    const state = fields[0] ?? "";
    return {
      state: STATE_NAMES[state] ?? state,
      runnable: readdirSync(`${folder}/task`).some((thread) => statFields(`${folder}/task/${thread}`)[0] === "R"),
      cpuMs: (Number(fields[11]) + Number(fields[12])) * MS_PER_CLOCK_TICK,
      descriptors: countDescriptors(folder),
    };
  });
}
