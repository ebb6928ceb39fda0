import { ANY_ENVIRONMENT, expandRoots } from "../files/disk/presence.js";
import type { RootDisk } from "../files/disk/root-disk.js";
import type { PillarSettings } from "./settings.js";
import type { PillarRequest } from "./types.js";

export type Environments = Pick<PillarRequest, "saltenv" | "pillarenv">;

/** `pillar_roots` as one request sees them. */
export class PillarRoots {
  /** The one environment that the request is limited to, if any. */
  readonly pillarenv: string | null;
  /** What `__env__` stands for, unless that environment has roots of its own. */
  readonly dynamicEnv: string;
  /** Salt knows `base` even where `pillar_roots` does not name it. */
  readonly environments: string[];
  readonly #configured: Map<string, string[]>;
  readonly #disk: RootDisk;

  constructor(settings: PillarSettings, disk: RootDisk, request: Environments) {
    this.#configured = settings.roots;
    this.#disk = disk;
    this.pillarenv = request.pillarenv ?? (settings.pillarenvFromSaltenv ? request.saltenv : settings.pillarenv);
    const isDynamic = settings.roots.has(ANY_ENVIRONMENT);
    this.dynamicEnv = isDynamic ? this.pillarenv || (request.saltenv ?? settings.saltenv) || "base" : "";
    const names = ["base", ...settings.roots.keys(), ...(isDynamic ? [this.dynamicEnv] : [])];
    this.environments = [...new Set(names)].filter((name) => name !== ANY_ENVIRONMENT);
  }

  of(env: string): readonly string[] {
    const named = this.#configured.get(env);
    if (named || env !== this.dynamicEnv) return expandRoots(this.#disk, named ?? []);
    const templates = expandRoots(this.#disk, this.#configured.get(ANY_ENVIRONMENT) ?? []);
    return templates.map((root) => root.replaceAll(ANY_ENVIRONMENT, () => env));
  }

  /** The roots that can add to the request's pillar. */
  needed(): string[] {
    return this.environments.filter((env) => !this.pillarenv || env === this.pillarenv).flatMap((env) => this.of(env));
  }
}
