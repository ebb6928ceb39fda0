import { execFileSync } from "node:child_process";
import { chmodSync, lstatSync, readFileSync, statSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { isValidId } from "../keys/folders.js";
import type { Logger } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { MatchError } from "../python-compat/match-error.js";
import { globOrRegexMatches } from "../python-compat/regex.js";
import { isKeyString, newKeyString, sameSecret } from "../wire/crypticle.js";

export interface KeyOwner {
  readonly user: string;
  /** The master's own user, who may do everything. */
  readonly isMaster: boolean;
}

/** The key of each `publisher_acl` user. */
export type UserKeys = ReadonlyMap<string, string>;

/** The `.<user>_key` files with which local commands prove who runs them. */
export class AccessKeys {
  readonly rootKey: string;
  readonly masterUser: string;
  readonly #owners = new Map<string, KeyOwner>();

  constructor(config: Config, userKeys: UserKeys) {
    const { cachedir, publisher_acl } = config.salt;
    this.masterUser = masterUserOf(config);
    this.rootKey = issueMasterKey(keyPath(config, this.masterUser));
    this.#owners.set(this.rootKey, { user: this.masterUser, isMaster: true });
    for (const [user, key] of userKeys) this.#owners.set(key, { user, isMaster: false });
    // Users must be able to reach their key files.
    if (publisher_acl.size > 0) chmodSync(cachedir, (statSync(cachedir).mode & 0o7777) | 0o001);
  }

  /** Rights follow from the key that matched, never from the name that a caller claims. */
  ownerOf(key: string | undefined): KeyOwner | undefined {
    let found: KeyOwner | undefined;
    for (const [its, owner] of this.#owners) if (sameSecret(its, key ?? "")) found = owner;
    return found;
  }
}

/** Only root can give a file to another user, so this comes before the master gives root up. */
export function issueUserKeys(config: Config, log: Logger): UserKeys {
  const granting = [...config.salt.publisher_acl].filter(([, entries]) => Array.isArray(entries) && entries.length > 0);
  const patterns = granting.map(([pattern]) => String(pattern));
  const keys = new Map<string, string>();
  for (const [user, uid] of patterns.length > 0 ? systemUsers(patterns) : []) {
    if (user === masterUserOf(config) || !isValidId(user)) continue;
    if (!patterns.some((pattern) => names(pattern, user, config))) continue;
    const [path, key] = [keyPath(config, user), newKeyString()];
    writeAtomic(path, key, { owner: { uid, gid: -1 } });
    if (process.geteuid?.() !== 0) log.warn({ path }, "start the master as root, or this user cannot read their key");
    keys.set(user, key);
  }
  return keys;
}

function names(pattern: string, user: string, config: Config): boolean {
  try {
    return globOrRegexMatches(pattern, user, config.brine.limits.regex_ms);
  } catch (error) {
    if (error instanceof MatchError) return false;
    throw error;
  }
}

function masterUserOf(config: Config): string {
  return config.salt.user ?? userInfo().username;
}

function keyPath(config: Config, user: string): string {
  return join(config.salt.cachedir, `.${user}_key`);
}

/** An existing key is kept, so that a command that read it just before a restart still gets in. */
function issueMasterKey(path: string): string {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  const isPrivate = stats?.isFile() && stats.uid === process.getuid?.() && !(stats.mode & 0o007);
  const kept = isPrivate ? readFileSync(path, "latin1") : "";
  if (isKeyString(kept)) return kept;
  const key = newKeyString();
  writeAtomic(path, key);
  return key;
}

/** Named users are also asked for singly, since directory services often list nobody. */
function systemUsers(names: string[]): Map<string, number> {
  const script = 'getent passwd; getent passwd -- "$@"; true';
  const entries = execFileSync("sh", ["-c", script, "sh", ...names], { encoding: "utf8", maxBuffer: 2 ** 28 });
  const rows = entries.split("\n").map((line) => line.split(":"));
  return new Map(rows.flatMap(([name, , uid]) => (name && uid ? [[name, Number(uid)] as const] : [])));
}
