import {
  chmodSync,
  closeSync,
  constants,
  fchownSync,
  fstatSync,
  lstatSync,
  openSync,
  readFileSync,
  rmSync,
  statSync,
} from "node:fs";
import { userInfo } from "node:os";
import { basename, dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import { isValidId } from "../keys/folders.js";
import type { Logger } from "../observability/log.js";
import type { Runtime } from "../observability/runtime.js";
import { writeAtomic } from "../os/atomic-write.js";
import { systemUsers } from "../os/users.js";
import { MatchError } from "../python-compat/match-error.js";
import { globOrRegexMatches } from "../python-compat/regex.js";
import { unlessThrown } from "../util/errors.js";
import { isKeyString, newKeyString, sameSecret } from "../wire/crypticle.js";

export interface KeyOwner {
  readonly user: string;
  /** The master's own user, who may do everything. */
  readonly isMaster: boolean;
}

/** The key of each `publisher_acl` user. */
export type UserKeys = ReadonlyMap<string, { key: string; uid: number }>;

/** A key file that the master could not give to its user, since it no longer is root. */
export interface WithheldKey {
  user: string;
  uid: number;
  path: string;
}

/** The `.<user>_key` files with which local commands prove who runs them. */
export class AccessKeys {
  readonly rootKey: string;
  readonly masterUser: string;
  readonly #config: Config;
  #userKeys: UserKeys;

  constructor(parts: Pick<Runtime, "config" | "log" | "followConfig" | "onReload">, userKeys: UserKeys) {
    const { config, log } = parts;
    const { cachedir } = config.salt;
    this.#config = config;
    this.#userKeys = userKeys;
    this.masterUser = masterUserOf(config);
    this.rootKey = issueMasterKey(keyPath(config, this.masterUser));
    parts.followConfig(({ salt }) => () => {
      // Users must be able to reach their key files.
      if (salt.publisher_acl.size > 0) chmodSync(cachedir, (statSync(cachedir).mode & 0o7777) | 0o001);
    });
    parts.onReload(async (next, changed) => {
      if (!changed.includes("publisher_acl")) return () => {};
      // Until the commit, a new file holds a key that opens nothing.
      const keys = await issueUserKeys(next, log, this.#userKeys);
      return () => {
        const gone = [...this.#userKeys.keys()].filter((user) => !keys.has(user));
        this.#userKeys = keys;
        for (const user of gone) rmSync(keyPath(config, user), { force: true });
      };
    });
  }

  /** Rights follow from the key that matched, never from the name that a caller claims. */
  ownerOf(key: string | undefined): KeyOwner | undefined {
    let found = sameSecret(this.rootKey, key ?? "") ? { user: this.masterUser, isMaster: true } : undefined;
    for (const [user, its] of this.#userKeys) if (sameSecret(its.key, key ?? "")) found = { user, isMaster: false };
    return found;
  }

  withheld(): WithheldKey[] {
    return [...this.#userKeys]
      .map(([user, { uid }]) => ({ user, uid, path: keyPath(this.#config, user) }))
      .filter(({ uid, path }) => (lstatSync(path, { throwIfNoEntry: false })?.uid ?? uid) !== uid);
  }
}

/** Only root can give a file to another user, so at the start this comes before the master gives root up. */
export async function issueUserKeys(config: Config, log: Logger, issued: UserKeys = new Map()): Promise<UserKeys> {
  const granting = [...config.salt.publisher_acl].filter(([, entries]) => Array.isArray(entries) && entries.length > 0);
  const patterns = granting.map(([pattern]) => String(pattern));
  const keys = new Map<string, { key: string; uid: number }>();
  for (const [user, { uid }] of patterns.length > 0 ? await systemUsers(patterns) : []) {
    if (user === masterUserOf(config) || !isValidId(user)) continue;
    if (!patterns.some((pattern) => names(pattern, user, config))) continue;
    const kept = issued.get(user);
    const [path, key] = [keyPath(config, user), kept?.uid === uid ? kept.key : newKeyString()];
    keys.set(user, { key, uid });
    if (key === kept?.key) continue;
    writeAtomic(path, key, { owner: { uid, gid: -1 } });
    if (process.geteuid?.() !== 0)
      log.warn({ path }, 'this user can read their key once root runs "brine-master reload"');
  }
  return keys;
}

/** For `brine-master reload`, which root may run. Gives the users whose files it could not hand over. */
export function handOverKeys(withheld: WithheldKey[]): string[] {
  const handOver = ({ uid, path }: WithheldKey): boolean => {
    const descriptor = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    try {
      // The request comes from the master, so root gives away nothing but a key that the folder's owner could read.
      const file = fstatSync(descriptor);
      if (!file.isFile() || file.nlink !== 1 || file.uid === 0 || !/^\..+_key$/.test(basename(path))) return false;
      if (!isKeyString(readFileSync(descriptor, "latin1")) || file.uid !== statSync(dirname(path)).uid) return false;
      fchownSync(descriptor, uid, -1);
      return true;
    } finally {
      closeSync(descriptor);
    }
  };
  return withheld.filter((key) => !unlessThrown(() => handOver(key))).map(({ user }) => user);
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
