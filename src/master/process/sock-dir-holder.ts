import type { Config } from "../../config/config.js";
import { readOrEmpty } from "../../os/proc.js";
import { findSocketOwner, type ProcessInfo, readProcess } from "../../os/processes.js";
import { noteHolders } from "../../transport/bind/diagnosis.js";
import { identifyHolder } from "../../transport/bind/holder.js";
import type { Obstacle } from "../../transport/bind/retry.js";
import { BrineError } from "../../util/errors.js";

/** The master that holds the lock file. */
export function lockObstacle(config: Config, lockPath: string): Promise<Obstacle> {
  const pid = Number(/"pid":(\d+)/.exec(readOrEmpty(lockPath))?.[1]);
  const process = readProcess(pid);
  // The number may come from another PID namespace, where it means another process.
  const isMaster = process && identifyHolder(process, config.salt.pidfile).kind !== "program";
  return obstacle(config, isMaster ? process : undefined);
}

/** The process that listens on a Unix socket in sock_dir. */
export function socketObstacle(config: Config, socketPath: string): Promise<Obstacle> {
  const listeners = readOrEmpty("/proc/net/unix").matchAll(/ 00010000 \w+ \w+ +(\d+) (.*)/g);
  const inode = [...listeners].findLast(([, , path]) => path === socketPath)?.[1];
  return obstacle(config, inode ? findSocketOwner(Number(inode)) : undefined);
}

async function obstacle(config: Config, process: ProcessInfo | undefined): Promise<Obstacle> {
  const holder = process && identifyHolder(process, config.salt.pidfile);
  const who = holder?.description ?? "another master, whose process cannot be seen from this user or container";
  const ports = await portsHeldBy(config, holder?.description);
  const message = `sock_dir ${config.salt.sock_dir} is in use by ${who}${ports && `, which also holds ${ports}`}`;
  const remedy = `${holder?.howToStop ?? "Stop that master"}. A second master needs its own root_dir and ports.`;
  return { kind: holder?.kind ?? "hidden", error: new BrineError("SOCK_DIR_IN_USE", message, { remedy }) };
}

async function portsHeldBy(config: Config, description: string | undefined): Promise<string> {
  const held = (await noteHolders(config)).filter(({ owner }) => {
    const holder = identifyHolder(owner, config.salt.pidfile);
    // Each orphan has its own description, but one command ends them all.
    return holder.description === description || holder.kind === "orphan";
  });
  return held.map(({ endpoint }) => `port ${endpoint.port} (${endpoint.option})`).join(", ");
}
