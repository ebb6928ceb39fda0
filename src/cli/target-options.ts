import type { Target } from "../client/target.js";
import type { CommandLine } from "./command-line.js";
import { usageError } from "./exit.js";

const TARGET_TYPES = {
  list: { flags: "-L, --list", help: "ids, separated by commas or spaces" },
  pcre: { flags: "-E, --pcre", help: "a regular expression on ids" },
  grain: { flags: "-G, --grain", help: "a grain and a glob: os:Deb*" },
  grain_pcre: { flags: "-P, --grain-pcre", help: "a grain and a regular expression" },
  pillar: { flags: "-I, --pillar", help: "a pillar key and a glob" },
  pillar_pcre: { flags: "-J, --pillar-pcre", help: "a pillar key and a regular expression" },
  ipcidr: { flags: "-S, --ipcidr", help: "an address or a subnet" },
  compound: { flags: "-C, --compound", help: "a mix: 'web* and G@os:Debian'" },
  nodegroup: { flags: "-N, --nodegroup", help: "a group from the master's nodegroups" },
};

export const TARGET_OPTIONS = {
  ...TARGET_TYPES,
  delimiter: { flags: "--delimiter <text>", help: "between the keys of a grain or pillar target (default: a colon)" },
};

/** Where there are commas, only they separate, so that an id may hold a space. */
export function idsIn(text: string): string[] {
  return text
    .split(text.includes(",") ? "," : /\s/)
    .map((id) => id.trim())
    .filter((id) => id !== "");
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
