// Checks a config against the options and defaults of the Salt that is installed, which may be newer than Brine.
import { isDeepStrictEqual } from "node:util";
import { pyRepr, pyStr } from "../python-compat/builtins.js";
import type { Dict, Value } from "../python-compat/value.js";
import type { Config } from "./config.js";
import { isClassed } from "./known-names.js";
import { groupOf, isAccepted } from "./option-table.js";
import { type ReviewedOption, requireSupportedOptions } from "./review.js";
import { saltOptions } from "./salt-options.js";
import type { Setting } from "./setting.js";

export interface InstalledOptions {
  readonly version: string;
  readonly names: ReadonlySet<string>;
  readonly defaults: Dict;
}

/**
 * These say where a master is, and as whom. Salt's defaults for them depend on who asks and on how it was built,
 * and the commands must find the master without asking Python.
 */
export const PLACE_OPTIONS: readonly string[] = [
  ...Object.entries(saltOptions).flatMap(([name, { rooted }]) => (rooted ? [name] : [])),
  ..."id user root_dir file_roots pillar_roots token_file interface publish_port ret_port".split(" "),
];

/** The config with the installed Salt's defaults. Throws for an option or a default that Brine does not support. */
export function followInstalled(config: Config, installed: InstalledOptions): Config {
  const refused = unclassedOptions(config, installed);
  const salt: Record<string, unknown> = { ...config.salt };
  const raw = new Map(config.raw);
  const settings: Record<string, Setting<unknown> | undefined> = saltOptions;
  for (const [name, value] of unsetDefaults(config, installed.defaults)) {
    const [group, setting] = [groupOf(name), settings[name]];
    const read = setting?.read(value);
    if (setting ? read === undefined : group?.class === "refused" && !isAccepted(group, value)) {
      const reason = "set it to a value that Brine supports";
      refused.push({ option: `${name}: ${pyRepr(value)}`, origin: `the default of Salt ${installed.version}`, reason });
    } else if (setting) {
      if (isDeepStrictEqual(read, setting.fallback)) continue;
      salt[name] = read;
      raw.set(name, value);
    } else if (group?.class === "honoured" || (group?.class === "handed to Salt" && value === true)) {
      // What Brine passes on to minions, and the switches that give Salt work to do.
      raw.set(name, value);
    }
  }
  requireSupportedOptions({ refused });
  return { ...config, salt: salt as Config["salt"], raw };
}

function unclassedOptions(config: Config, { version, names }: InstalledOptions): ReviewedOption[] {
  return [...config.raw.keys()]
    .map(pyStr)
    .filter((option) => names.has(option) && !isClassed(option))
    .map((option) => ({
      option,
      origin: config.origin(option) ?? config.file,
      reason: `Salt ${version} has this option, and this version of Brine does not know what it does`,
    }));
}

function unsetDefaults(config: Config, defaults: Dict): [string, Value][] {
  const isSet = (name: string) => config.origin(name) !== undefined;
  const setByOlderName = (name: string) =>
    (name === "keep_jobs_seconds" && isSet("keep_jobs")) || (name === "saltenv" && isSet("environment"));
  return [...defaults]
    .map(([name, value]): [string, Value] => [pyStr(name), value])
    .filter(([name]) => !isSet(name) && !setByOlderName(name) && !PLACE_OPTIONS.includes(name));
}
