// What members compare: a digest for each file of the roots, and for each option.
import { createHash } from "node:crypto";
import type { Config } from "../../config/config.js";
import { words } from "../../config/option-table.js";
import { pyStr } from "../../python-compat/builtins.js";
import { globMatches } from "../../python-compat/glob.js";
import { isDict, type Value } from "../../python-compat/value.js";
import type { RootAccess } from "../../roots/access.js";
import { pack } from "../../wire/codec.js";

export const AREAS = ["file_roots", "pillar_roots", "config"] as const;
export type Area = (typeof AREAS)[number];
export type Manifest = [name: string, digest: string][];
export type RootDigests = Pick<RootAccess, "run">;

/** Options that describe the host, and change no answer. The roots are compared by what they hold. */
const OF_THE_HOST = words(`id interface ipv6 user root_dir pki_dir cachedir sock_dir pidfile conf_file include
  default_include log_* key_logfile worker_threads max_open_files file_roots pillar_roots brine.health.* brine.workers.*
  brine.audit.* brine.cluster.nats brine.cluster.member brine.cluster.user brine.cluster.password brine.cluster.token
  brine.cluster.credentials_file brine.cluster.tls.*`);

/** Sorted by name. Rejects if a root cannot be read. */
export async function manifestOf(area: Area, config: Config, roots: RootDigests): Promise<Manifest> {
  const all = area === "config" ? [...optionDigests(config.raw, "")] : await roots.run("tryDigests", area);
  const exempt = [...(area === "config" ? OF_THE_HOST : []), ...config.brine.cluster.may_differ];
  return all
    .filter(([name]) => !exempt.some((pattern) => globMatches(pattern, name)))
    .sort(([a], [b]) => (a < b ? -1 : 1));
}

/** Only Brine's own sections are opened. The keys inside Salt's options may be secrets. */
function* optionDigests(options: ReadonlyMap<Value, Value>, prefix: string): Generator<Manifest[number]> {
  for (const [key, value] of options) {
    const name = prefix + pyStr(key);
    if (isDict(value) && (prefix !== "" || name === "brine")) yield* optionDigests(value, `${name}.`);
    else yield [name, createHash("sha256").update(pack(value, "bus")).digest("base64")];
  }
}
