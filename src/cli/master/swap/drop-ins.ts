// The two files that make salt-master.service run Brine. systemd applies drop-ins in the order of their names, so a
// site's own, such as override.conf, can change Brine's settings but cannot start Salt again.
import { mkdirSync, readFileSync, rmdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { writeAtomic } from "../../../os/atomic-write.js";
import { unlessMissing, unlessThrown } from "../../../util/errors.js";

export const DROP_IN_DIR = "/etc/systemd/system/salt-master.service.d";
export const SETTINGS_FILE = "00-brine.conf";
export const COMMANDS_FILE = "zz-brine.conf";

const SHIPPED_UNIT = new URL("../../../../systemd/brine-master.service", import.meta.url);
const HEADER = '# Written by "brine-master swap in", and removed by "brine-master swap out".';

/** The flags that salt-master and brine-master share. */
const SHARED_FLAGS = {
  "config-dir": { type: "string", short: "c" },
  "log-level": { type: "string", short: "l" },
  "log-file": { type: "string" },
  "log-file-level": { type: "string" },
  "pid-file": { type: "string" },
  user: { type: "string", short: "u" },
} as const;

/** By their long names. */
export type Flags = Record<string, string>;
/** The text of each file, by its name. */
export type DropIns = Map<string, string>;

export const asArguments = (flags: Flags): string[] =>
  Object.keys(SHARED_FLAGS).flatMap((name) => (flags[name] === undefined ? [] : [`--${name}`, flags[name]]));

/** The settings of brine-master.service, without its commands. */
export function settingsText(): string {
  const service = /^\[Service\]\n([^[]*)/m.exec(readFileSync(SHIPPED_UNIT, "utf8"))?.[1] ?? "";
  return `${HEADER}
# An upgrade rewrites it. Make changes with "systemctl edit salt-master".

[Unit]
Description=Brine, in place of the Salt master
Documentation=man:brine-master(1)
Wants=network-online.target
After=network-online.target

[Service]
${service.replace(/^(?:#.*\n)*Exec\w+=.*\n/gm, "").trim()}
`;
}

export function dropInsFor(program: string[], flags: Flags): DropIns {
  const command = [...program, ...asArguments(flags)].map(quote).join(" ");
  const commands = `${HEADER}

[Service]
Type=notify
ExecStart=
ExecStart=${command}
ExecReload=
ExecReload=${command} reload
`;
  return new Map([
    [SETTINGS_FILE, settingsText()],
    [COMMANDS_FILE, commands],
  ]);
}

/** One word of a command in a unit file. */
function quote(word: string): string {
  return /^[\w/.:@+-]+$/.test(word) ? word : JSON.stringify(word).replace(/[%$]/g, "$&$&");
}

function unquote(word: string): string {
  const bare = word.replace(/"((?:\\.|[^"\\])*)"|'([^']*)'/g, "$1$2");
  return bare.replace(/\\(["\\])|([%$])\2/g, "$1$2");
}

/** The flags on the command that a unit's files make it start, and the words of that command that Brine cannot take. */
export function flagsInUnit(texts: string[]): { flags: Flags; dropped: string[] } {
  const lines = texts.join("\n").replace(/\\\r?\n/g, " ");
  const command = [...lines.matchAll(/^[ \t]*ExecStart[ \t]*=(.*)/gm)].at(-1)?.[1] ?? "";
  const words = command.match(/(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+/g) ?? [];
  // Only systemd knows the value of a variable or a specifier.
  const isExpanded = (at: number) => /[%$]/.test(words[at]?.replace(/([%$])\1/g, "") ?? "");
  const { tokens } = parseArgs({ args: words.map(unquote), options: SHARED_FLAGS, strict: false, tokens: true });
  const flags: Flags = {};
  const dropped = new Set<string>();
  for (const token of tokens) {
    const [first, last] = [token.index, token.index + (token.kind === "option" && token.inlineValue === false ? 1 : 0)];
    const isShared = token.kind === "option" && Object.hasOwn(SHARED_FLAGS, token.name);
    if (isShared && token.value !== undefined && !isExpanded(last)) flags[token.name] = token.value;
    else if (token.kind === "option" || isExpanded(first)) dropped.add(words.slice(first, last + 1).join(" "));
  }
  return { flags, dropped: [...dropped] };
}

export function readDropIns(dir: string): DropIns {
  const found: DropIns = new Map();
  for (const name of [SETTINGS_FILE, COMMANDS_FILE]) {
    const text = unlessMissing(() => readFileSync(join(dir, name), "utf8"));
    if (text !== undefined) found.set(name, text);
  }
  return found;
}

/** Leaves just these of Brine's files. The commands come first and go last: the watchdog would kill Salt's master. */
export function writeDropIns(dir: string, dropIns: DropIns): void {
  for (const name of [SETTINGS_FILE, COMMANDS_FILE]) if (!dropIns.has(name)) rmSync(join(dir, name), { force: true });
  if (dropIns.size === 0)
    unlessThrown(() => rmdirSync(dir)); // It stays if the site has drop-ins of its own.
  else mkdirSync(dir, { recursive: true, mode: 0o755 });
  for (const name of [COMMANDS_FILE, SETTINGS_FILE]) {
    const text = dropIns.get(name);
    if (text !== undefined) writeAtomic(join(dir, name), text, { mode: 0o644, durable: true });
  }
}
