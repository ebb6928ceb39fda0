import { readdirSync } from "node:fs";
import { unlessThrown } from "../util/errors.js";
import { countDescriptors, MS_PER_CLOCK_TICK, statFields } from "./proc.js";

const STATE_NAMES: Record<string, string> = { R: "running", S: "sleeping", D: "in the kernel", T: "stopped" };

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
