import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../../config/config.js";
import { openKeyFolders } from "../../keys/folder-identity.js";
import type { KeyState } from "../../keys/folders.js";
import { fingerprint } from "../../keys/pem.js";
import type { Dict } from "../../python-compat/value.js";
import { unlessMissing } from "../../util/errors.js";
import { readCommandLine } from "../command-line.js";
import { EXIT, usageError, warn } from "../exit.js";
import { Printer } from "../printer.js";
import type { KeyAction } from "./changes.js";
import { byFolder, findKeys, LISTED_STATES, listKeys, matchingNames, shownId } from "./listing.js";
import { BRINE_KEY, type KeyLine } from "./options.js";

/** When several are given, the first of these wins. */
const ACTIONS = ["list", "print", "accept", "reject", "delete", "finger"] as const;
const STATES_BY_PREFIX: [RegExp, KeyState[]][] = [
  [/^acc/, ["accepted"]],
  [/^(pre|un)/, ["pending"]],
  [/^rej/, ["rejected"]],
  [/^den/, ["denied"]],
  [/^all/, LISTED_STATES],
];

function statesToChange(line: KeyLine, action: KeyAction): KeyState[] {
  const states: KeyState[] = ["pending"];
  const all = line.flag("include_all");
  if (action !== "accept" && (line.flag("include_accepted") || (all && action === "reject"))) states.push("accepted");
  if (action !== "reject" && (line.flag("include_rejected") || (all && action === "accept"))) states.push("rejected");
  if (line.flag("include_denied")) states.push("denied");
  return states;
}

async function confirmed(action: KeyAction): Promise<boolean> {
  const { ask } = await import("../prompt.js");
  const [answer] = await ask([{ text: `Proceed? ${action === "delete" ? "[N/y]" : "[n/Y]"} ` }]);
  if (answer === undefined) warn("no answer came, so nothing was changed; -y answers yes in advance");
  return answer === "" ? action !== "delete" : /^y/i.test(answer ?? "");
}

async function change(line: KeyLine, printer: Printer, action: KeyAction, globs: string): Promise<number> {
  const folders = openKeyFolders(line.config.salt);
  if (action === "delete" && line.flag("preserve_minions") && !line.config.salt.preserve_minion_cache) {
    throw usageError("--preserve-minions needs preserve_minion_cache: True, or the master drops the data by itself");
  }
  const states = statesToChange(line, action);
  const keys = findKeys(folders, globs, action === "delete" ? LISTED_STATES : states);
  if (keys.length === 0) {
    const names = ["unaccepted", ...states.slice(1)].join(", ").replace(/, (\w+)$/, " or $1");
    printer.say(`The key glob '${shownId(globs)}' does not match any ${names} keys.`);
    return 0;
  }
  const { changeKeys, DONE } = await import("./changes.js");
  printer.say(`The following keys are going to be ${DONE[action]}:`);
  await printer.show(byFolder(keys, printer.isForPrograms), "key");
  if (!line.flag("yes") && !(await confirmed(action))) return 0;
  const changed = await changeKeys(line.config, action, keys, line.flag("rotate_aes_key", true));
  for (const id of changed) printer.say(`Key for minion ${shownId(id)} ${DONE[action]}.`);
  return changed.length === keys.flatMap(([, ids]) => ids).length ? 0 : EXIT.failed;
}

function ownFingerprints({ pki_dir, hash_type }: Config["salt"], globs: string): Dict {
  const files = (unlessMissing(() => readdirSync(pki_dir)) ?? []).filter((name) => /\.(pem|pub)$/.test(name));
  const fingerprintOf = (name: string) => fingerprint(readFileSync(join(pki_dir, name), "utf8"), hash_type);
  return new Map(matchingNames(files, globs).map((name) => [name, fingerprintOf(name)]));
}

export async function main(argv: string[]): Promise<number> {
  const line = readCommandLine(BRINE_KEY, argv);
  if (line.words.length > 0) {
    // Usually a glob that the shell expanded, of which only the first word would count.
    throw usageError(`unexpected argument '${line.words[0]}': quote a glob, and join several ids with commas`);
  }
  if (line.isGiven("gen_keys")) return (await import("./generate.js")).generateKeys(line);
  if (line.isGiven("install_master_key")) return (await import("./generate.js")).installMasterKey(line);
  if (line.isGiven("gen_signature")) return (await import("./generate.js")).generateSignature(line);

  const action = ACTIONS.find((name) => line.isGiven(name) || line.isGiven(`${name}_all`)) ?? "list";
  const argument = line.text(action, { fromConfig: false });
  const printer = await Printer.open(line);
  const globs = argument ?? "*";
  if (action === "accept" || action === "reject" || action === "delete") return change(line, printer, action, globs);
  const { salt } = line.config;
  const folders = openKeyFolders(salt);
  if (action === "list") {
    const states = STATES_BY_PREFIX.find(([prefix]) => prefix.test(argument ?? "all"))?.[1];
    if (!states) throw usageError(`'${argument}' is not a valid argument to '--list'`);
    await printer.show(byFolder(listKeys(folders, states), printer.isForPrograms), "key");
    return 0;
  }
  const shown = byFolder(findKeys(folders, globs), printer.isForPrograms, (state, id) => {
    const pem = folders.read(state, id) ?? "";
    return action === "print" ? pem : fingerprint(pem, salt.hash_type);
  });
  const own = action === "finger" ? ownFingerprints(salt, globs) : undefined;
  await printer.show(own?.size ? shown.set("local", own) : shown, "key");
  return 0;
}
