import { readdirSync, readFileSync } from "node:fs";

/** What /proc says about a process, or undefined once it is gone. */
export function processFacts(pid) {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return {
      pid,
      state: fields[0],
      parent: Number(fields[1]),
      group: Number(fields[2]),
      // User and system time, of the process itself and of the children that it has waited for.
      cpuTicks: fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0),
    };
  } catch {
    return undefined;
  }
}

export function isAlive(pid) {
  const facts = processFacts(pid);
  return facts !== undefined && facts.state !== "Z";
}

export function commandLine(pid) {
  return readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim();
}

/** The living members of the process group that `leader` founded, with all their descendants. */
export function processTree(leader) {
  const others = readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .map((name) => processFacts(Number(name)))
    .filter((facts) => facts !== undefined && facts.state !== "Z");
  const tree = new Set(others.filter(({ pid, group }) => pid === leader || group === leader));
  for (const member of tree) {
    for (const other of others) if (other.parent === member.pid) tree.add(other);
  }
  return [...tree];
}

/** Sends a signal to a process (or to a group, by its negative id) that may have ended already. */
export function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

export function peakMemoryBytes(pid) {
  return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "latin1"))[1]) * 1024;
}
