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

export function refuse(reason: string, limit?: "yaml_alias_nodes"): never {
  throw new GiveUp({ kind: "refused", reason, limit });
}
