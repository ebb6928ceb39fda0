import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { readOrEmpty } from "../../../os/proc.js";
import { systemdUnitOf } from "../../../os/processes.js";
import { unlessMissing } from "../../../util/errors.js";
import { visible } from "../../../util/visible-text.js";
import {
  DROP_IN_DIR,
  dropInsFor,
  type Flags,
  flagsInUnit,
  readDropIns,
  SETTINGS_FILE,
  settingsText,
  writeDropIns,
} from "./drop-ins.js";
import { PROGRAM, siteOf } from "./site.js";
import { refusal, Swap, type SwapOptions } from "./swap.js";
import { BRINE_UNIT, SALT_UNIT, Systemd } from "./systemd.js";

const say = (line: string) => console.log(visible(line));

/** `given` are the flags on this command line. They win over those that the unit passes to its master now. */
export async function swap(direction: "in" | "out", given: Flags, options: SwapOptions): Promise<void> {
  if (!options.dryRun) requireControl();
  const systemd = new Systemd();
  const { files } = await systemd.state(SALT_UNIT);
  const inUnit = flagsInUnit(files.map((file) => unlessMissing(() => readFileSync(file, "utf8")) ?? ""));
  for (const words of inUnit.dropped) say(`${SALT_UNIT} passes ${words} to its master, which Brine will not get.`);
  const flags = { ...inUnit.flags, ...given };
  // The unit has neither this command's environment nor its working folder.
  const configDir = given["config-dir"] ?? (flags["config-dir"] ? undefined : process.env.SALT_CONFIG_DIR);
  if (configDir) flags["config-dir"] = resolve(configDir);

  // A dropped SSH session must not leave the unit stopped, or the swap unproven.
  const interruption = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => interruption.abort());
  const interrupted = interruption.signal;
  const site = siteOf(flags, interrupted);
  const steps = new Swap({ systemd, site, dropInDir: DROP_IN_DIR, say, interrupted }, options);
  await (direction === "in" ? steps.in(dropInsFor(PROGRAM, flags)) : steps.out());
}

/** Brings the settings up to this release. The package runs it at an upgrade, before it reloads systemd. */
export function refresh(): void {
  const installed = readDropIns(DROP_IN_DIR);
  if (installed.size > 0) writeDropIns(DROP_IN_DIR, installed.set(SETTINGS_FILE, settingsText()));
}

function requireControl(): void {
  if (process.geteuid?.() !== 0) throw refusal("only root may change a unit", "Run the command as root.");
  const unit = systemdUnitOf(readOrEmpty("/proc/self/cgroup"));
  if (unit === SALT_UNIT || unit === BRINE_UNIT) {
    throw refusal(`this command runs inside ${unit}, and would end with it`, "Run it from a shell, or on a minion.");
  }
}
