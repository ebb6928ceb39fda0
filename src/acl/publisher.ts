import type { Config } from "../config/config.js";
import { pyStr } from "../python-compat/builtins.js";
import { globOrRegexMatches } from "../python-compat/regex.js";
import type { Value } from "../python-compat/value.js";
import { asList, type Permissions, type Rights } from "./permissions.js";

export const SUDO_PREFIX = "sudo_";

/** The rules for users of the master's host: `publisher_acl`, its blacklist, and `sudo_acl`. */
export class PublisherAcl {
  readonly #config: Config;
  readonly #permissions: Permissions;

  constructor(config: Config, permissions: Permissions) {
    this.#config = config;
    this.#permissions = permissions;
  }

  /** Comes before every other rule, also for root. A pattern that cannot be evaluated blocks. */
  isBlacklisted(user: string, fun: Value): boolean {
    const listed = (section: string, name: string) =>
      asList(this.#config.salt.publisher_acl_blacklist.get(section)).some((entry) => this.#matches(entry, name, true));
    return listed("users", user) || asList(fun).some((each) => listed("modules", pyStr(each)));
  }

  /** The permission list of a system user. A user with an empty one needs no key file. */
  entriesOf(user: string): Value[] {
    return [...this.#config.salt.publisher_acl].flatMap(([users, entries]) =>
      this.namesUser(users, user) && Array.isArray(entries) ? entries : [],
    );
  }

  /**
   * What the holder of a key file may publish; undefined means that authentication failed. Rights follow from the
   * key, never from the name that the client claims, which can only narrow them.
   */
  rightsOf(key: { owner: string; isMasters: boolean }, claimedUser: string): Rights | undefined {
    const { sudo_acl, publisher_acl } = this.#config.salt;
    const isSudoer = sudo_acl && publisher_acl.size > 0 && claimedUser.startsWith(SUDO_PREFIX);
    if (key.isMasters && !isSudoer) return "all";
    if (!key.isMasters && claimedUser !== key.owner) return undefined;
    const entries = this.entriesOf(key.isMasters ? claimedUser.slice(SUDO_PREFIX.length) : key.owner);
    return entries.length > 0 ? entries : undefined;
  }

  namesUser(pattern: Value, user: string): boolean {
    return this.#matches(pattern, user, false);
  }

  #matches(pattern: Value, name: string, ifRefused: boolean): boolean {
    const { regex_ms } = this.#config.brine.limits;
    return this.#permissions.unlessRefused(ifRefused, () => globOrRegexMatches(pyStr(pattern), name, regex_ms));
  }
}
