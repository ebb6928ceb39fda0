import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, lstatSync, readFileSync, statSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { writeAtomic } from "../files-atomic.js";
import { isValidId } from "../keys/folders.js";
import type { Logger } from "../log.js";
import { isKeyString, newKeyString, sameSecret } from "../wire/crypticle.js";

export interface KeyOwner {
  readonly user: string;
  /** The master's own user, who may do everything. */
  readonly isMaster: boolean;
}

/** The `.<user>_key` files with which local commands prove who runs them. */
export class AccessKeys {
  readonly rootKey: string;
  readonly masterUser: string;
  private readonly owners = new Map<string, KeyOwner>();

  constructor(
    private readonly config: Config,
    private readonly log: Logger,
    hasRights: (user: string) => boolean,
  ) {
    this.masterUser = config.salt.user ?? userInfo().username;
    this.rootKey = this.issue({ user: this.masterUser, isMaster: true });
    const patterns = [...config.salt.publisher_acl.keys()].map(String);
    if (patterns.length === 0) return;
    // Users must be able to reach their key files.
    chmodSync(config.salt.cachedir, (statSync(config.salt.cachedir).mode & 0o7777) | 0o001);
    for (const [user, uid] of systemUsers(patterns)) {
      if (user !== this.masterUser && hasRights(user) && isValidId(user)) this.issue({ user, isMaster: false }, uid);
    }
  }

  /** Rights follow from the key that matched, never from the name that a caller claims. */
  ownerOf(key: string | undefined): KeyOwner | undefined {
    let found: KeyOwner | undefined;
    for (const [its, owner] of this.owners) if (sameSecret(its, key ?? "")) found = owner;
    return found;
  }

  /** An existing key is kept, so that a command that read it just before a restart still gets in. */
  private issue(owner: KeyOwner, uid?: number): string {
    const path = join(this.config.salt.cachedir, `.${owner.user}_key`);
    const stats = lstatSync(path, { throwIfNoEntry: false });
    const ours = process.getuid?.();
    const readable = stats?.isFile() && (stats.uid === ours || (ours === 0 && stats.uid === uid));
    // A user can write to their own file, so only the master's key is taken from one.
    const kept = owner.isMaster && readable && !(stats && stats.mode & 0o007) ? readFileSync(path, "latin1") : "";
    const key = isKeyString(kept) ? kept : newKeyString();
    if (key !== kept) writeAtomic(path, key);
    if (uid !== undefined && ours === 0) chownSync(path, uid, -1);
    else if (uid !== undefined) this.log.warn({ path }, "only root can hand a publisher_acl key file to its user");
    this.owners.set(key, owner);
    return key;
  }
}

/** Named users are also asked for singly, since directory services often list nobody. */
function systemUsers(names: string[]): Map<string, number> {
  const script = 'getent passwd; getent passwd -- "$@"; true';
  const entries = execFileSync("sh", ["-c", script, "sh", ...names], { encoding: "utf8", maxBuffer: 2 ** 28 });
  const rows = entries.split("\n").map((line) => line.split(":"));
  return new Map(rows.flatMap(([name, , uid]) => (name && uid ? [[name, Number(uid)] as const] : [])));
}
