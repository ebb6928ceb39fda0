import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { BrineError, errorMessage, unlessThrown } from "../../../util/errors.js";

export const SALT_UNIT = "salt-master.service";
export const BRINE_UNIT = "brine-master.service";

/** Far more than a unit's own limits for a stop and a start, which end a job first. */
const TIMEOUT_MS = 600_000;
const JOURNAL_LINES = 50;

export interface UnitState {
  /** systemd's LoadState: `loaded`, `masked`, `not-found` and so on. */
  load: string;
  /** systemd's ActiveState: `active`, `inactive`, `failed` and so on. */
  active: string;
  enabled: boolean;
  pid: number;
  /** The unit's file and its drop-ins, in the order that they apply. */
  files: string[];
  /** The units that a stop of this one takes down, such as Salt's syndic. */
  dependents: string[];
}

async function output(command: string, args: string[]): Promise<string> {
  try {
    // In a session of its own, since a Ctrl-C that ended `systemctl stop` would leave no master running.
    const child = spawn(command, args, { detached: true, stdio: ["ignore", "pipe", "pipe"] });
    const timer = setTimeout(() => child.kill(), TIMEOUT_MS);
    const ended = once(child, "close").finally(() => clearTimeout(timer));
    const [[code, signal], stdout, stderr] = await Promise.all([ended, text(child.stdout), text(child.stderr)]);
    if (code !== 0) throw new Error(stderr.split("\n", 1)[0] || `it ended with ${signal ?? code}`);
    return stdout;
  } catch (cause) {
    const message = `${command} ${args.slice(0, 2).join(" ")} failed: ${errorMessage(cause)}`;
    throw new BrineError("SYSTEMD_FAILED", message, { cause });
  }
}

/** The host's systemd, through its commands. */
export class Systemd {
  async run(...args: string[]): Promise<void> {
    await output("systemctl", args);
  }

  async state(unit: string): Promise<UnitState> {
    const shown = await output("systemctl", ["show", unit]);
    const value = (name: string) => new RegExp(`^${name}=(.*)`, "m").exec(shown)?.[1] ?? "";
    const words = (...names: string[]) => names.flatMap((name) => value(name).split(" ")).filter(Boolean);
    return {
      load: value("LoadState"),
      active: value("ActiveState"),
      enabled: value("UnitFileState") === "enabled",
      pid: Number(value("MainPID")),
      files: words("FragmentPath", "DropInPaths"),
      dependents: words("ConsistsOf", "BoundBy", "RequiredBy"),
    };
  }

  /** The last fatal line that Brine has logged in the unit since then. */
  async lastFatalLine(unit: string, since: Date): Promise<string | undefined> {
    const range = [`--since=@${Math.floor(since.getTime() / 1000)}`, `--lines=${JOURNAL_LINES}`];
    const journal = await output("journalctl", [`--unit=${unit}`, ...range, "--output=cat"]).catch(() => "");
    for (const line of journal.split("\n").reverse()) {
      const record = unlessThrown(() => JSON.parse(line));
      if (record?.level === "fatal") return record.code ? `${record.msg} [${record.code}]` : record.msg;
      if (line.startsWith("brine-master: ")) return line;
    }
    return undefined;
  }
}
