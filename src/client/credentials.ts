import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { accountName } from "../os/account-name.js";
import { BrineError, errorCode } from "../util/errors.js";

/** For `external_auth`, in place of the key file. */
export type Login = { token: string } | { eauth: string; username: string; password: string };

/** The key that the master wrote for this user, or undefined when there is none. */
export function readUserKey(config: Config): string | undefined {
  const account = accountName();
  const path = join(config.salt.cachedir, `.${account === "root" ? (config.salt.user ?? account) : account}_key`);
  try {
    return readFileSync(path, "utf8");
  } catch (cause) {
    if (errorCode(cause) === "ENOENT") return undefined;
    if (errorCode(cause) !== "EACCES") throw cause;
    throw keyError(`user ${account} has no permission to read the key ${path}`, cause);
  }
}

export function keyError(message: string, cause?: unknown): BrineError {
  return new BrineError("KEY_NOT_READABLE", message, { cause });
}
