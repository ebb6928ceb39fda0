import { accessSync, chownSync, constants, existsSync, mkdirSync } from "node:fs";
import { type UserInfo, userInfo } from "node:os";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import type { Config } from "../../config/config.js";
import { findMasterKey } from "../../keys/master-key.js";
import { BrineError, errorMessage, unlessThrown } from "../../util/errors.js";

export type Account = UserInfo<string>;

/** The process calls that Node's types make optional, because Windows lacks them. */
const posix = process as Required<NodeJS.Process> & { initgroups(user: string, group: number): void };

export const MASTER_FOLDERS = ["pki_dir", "cachedir", "sock_dir"] as const;
type PathOption = (typeof MASTER_FOLDERS)[number] | "pidfile";

/** The account that `user` names, or undefined when this process already is that user or none is set. */
export function accountToBecome(config: Config): Account | undefined {
  const { user } = config.salt;
  if (!user || user === currentUser()) return undefined;
  const setting = `user: ${user} (${config.origin("user")})`;
  if (posix.geteuid() !== 0) {
    throw new BrineError("USER_SWITCH_DENIED", `${setting} needs a start as root, and this is ${currentUser()}`, {
      remedy: `Start the master as root or as ${user}, or change "user".`,
    });
  }
  try {
    posix.seteuid(user); // Node looks up no account but the effective one.
    return userInfo();
  } catch (cause) {
    throw new BrineError("USER_UNKNOWN", `${setting} cannot be used on this host: ${errorMessage(cause)}`, {
      remedy: `Create the account with "useradd --system ${user}", or change "user".`,
      cause,
    });
  } finally {
    posix.seteuid(0);
  }
}

export function currentUser(): string {
  // Containers often run under a number that has no account.
  return unlessThrown(() => userInfo().username) ?? `uid ${posix.geteuid()}`;
}

/** Gives up root for good, taking the account's own and supplementary groups. */
export function become(account: Account): void {
  posix.initgroups(account.username, account.gid);
  posix.setgid(account.gid);
  posix.setuid(account.uid);
  Object.assign(process.env, { HOME: account.homedir, USER: account.username, LOGNAME: account.username });
  // The publish daemon is started, and much of Brine loaded, after this point.
  for (const path of [process.execPath, fileURLToPath(import.meta.url)]) {
    try {
      accessSync(path, constants.R_OK);
    } catch {
      throw new BrineError("PROGRAM_UNREADABLE", `user ${account.username} may not read ${path}`);
    }
  }
}

/** Makes the master's folders that are missing. One that exists keeps its owner: it may hold more than Salt's files. */
export function createFolders(config: Config, account: Account | undefined): void {
  for (const option of MASTER_FOLDERS) {
    const path = config.salt[option];
    if (existsSync(path)) continue;
    // Throws if pki_dir was moved away, since a new empty folder would be in the way of putting it back.
    if (option === "pki_dir") findMasterKey(config);
    try {
      mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
      const created = mkdirSync(path, { recursive: true, mode: option === "pki_dir" ? 0o700 : 0o755 });
      if (created && account) chownSync(path, account.uid, account.gid);
    } catch (cause) {
      throw unusablePath(config, option, cause);
    }
  }
}

export function requireWritable(config: Config, option: PathOption, path = config.salt[option]): void {
  try {
    accessSync(`${path}/`, constants.R_OK | constants.W_OK | constants.X_OK);
  } catch (cause) {
    throw unusablePath(config, option, cause);
  }
}

export function unusablePath(config: Config, option: PathOption, cause: unknown): BrineError {
  const path = config.salt[option];
  const user = currentUser();
  return new BrineError("PATH_UNUSABLE", `${user} cannot use ${option} ${path}: ${errorMessage(cause)}`, {
    remedy: `Give it to that user ("chown -R ${user} ${path}"), or set ${option} or root_dir in ${config.file}.`,
    cause,
  });
}
