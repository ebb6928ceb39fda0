// Which options a reload applies. Every other one, also one that is added later, is named as awaiting a restart.
import { isDeepStrictEqual } from "node:util";
import { pyStr } from "../python-compat/builtins.js";
import { type Packable, pack } from "../wire/codec.js";
import type { Config } from "./config.js";
import { words } from "./option-table.js";

/** A name that ends in `*` stands for all that start so. */
export const RELOADABLE = {
  Roots: words(`file_roots pillar_roots master_roots file_ignore_glob file_ignore_regex fileserver_followsymlinks
    fileserver_ignoresymlinks`),
  Nodegroups: ["nodegroups"],
  Permissions: words("publisher_acl publisher_acl_blacklist sudo_acl peer peer_run mine_get"),
  "Log-ins": words(`external_auth eauth_acl_module keep_acl_in_token permissive_acl token_expire
    token_expire_user_override sharedsecret auth.* auth_dirs django_auth_*`),
  Reactors: words("reactor reactor_*"),
  "Log levels": words("log_level log_level_logfile"),
};
const NAMES = Object.values(RELOADABLE).flat();
/** These only say which files are read, so their effect shows in the other options. */
const INCLUDES = ["include", "default_include"];

export function isReloadable(option: string): boolean {
  return NAMES.some((name) => (name.endsWith("*") ? option.startsWith(name.slice(0, -1)) : option === name));
}

/** The options that differ, in order of name. Brine's own are named in full, such as `brine.health.port`. */
export function changedOptions(before: Config, after: Config): string[] {
  const names = new Set([...Object.keys(before.salt), ...[...before.raw.keys(), ...after.raw.keys()].map(pyStr)]);
  const changed = [...names].filter(
    (name) => name !== "brine" && !INCLUDES.includes(name) && !bytesOf(before, name).equals(bytesOf(after, name)),
  );
  return [...changed, ...changedSettings(before.brine, after.brine, "brine")].sort();
}

/** Bytes, since the order of a mapping can matter. An option that is set to its default has not changed. */
function bytesOf({ salt, raw }: Config, name: string): Buffer {
  const value = Object.hasOwn(salt, name) ? salt[name as keyof typeof salt] : raw.get(name);
  // An empty mine_get allows nothing, and a missing one everything.
  return pack([value ?? null, name === "mine_get" && raw.has(name)] as Packable, "bus");
}

function changedSettings(before: unknown, after: unknown, name: string): string[] {
  if (isDeepStrictEqual(before, after)) return [];
  if (!isSection(before) || !isSection(after)) return [name];
  return Object.keys(before).flatMap((key) => changedSettings(before[key], after[key], `${name}.${key}`));
}

function isSection(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value?.constructor === Object;
}

/** `current`, with the reloadable options as they are in `written`. */
export function withReloaded(current: Config, written: Config): Config {
  const sourceOf = (name: string) => (isReloadable(name) ? written : current);
  const names = Object.keys(current.salt) as (keyof Config["salt"])[];
  return {
    ...current,
    salt: Object.fromEntries(names.map((name) => [name, sourceOf(name).salt[name]])) as Config["salt"],
    raw: new Map([current, written].flatMap((its) => [...its.raw].filter(([name]) => sourceOf(pyStr(name)) === its))),
    origin: (name) => sourceOf(name).origin(name),
  };
}
