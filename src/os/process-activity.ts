import { readdirSync, readFileSync, statSync } from "node:fs";

const MS_PER_CLOCK_TICK = 10;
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
  const statFields = (folder: string) => {
    const stat = readFileSync(`${folder}/stat`, "latin1");
    return stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  };
  try {
    const folder = `/proc/${pid}`;
    const fields = statFields(folder);
    const state = fields[0] ?? "";
    return {
      state: STATE_NAMES[state] ?? state,
      runnable: readdirSync(`${folder}/task`).some((thread) => statFields(`${folder}/task/${thread}`)[0] === "R"),
      cpuMs: (Number(fields[11]) + Number(fields[12])) * MS_PER_CLOCK_TICK,
      descriptors: statSync(`${folder}/fd`).size || readdirSync(`${folder}/fd`).length,
    };
  } catch {
    return undefined;
  }
}
