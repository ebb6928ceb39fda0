import { basename } from "node:path";
import { readOrEmpty } from "../../os/proc.js";
import {
  containerOf,
  describeProcess,
  findProcesses,
  type ProcessInfo,
  programOf,
  readProcess,
  STOPPING_TITLE,
  systemdUnitOf,
} from "../../os/processes.js";

/** The process that has something a starting master needs, as the operator should hear of it. */
export interface Holder {
  kind: "master" | "stopping-master" | "orphan" | "program";
  /** Such as `another Brine master (pid 812, ...)`. */
  description: string;
  /** How to end it, as a sentence without its full stop. Brine itself never does. */
  howToStop: string;
}

const isBrineMaster = (process: ProcessInfo) => /^brine-master(\.js)?$/.test(basename(programOf(process)));
const isPublishDaemon = (process: ProcessInfo) => programOf(process) === "brine-publish-daemon";
const isSaltMaster = (process: ProcessInfo) => basename(programOf(process)) === "salt-master";

export function identifyHolder(process: ProcessInfo, pidfile: string): Holder {
  if (isBrineMaster(process)) return brineMaster(process);
  if (isPublishDaemon(process)) {
    const parent = readProcess(process.parentPid);
    return parent && isBrineMaster(parent) ? brineMaster(parent) : orphan("Brine", process, [process]);
  }
  if (isSaltMaster(process)) return saltMaster(process, pidfile);
  return { kind: "program", description: `another program (${describeProcess(process)})`, howToStop: stop(process) };
}

function brineMaster(process: ProcessInfo): Holder {
  const stopping = process.argv.join(" ").startsWith(STOPPING_TITLE);
  return {
    kind: stopping ? "stopping-master" : "master",
    description: `${stopping ? "a Brine master that is stopping" : "another Brine master"} (${describeProcess(process)})`,
    howToStop: stop(process),
  };
}

function saltMaster(holder: ProcessInfo, pidfile: string): Holder {
  let top = holder;
  for (let up = readProcess(top.parentPid); top.forked && up && isSaltMaster(up); up = readProcess(up.parentPid)) {
    top = up;
  }
  // Salt's main process holds no socket, and is a fork only when -d made it one.
  const daemonized = top.argv.join(" ").match(/ (-d|--daemon)( |$)/) !== null;
  if (top.forked && (top === holder || !daemonized || namesDeadProcess(pidfile))) {
    const family = findProcesses().filter((other) => other.groupId === holder.groupId && isSaltMaster(other));
    return orphan("Salt", holder, family);
  }
  return { kind: "master", description: `a running Salt master (${describeProcess(top)})`, howToStop: stop(top) };
}

function namesDeadProcess(pidfile: string): boolean {
  const pid = Number(readOrEmpty(pidfile));
  return pid > 0 && !readProcess(pid)?.argv.length;
}

function orphan(product: string, holder: ProcessInfo, family: ProcessInfo[]): Holder {
  return {
    kind: "orphan",
    description: `an orphan of a ${product} master that died (${describeProcess(holder)})`,
    howToStop: `End what that master left behind with "kill -KILL ${family.map(({ pid }) => pid).join(" ")}"`,
  };
}

function stop({ pid, cgroup }: ProcessInfo): string {
  // Stopping a unit or container that this master shares with the process would stop more than the process.
  const foreign = cgroup === readProcess(process.pid)?.cgroup ? "" : cgroup;
  const [container, unit] = [containerOf(foreign), systemdUnitOf(foreign)];
  if (container) return `Stop the container ${container}`;
  return `Stop it with "${unit ? `systemctl stop ${unit}` : `kill ${pid}`}"`;
}
