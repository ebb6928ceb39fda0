import type { Target } from "../client/target.js";
import { splitAtCommas } from "./arguments.js";
import type { CommandLine } from "./command-line.js";
import { usageError } from "./exit.js";

const TARGET_TYPES = {
  list: ["-L, --list", "ids, separated by commas or spaces"],
  pcre: ["-E, --pcre", "a regular expression on ids"],
  grain: ["-G, --grain", "a grain and a glob: os:Deb*"],
  grain_pcre: ["-P, --grain-pcre", "a grain and a regular expression"],
  pillar: ["-I, --pillar", "a pillar key and a glob"],
  pillar_pcre: ["-J, --pillar-pcre", "a pillar key and a regular expression"],
  ipcidr: ["-S, --ipcidr", "an address or a subnet"],
  compound: ["-C, --compound", "a mix: 'web* and G@os:Debian'"],
  nodegroup: ["-N, --nodegroup", "a group from the master's nodegroups"],
};

export const TARGET_OPTIONS = {
  ...TARGET_TYPES,
  delimiter: ["--delimiter <text>", "between the keys of a grain or pillar target (default: a colon)"],
};

/** Where there are commas, only they separate, so that an id may hold a space. */
export function idsIn(text: string): string[] {
  return (text.includes(",") ? splitAtCommas(text) : text.split(/\s/)).filter((id) => id !== "");
}

export function readTarget(line: CommandLine<keyof typeof TARGET_OPTIONS>, text: string): Target {
  const types = (Object.keys(TARGET_TYPES) as (keyof typeof TARGET_TYPES)[]).filter((type) => line.isGiven(type));
  if (types.length > 1) {
    const flags = types.map((type) => `--${type.replace("_", "-")}`).join("/");
    throw usageError(`The options ${flags} are mutually exclusive. Please only choose one of them`);
  }
  const [tgtType = "glob"] = types;
  return { tgt: tgtType === "list" ? idsIn(text) : text, tgtType, delimiter: line.text("delimiter") };
}
