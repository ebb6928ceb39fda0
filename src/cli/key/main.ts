import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { openKeyFolders } from "../../keys/folder-identity.js";
import type { KeyFolders, KeyState } from "../../keys/folders.js";
import { fingerprint } from "../../keys/pem.js";
import { unlessMissing } from "../../util/errors.js";
import { readCommandLine } from "../command-line.js";
import { EXIT, usageError, warn } from "../exit.js";
import { Printer } from "../printer.js";
import type { KeyAction } from "./changes.js";
import { byFolder, LISTED_STATES, listKeys, matchingNames, shownId, withoutEmpty } from "./listing.js";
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

async function change(
  line: KeyLine,
  printer: Printer,
  folders: KeyFolders,
  action: KeyAction,
  globs: string,
): Promise<number> {
  if (action === "delete" && line.flag("preserve_minions") && !line.config.salt.preserve_minion_cache) {
    throw usageError("--preserve-minions needs preserve_minion_cache: True, or the master drops the data by itself");
  }
  const states = statesToChange(line, action);
  const keys = withoutEmpty(listKeys(folders, action === "delete" ? LISTED_STATES : states, globs));
  if (keys.length === 0) {
    const names = ["unaccepted", ...states.slice(1)].join(", ").replace(/, (\w+)$/, " or $1");
    printer.say(`The key glob '${shownId(globs)}' does not match any ${names} keys.`);
    return 0;
  }
  const { changeKeys, DONE } = await import("./changes.js");
  printer.say(`The following keys are going to be ${DONE[action]}:`);
  await printer.show(byFolder(keys, printer.chosen), "key");
  if (!line.flag("yes") && !(await confirmed(action))) return 0;
  const changed = await changeKeys(line.config, action, keys, line.flag("rotate_aes_key", true));
  for (const id of changed) printer.say(`Key for minion ${shownId(id)} ${DONE[action]}.`);
  return changed.length === keys.flatMap(([, ids]) => ids).length ? 0 : EXIT.failed;
}

async function showFingerprints(line: KeyLine, printer: Printer, folders: KeyFolders, globs: string): Promise<void> {
  const { pki_dir, hash_type } = line.config.salt;
  const keys = withoutEmpty(listKeys(folders, LISTED_STATES, globs));
  const prints = byFolder(keys, printer.chosen, (state, id) => fingerprint(folders.read(state, id) ?? "", hash_type));
  const ownFiles = (unlessMissing(() => readdirSync(pki_dir)) ?? []).filter((name) => /\.(pem|pub)$/.test(name));
  const own = matchingNames(ownFiles, globs).map(
    (name) => [name, fingerprint(readFileSync(join(pki_dir, name), "utf8"), hash_type)] as const,
  );
  if (own.length > 0) prints.set("local", new Map(own));
  await printer.show(prints, "key");
}

export async function main(argv: string[]): Promise<number> {
  const line = readCommandLine(BRINE_KEY, argv);
  if (line.words.length > 0) {
    // Usually a glob that the shell expanded, of which only the first word would count.
    throw usageError(`unexpected argument '${line.words[0]}': quote a glob, and join several ids with commas`);
  }
  if (line.isGiven("gen_keys")) return (await import("./generate.js")).generateKeys(line);
  if (line.isGiven("gen_signature")) return (await import("./generate.js")).generateSignature(line);

  const action = ACTIONS.find((name) => line.isGiven(name) || line.isGiven(`${name}_all`)) ?? "list";
  const argument = line.text(action, { fromConfig: false });
  const printer = await Printer.open(line);
  const folders = openKeyFolders(line.config.salt);
  const globs = argument ?? "*";
  if (action === "list") {
    const states = STATES_BY_PREFIX.find(([prefix]) => prefix.test(argument ?? "all"))?.[1];
    if (!states) throw usageError(`'${argument}' is not a valid argument to '--list'`);
    await printer.show(byFolder(listKeys(folders, states), printer.chosen), "key");
  } else if (action === "print") {
    const keys = withoutEmpty(listKeys(folders, LISTED_STATES, globs));
    await printer.show(
      byFolder(keys, printer.chosen, (state, id) => folders.read(state, id) ?? ""),
      "key",
    );
  } else if (action === "finger") {
    await showFingerprints(line, printer, folders, globs);
  } else {
    return change(line, printer, folders, action, globs);
  }
  return 0;
}
