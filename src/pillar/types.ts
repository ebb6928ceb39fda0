import type { IgnoreRules } from "../files/settings.js";
import type { Dict, Value } from "../python-compat/value.js";

/** The options that decide a pillar. */
export interface PillarSettings {
  roots: Map<string, string[]>;
  /** Folders with such names are left out when a glob is matched. */
  ignored: IgnoreRules;
  topFile: string;
  saltenv: string | null;
  pillarenv: string | null;
  pillarenvFromSaltenv: boolean;
  envOrder: readonly string[];
  mergeStrategy: string;
  mergeLists: boolean;
  includesOverride: boolean;
  safeRenderError: boolean;
  extPillarFirst: boolean;
  renderer: string;
  /** Those of `jinja` and `yaml` that the config lets a file use. */
  allowedRenderers: string[];
  /** The config changes Jinja's syntax or line ends, so a file without the usual tags is not sure to be plain. */
  customJinja: boolean;
  nodegroups: Dict;
  maxAliasNodes: number;
  regexMs: number;
}

export interface PillarRequest {
  id: string;
  /** msgpack, read only if the top file needs it. */
  grains: Uint8Array;
  saltenv: string | null;
  pillarenv: string | null;
  /** msgpack of a dict that is not empty. */
  override: Uint8Array | undefined;
}

export type PillarOutcome =
  /** `pillar` is msgpack. `problems` are for the log, and say more than the `_errors` in it. */
  | { kind: "compiled"; pillar: Uint8Array; problems: string[] }
  /** Only Salt can tell what this pillar is. */
  | { kind: "declined"; reason: string }
  /** Past a limit, or not safe: Salt is not asked either. */
  | { kind: "refused"; reason: string; limit?: "yaml_alias_nodes" }
  /** Too much work for the main thread. */
  | { kind: "heavy" };

export type Unfinished = Exclude<PillarOutcome, { kind: "compiled" }>;

/** Ends a compile from any depth. */
export class GiveUp extends Error {
  constructor(readonly outcome: Unfinished) {
    super(outcome.kind);
  }
}

export function decline(reason: string): never {
  throw new GiveUp({ kind: "declined", reason });
}

export function isNameList(value: Value): value is string[] {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}
