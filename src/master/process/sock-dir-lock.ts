import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { constants, fchownSync, fstatSync, ftruncateSync, openSync, writeSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import type { Config } from "../../config/config.js";
import { controlSocketPath } from "../../control/client.js";
import type { Logger } from "../../observability/log.js";
import { type Obstacle, retryWhileHeld } from "../../transport/bind/retry.js";
import { errorCode } from "../../util/errors.js";
import { type Account, unusablePath } from "./account.js";

const LOCK_FORMAT = 1;
const FLOCK_CONFLICT = 1;

/**
 * Waits until sock_dir is this master's alone. The kernel drops the lock when the process ends, however it ends,
 * and no child inherits it.
 */
export async function lockSockDir(config: Config, account: Account | undefined, log: Logger): Promise<void> {
  const path = join(config.salt.sock_dir, "brine.lock");
  let descriptor: number;
  try {
    descriptor = openSync(path, constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o600);
    if (account && fstatSync(descriptor).nlink === 1) fchownSync(descriptor, account.uid, account.gid);
  } catch (cause) {
    throw unusablePath(config, "sock_dir", cause);
  }
  await retryWhileHeld(
    async () => {
      if (flock(descriptor, log)) return findOtherMaster(config);
      const { lockObstacle } = await import("./sock-dir-holder.js");
      return lockObstacle(config, path);
    },
    config,
    log,
  );
  ftruncateSync(descriptor);
  writeSync(descriptor, `${JSON.stringify({ format: LOCK_FORMAT, pid: process.pid })}\n`, 0);
}

/** Node has no flock call. The program locks the open file that it inherits, and the lock stays with that file. */
function flock(descriptor: number, log: Logger): boolean {
  const { status, error } = spawnSync("flock", ["-n", "3"], { stdio: ["ignore", "ignore", "ignore", descriptor] });
  if (status === FLOCK_CONFLICT) return false;
  if (status !== 0) {
    const reason = error?.message ?? `exit code ${status}`;
    log.warn(`flock failed (${reason}), so two masters that start at the same moment could share sock_dir`);
  }
  return true;
}

/** A master that answers in sock_dir. Salt takes no lock, so this is the only way to notice one of its masters. */
export async function findOtherMaster(config: Config): Promise<Obstacle | undefined> {
  for (const path of [controlSocketPath(config), join(config.salt.sock_dir, "master_event_pub.ipc")]) {
    if (!(await accepts(path))) continue;
    const { socketObstacle } = await import("./sock-dir-holder.js");
    return socketObstacle(config, path);
  }
  return undefined;
}

async function accepts(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    return errorCode(error) === "EAGAIN"; // A frozen listener whose queue is full.
  } finally {
    socket.destroy();
  }
}
