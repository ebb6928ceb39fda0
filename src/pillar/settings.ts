import type { Config } from "../config/config.js";
import { absoluteRoots, ignoreRules, isBefore3008_7, type Release } from "../files/settings.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import type { Dict } from "../python-compat/value.js";
import { pack, unpack } from "../wire/codec.js";

/** With any of these set, every pillar needs Salt. */
const PYTHON_OPTIONS = ["ext_pillar", "pillar_cache", "pillar_opts", "decrypt_pillar", "use_yamlloader_old", "pillar"];
/** These act only next to a Jinja tag. */
const HARMLESS_JINJA_OPTIONS = ["trim_blocks", "lstrip_blocks"];

/** Python's values lose their classes between threads and processes, so they cross as msgpack. */
export type SentSettings = Omit<PillarSettings, "nodegroups"> & { nodegroups: Uint8Array };

export function settingsToSend(settings: PillarSettings): SentSettings {
  return { ...settings, nodegroups: pack(settings.nodegroups, "bus") };
}

export function settingsReceived(sent: SentSettings): PillarSettings {
  return { ...sent, nodegroups: unpack(Buffer.from(sent.nodegroups)) as Dict };
}

export function optionNeedingSalt(config: Config): string | undefined {
  return PYTHON_OPTIONS.find((option) => pyTruthy(config.raw.get(option)));
}

export type PillarSettings = ReturnType<typeof pillarSettings>;

/** The options that decide a pillar. */
export function pillarSettings(config: Config, release?: Release) {
  const { salt, brine } = config;
  const { renderer_whitelist: allowed, renderer_blacklist: barred } = salt;
  return {
    roots: absoluteRoots(salt.pillar_roots),
    /** Folders with such names are left out when a glob is matched. */
    ignored: isBefore3008_7(release) ? { globs: [], regexes: [] } : ignoreRules(config),
    topFile: salt.state_top.replace(/^(?:salt:\/\/)?\/*/, ""),
    saltenv: salt.saltenv,
    pillarenv: salt.pillarenv,
    pillarenvFromSaltenv: salt.pillarenv_from_saltenv,
    envOrder: salt.env_order,
    mergeStrategy: salt.pillar_source_merging_strategy,
    mergeLists: salt.pillar_merge_lists,
    includesOverride: salt.pillar_includes_override_sls,
    safeRenderError: salt.pillar_safe_render_error,
    extPillarFirst: salt.ext_pillar_first,
    renderer: salt.renderer,
    allowedRenderers: ["jinja", "yaml"].filter(
      (name) => (allowed.length === 0 || allowed.includes(name)) && !barred.includes(name),
    ),
    /** The config changes Jinja's syntax or line ends, so a file without the usual tags is not sure to be plain. */
    customJinja: [...salt.jinja_env, ...salt.jinja_sls_env].some(
      ([name, value]) => pyTruthy(value) && !HARMLESS_JINJA_OPTIONS.includes(pyStr(name).toLowerCase()),
    ),
    nodegroups: salt.nodegroups,
    maxAliasNodes: brine.limits.yaml_alias_nodes,
    regexMs: brine.limits.regex_ms,
  };
}
