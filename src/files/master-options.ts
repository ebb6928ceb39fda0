import type { Config } from "../config/config.js";
import { type Dict, dict } from "../python-compat/value.js";
import type { Packable } from "../wire/codec.js";

/** With Salt's defaults. Only minions act on these, so they pass through as the site wrote them. */
const ENVIRONMENT_OPTIONS = dict({ top_file_merging_strategy: "merge", env_order: [], default_top: "base" });
const STATE_OPTIONS = dict({
  renderer: "jinja|yaml",
  failhard: false,
  state_top: "top.sls",
  state_top_saltenv: null,
  nodegroups: dict(),
  state_auto_order: true,
  state_events: false,
  state_aggregate: false,
  jinja_env: dict(),
  jinja_sls_env: dict(),
  jinja_lstrip_blocks: false,
  jinja_trim_blocks: false,
});

/** The reply to `_master_opts`: what a minion's state compiler takes from its master. */
export function masterOptions(config: Config, environments: string[], environmentsOnly: boolean): Packable {
  const reply: Dict = dict({ file_roots: new Map(environments.map((name) => [name, []])) });
  for (const [name, fallback] of [...ENVIRONMENT_OPTIONS, ...(environmentsOnly ? [] : STATE_OPTIONS)]) {
    const written = config.raw.get(name);
    reply.set(name, written === undefined ? fallback : written);
  }
  if (!environmentsOnly) reply.set("nodegroups", config.salt.nodegroups);
  return reply;
}
