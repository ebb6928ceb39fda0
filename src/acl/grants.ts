import type { Config } from "../config/config.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { isDict, type Value } from "../python-compat/value.js";
import { asList, type Permissions, type Rights, type Standing } from "./permissions.js";
import type { PublisherAcl } from "./publisher.js";

/** The options that can take a right away. */
const OPTIONS = [
  "publisher_acl",
  "publisher_acl_blacklist",
  "sudo_acl",
  "external_auth",
  "permissive_acl",
  "nodegroups",
];

/**
 * Where a caller's rights came from. It is stored with work that is done later, and holds no secret. `groups` are those
 * known at the log-in, and null if the permissions came from an auth module and not from the config.
 */
export type Grant = { key: "own" | "master" } | { eauth: string; groups: string[] | null };

interface GrantedJob {
  user: string;
  grant?: Grant | undefined;
  /** What the caller could run at the start, where that is still to be checked. */
  rights?: Rights;
  fun: Value;
  arg: Value;
}

export function affectsRights(changedOptions: readonly string[]): boolean {
  return changedOptions.some((option) => OPTIONS.includes(option));
}

/** What the config in force allows a caller who has since gone away. */
export class Grants {
  readonly #parts: { config: Config; permissions: Permissions; publisherAcl: PublisherAcl };

  constructor(parts: { config: Config; permissions: Permissions; publisherAcl: PublisherAcl }) {
    this.#parts = parts;
  }

  /** "all" also where the config does not decide. */
  rightsNow({ user, grant }: Pick<GrantedJob, "user" | "grant">): Rights {
    const { config, publisherAcl } = this.#parts;
    if (!grant) return "all";
    if ("key" in grant) return publisherAcl.rightsOf({ owner: user, isMasters: grant.key === "master" }, user) ?? [];
    const modules = config.raw.get("external_auth");
    if (!isDict(modules) || !modules.has(grant.eauth)) return [];
    if (!grant.groups) return "all";
    const entries = this.#entriesOf(modules.get(grant.eauth), user, grant.groups);
    // Only the directory knows which minions these are.
    const asksLdap = entries.some((each) => isDict(each) && [...each.keys()].some((key) => /^ldap\(/.test(pyStr(key))));
    return asksLdap ? "all" : entries;
  }

  /** For any part of `ids`. */
  standing(job: GrantedJob, ids: readonly string[]): Standing {
    const { permissions, publisherAcl } = this.#parts;
    const before = permissions.refusedPatterns;
    const all = publisherAcl.isBlacklisted(job.user, job.fun) ? [[]] : [job.rights ?? "all", this.rightsNow(job)];
    const standings = all.map((rights) => permissions.standing(rights, job, ids));
    const isCertain = permissions.refusedPatterns === before;
    return (some) => {
      const answers = standings.map((standing) => standing(some));
      return answers.every(Boolean) || (isCertain && answers.includes(false) ? false : undefined);
    };
  }

  /**
   * What Salt gave at the log-in. It takes the user's name for the pattern, and the config's for the text. `*` is for
   * those whom no name matches, and under `permissive_acl` is a name like any other.
   */
  #entriesOf(section: Value | undefined, user: string, groups: readonly string[]): Value[] {
    const { config, publisherAcl } = this.#parts;
    if (!isDict(section)) return [];
    const isPermissive = pyTruthy(config.raw.get("permissive_acl"));
    const names = [...section.keys()]
      .filter((name) => typeof name === "string")
      .filter((name) => isPermissive || name !== "*");
    const own = names.filter((name) => !name.endsWith("%") && publisherAcl.namesUser(user, name));
    const shared = names.filter((name) => name.endsWith("%") && groups.includes(name.replace(/%+$/, "")));
    if (own.length === 0 && !isPermissive) shared.push("*");
    return [...own, ...shared].flatMap((name) => asList(section.get(name)));
  }
}
