import { Command, InvalidArgumentError, Option } from "commander";
import type { Config } from "../../config/config.js";
import { BrineError } from "../../util/errors.js";
import { VERSION } from "../../util/version.js";
import { visible } from "../../util/visible-text.js";
import { loadResolvedConfig } from "../../workers/sdb.js";
import { EXIT } from "../exit.js";

const DEFAULT_WAIT_SECONDS = 60;
/** A minion with Salt's default timers can take a minute to notice that its master has changed. */
const DEFAULT_SWAP_SECONDS = 120;
const MAX_WAIT_SECONDS = 86_400;

/** The flags that stand in for an option of the config file, under salt-master's names. */
const OVERRIDES = [
  ["log_level", new Option("-l, --log-level <level>", "level of the log on standard error")],
  ["log_file", new Option("--log-file <path>", "the log file")],
  ["log_level_logfile", new Option("--log-file-level <level>", "level of the log file")],
  ["pidfile", new Option("--pid-file <path>", "the pidfile")],
  ["user", new Option("-u, --user <name>", "the user to run as")],
] as const;

export async function main(argv: string[]): Promise<void> {
  const program = new Command("brine-master")
    .description("Runs the Salt master in the foreground, or one of the commands below.")
    .version(`brine-master ${VERSION}`)
    .option("-c, --config-dir <dir>", "the folder that holds the master's config (default: /etc/salt)")
    .addOption(new Option("-d, --daemon").hideHelp())
    .configureHelp({ showGlobalOptions: true })
    .showHelpAfterError("Run brine-master --help for usage.")
    .exitOverride(({ exitCode }) => process.exit(exitCode && EXIT.usage));
  for (const [, option] of OVERRIDES) program.addOption(option);
  const config = () => withOverrides(loadResolvedConfig(program.opts().configDir), program);
  const place = async () => (await import("../../control/locate.js")).locateMaster(program.opts().configDir);
  const running = () => import("./running.js");

  program.allowExcessArguments().action(async ({ daemon }) => {
    if (program.args.length > 0) program.error(`error: unknown command '${program.args[0]}'`);
    if (daemon) program.error("error: brine-master stays in the foreground; let systemd or another supervisor run it");
    (await import("../../master/process/init.js")).runUnderInit();
    const loaded = config();
    const { Daemon } = await import("../../master/daemon.js");
    await new Daemon(loaded, (written) => withOverrides(written, program)).run();
  });
  const command = (name: string, description: string) =>
    program.command(name).description(description).allowExcessArguments(false);
  command("check", "check the config, keys, ports and limits, and start nothing")
    .addOption(new Option("--for-swap", "the master that systemd runs now may hold the ports").hideHelp())
    .action(async ({ forSwap }) => (await import("./check.js")).check(config, forSwap === true));
  command("status", "show the running master's state; exits 0 only if it is ready")
    .option("--json", "print JSON")
    .action(async ({ json }) => (await running()).status(await place(), json === true));
  command("wait", "wait until the master is ready")
    .option("-t, --timeout <seconds>", "when to give up", parseSeconds, DEFAULT_WAIT_SECONDS)
    .action(async ({ timeout }) => (await running()).waitUntilReady(await place(), timeout));
  command("reload", "apply the changed config; exits 1, with nothing applied, if a file is broken").action(async () =>
    (await import("./reload.js")).reload(await place()),
  );
  command("drain", "fail readiness, so that a load balancer sends minions elsewhere")
    .option("--force", "also when no other master could take them")
    .action(async ({ force }) => (await running()).changePhase(await place(), "drain", { force: force === true }));
  command("resume", "undo a drain").action(async () => (await running()).changePhase(await place(), "resume"));
  command("forget-root", "accept that a root, or a mount in or above one, is gone for good")
    .argument("<path>")
    .action(async (path) => (await running()).forgetRoot(await place(), path));
  addSwapCommands(command("swap", "make salt-master.service run Brine, or Salt again"), program);

  try {
    await program.parseAsync(argv);
  } catch (error) {
    if (!(error instanceof BrineError)) throw error;
    const lines = [`brine-master: ${error.message} [${error.code}]`, ...(error.remedy ? [error.remedy] : [])];
    process.stderr.write(`${lines.map(visible).join("\n")}\n`);
    process.exitCode = 1;
  }
}

function addSwapCommands(swap: Command, program: Command): void {
  const load = () => import("./swap/main.js");
  const givenFlags = () =>
    Object.fromEntries(
      program.options.flatMap((option) => {
        const value = program.getOptionValue(option.attributeName());
        return typeof value === "string" ? [[option.name(), value]] : [];
      }),
    );
  for (const [direction, description] of [
    ["in", "check, restart the unit with Brine, and put Salt back unless the minions answer as before"],
    ["out", "restart the unit with Salt, and see that the minions answer as before"],
  ] as const) {
    swap
      .command(direction)
      .description(description)
      .option("-n, --dry-run", "print what would be done, and change nothing")
      .option("-t, --timeout <seconds>", "how long the minions have to answer", parseSeconds, DEFAULT_SWAP_SECONDS)
      .option("--allow-silent <count>", "how many minions may stay silent", parseCount, 0)
      .action(async ({ dryRun = false, timeout, allowSilent }) =>
        (await load()).swap(direction, givenFlags(), { dryRun, timeoutSeconds: timeout, allowSilent }),
      );
  }
  swap.command("refresh", { hidden: true }).action(async () => (await load()).refresh());
}

function withOverrides(config: Config, program: Command): Config {
  const given = OVERRIDES.filter(([, option]) => program.getOptionValue(option.attributeName()) !== undefined);
  const values = given.map(([name, option]) => [name, program.getOptionValue(option.attributeName())]);
  return {
    ...config,
    salt: { ...config.salt, ...Object.fromEntries(values) },
    origin: (name) => given.find(([its]) => its === name)?.[1].long ?? config.origin(name),
  };
}

function parseSeconds(text: string): number {
  const seconds = Number(text);
  if (seconds > 0 && seconds <= MAX_WAIT_SECONDS) return seconds;
  throw new InvalidArgumentError(`It takes a number of seconds above 0, up to ${MAX_WAIT_SECONDS}.`);
}

function parseCount(text: string): number {
  if (/^\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError("It takes a whole number.");
}
