import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { basename } from "node:path";
import { unlessThrown } from "../util/errors.js";
import { MS_PER_CLOCK_TICK, readOrEmpty, statFields } from "./proc.js";

/** A stopping master takes this as its process title, which tells a starting one to wait for it. */
export const STOPPING_TITLE = "brine-master (stopping)";

const PF_FORKNOEXEC = 0x40;
const MAX_COMMAND_LENGTH = 200;

export interface ProcessInfo {
  pid: number;
  parentPid: number;
  groupId: number;
  /** A copy of its parent that never ran a program of its own, as Salt's child processes are. */
  forked: boolean;
  argv: string[];
  uid: number;
  startedAt: Date;
  cgroup: string;
}

/** Undefined when the process is gone, or hidden from this user. */
export function readProcess(pid: number): ProcessInfo | undefined {
  const read = (name: string) => readFileSync(`/proc/${pid}/${name}`, "utf8");
  return unlessThrown(() => {
    const fields = statFields(`/proc/${pid}`);
    const bootSeconds = Number(/^btime (\d+)/m.exec(readFileSync("/proc/stat", "latin1"))?.[1]);
    return {
      pid,
      parentPid: Number(fields[1]),
      groupId: Number(fields[2]),
      forked: (Number(fields[6]) & PF_FORKNOEXEC) !== 0,
      argv: read("cmdline").split("\0").filter(Boolean),
      uid: Number(/^Uid:\s+\d+\s+(\d+)/m.exec(read("status"))?.[1]),
      startedAt: new Date(bootSeconds * 1000 + Number(fields[19]) * MS_PER_CLOCK_TICK),
      cgroup: read("cgroup"),
    };
  });
}

/** Oldest first. */
export function findProcesses(wanted: (pid: string) => boolean = () => true): ProcessInfo[] {
  return listOrEmpty("/proc")
    .filter((pid) => /^\d+$/.test(pid) && wanted(pid))
    .flatMap((pid) => readProcess(Number(pid)) ?? [])
    .sort((a, b) => a.startedAt.getTime() - b.startedAt.getTime());
}

/** Survives the drop from root, after which other users' descriptors can no longer be read. */
const knownOwners = new Map<number, number>();

/** The oldest process with this socket open, among those whose descriptors this process may read or once could. */
export function findSocketOwner(inode: number): ProcessInfo | undefined {
  const known = knownOwners.get(inode);
  const owner = (known && readProcess(known)) || findProcesses((pid) => holds(pid, `socket:[${inode}]`))[0];
  if (owner) knownOwners.set(inode, owner.pid);
  return owner;
}

function holds(pid: string, link: string): boolean {
  const folder = `/proc/${pid}/fd`;
  return listOrEmpty(folder).some((descriptor) => unlessThrown(() => readlinkSync(`${folder}/${descriptor}`)) === link);
}

function listOrEmpty(folder: string): string[] {
  return unlessThrown(() => readdirSync(folder)) ?? [];
}

export function userName(uid: number): string {
  return new RegExp(`^([^:\n]+):[^:\n]*:${uid}:`, "m").exec(readOrEmpty("/etc/passwd"))?.[1] ?? `uid ${uid}`;
}

export function containerOf(cgroup: string): string | undefined {
  return /[/-]([0-9a-f]{12})[0-9a-f]{52}\b/.exec(cgroup)?.[1] ?? /\/lxc(?:\.payload\.|\/)([\w.-]+)/.exec(cgroup)?.[1];
}

export function systemdUnitOf(cgroup: string): string | undefined {
  // The last one: a user's own service lies inside user@1000.service.
  const unit = cgroup.match(/[\w@.:\\-]+\.service(?=\/|$)/gm)?.at(-1);
  return unit?.startsWith("user@") ? undefined : unit;
}

/** `pid 812, "nginx -g ...", user root, started 2026-01-05T09:00:00Z, unit nginx.service` */
export function describeProcess({ pid, argv, uid, startedAt, cgroup }: ProcessInfo): string {
  const command = argv.join(" ").trim();
  const shown = command.length > MAX_COMMAND_LENGTH ? `${command.slice(0, MAX_COMMAND_LENGTH)}...` : command;
  const container = containerOf(cgroup);
  const unit = systemdUnitOf(cgroup);
  return [
    `pid ${pid}`,
    `"${shown.replace(/\p{Cc}/gu, "?")}"`,
    `user ${userName(uid)}`,
    `started ${startedAt.toISOString().replace(/\.\d+/, "")}`,
    ...(container ? [`container ${container}`] : unit ? [`unit ${unit}`] : []),
  ].join(", ");
}

/** The program that a process runs, looking past an interpreter and its flags to the script. */
export function programOf({ argv }: Pick<ProcessInfo, "argv">): string {
  // A process that set its own title has it all in one string.
  const [first = "", ...rest] = argv.length === 1 ? (argv[0] as string).split(" ") : argv;
  const interpreted = /^(node(js)?|python[\d.]*)$/.test(basename(first));
  return (interpreted && rest.find((word) => !word.startsWith("-"))) || first;
}
