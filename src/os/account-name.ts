import { userInfo } from "node:os";

export function accountName(): string {
  try {
    return userInfo().username;
  } catch {
    return String(process.getuid?.()); // A container may run under a uid that has no account.
  }
}

/** Who a job is recorded for. Salt tells `sudo` from a root login, for `sudo_acl`. */
export function callerName(): string {
  const account = accountName();
  return account === "root" && process.env.SUDO_USER ? `sudo_${process.env.SUDO_USER}` : account;
}
