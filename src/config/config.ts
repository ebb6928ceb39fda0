import type { Dict } from "../python-compat/value.js";
import type { brineOptions } from "./brine-options.js";
import type { saltOptions } from "./salt-options.js";
import type { Settings } from "./setting.js";

export interface Config {
  /** The config directory, and the main file in it. */
  readonly dir: string;
  readonly file: string;
  /** The options of Salt's that Brine reads: checked, with defaults, and with `root_dir` applied. */
  readonly salt: Settings<typeof saltOptions>;
  readonly brine: Settings<typeof brineOptions>;
  /** Everything that the site wrote, merged, unknown keys included. */
  readonly raw: Dict;
  /** What loading found odd but not wrong, for the log and for `check`. */
  readonly warnings: readonly string[];
  /** `file:line` of an option such as `interface` or `brine.health.port`; `undefined` if the site did not set it. */
  origin(name: string): string | undefined;
  /** Only in a running master, whose config changes under its readers: goes up with each reload. See live-config.ts. */
  revision?(): number;
}
