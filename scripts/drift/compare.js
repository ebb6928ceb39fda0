// Reads one Salt release, and says how its master differs from what Brine knows.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual } from "node:util";
import { PLACE_OPTIONS } from "../../dist/config/installed-options.js";
import { loadConfig } from "../../dist/config/load.js";
import { reviewOptions } from "../../dist/config/review.js";
import { saltOptions } from "../../dist/config/salt-options.js";
import { masterOptions } from "../../dist/files/master-options.js";
import { optionNeedingSalt } from "../../dist/pillar/settings.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { saltDialect } from "../../dist/workers/dialect.js";
import { findSalt } from "../../dist/workers/find-salt.js";
import { askOptions } from "../../dist/workers/installed-salt.js";
import { saltNeeds } from "../../dist/workers/needs.js";
import { runOrThrow } from "../../harness/processes.js";
import { tempDir } from "../../harness/site.js";

const READER = fileURLToPath(new URL("read_master.py", import.meta.url));

/** Defaults that Brine's commands and its loader hold in their code. */
const ASSUMED = {
  default_include: "master.d/*.conf",
  cli_summary: false,
  show_jid: false,
  state_output: "full",
  state_output_diff: false,
  state_output_profile: true,
  state_verbose: true,
};

// It would win over the Python that is named below.
delete process.env.BRINE_SALT_PYTHON;

export async function readSalt(python) {
  const install = findSalt({ brine: { salt_python: python } });
  const { names, defaults } = askOptions(install);
  const { json } = await runOrThrow(python, [READER, install.library]);
  return { install, options: [...names], defaults: toPlain(defaults), ...json };
}

export function differences(salt, brine) {
  const unknown = (kind, theirs, ours) =>
    theirs.filter((name) => !ours.includes(name)).map((name) => `${kind} ${name}`);
  const commands = Object.entries(salt.commands).sort(([a], [b]) => a.localeCompare(b));
  return [
    ...salt.options.filter((name) => !brine.isClassed(name)).map((name) => `option ${name}`),
    ...otherDefaults(salt),
    ...commands.flatMap(([command, fields]) =>
      brine.commands.has(command)
        ? unknown(`field of ${command}:`, fields, brine.commands.get(command))
        : `command ${command}`,
    ),
    ...unknown("field of a publication:", salt.publication, brine.publication),
    ...unknown("event tag", salt.tags, brine.tags),
  ];
}

/** What Brine still knows, though none of the releases has it any more. */
export function leftovers(salts, brine) {
  const gone = (kind, ours, theirs) =>
    ours.filter((name) => !salts.flatMap(theirs).includes(name)).map((name) => `${kind} ${name}`);
  return [
    ...gone("option", Object.keys(saltOptions), (salt) => salt.options),
    ...gone("command", [...brine.commands.keys()], (salt) => Object.keys(salt.commands)),
    ...gone("field of a publication:", brine.publication, (salt) => salt.publication),
  ];
}

/** Brine's own loader reads a config that spells out each of Salt's defaults, and must find it the same as none. */
function otherDefaults({ install, defaults }) {
  const dir = tempDir();
  const load = (options) => {
    writeFileSync(join(dir, "master"), JSON.stringify(options));
    return loadConfig(dir);
  };
  const effect = (config) => ({
    salt: { ...config.salt, minimum_auth_version: saltDialect(config, install).minimumAuthVersion },
    forMinions: masterOptions(config, [], false),
    refused: reviewOptions(config).refused,
    needs: [saltNeeds(config), optionNeedingSalt(config)],
  });
  const usual = effect(load({}));
  const isUsual = (name, value) => {
    if (name in ASSUMED) return value === ASSUMED[name];
    try {
      return isDeepStrictEqual(effect(load({ [name]: value })), usual);
    } catch (error) {
      if (error.code !== "CONFIG_INVALID") throw error;
      return false;
    }
  };
  return Object.entries(defaults)
    .filter(([name, value]) => !PLACE_OPTIONS.includes(name) && !isUsual(name, value))
    .map(([name, value]) => `default of ${name}: ${JSON.stringify(value)}`);
}
