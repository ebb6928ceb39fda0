// Reads a command line by the rules of Salt's programs, on top of commander.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { join } from "node:path";
import type * as Commander from "commander";
import type { Config } from "../config/config.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { type Dict, isDict, PyFloat, type Value } from "../python-compat/value.js";
import { errorMessage } from "../util/errors.js";
import { VERSION } from "../util/version.js";
import { loadResolvedConfig } from "../workers/sdb.js";
import { parseYaml } from "../yaml/parse.js";
import { Exit, usageError } from "./exit.js";

/** The flags as commander writes them (`-t, --timeout <seconds>`), the help text, and then Salt's other long spellings. */
type OptionSpec = string[];

type OptionGroups = Record<string, Record<string, OptionSpec>>;
export type OptionName<Groups extends OptionGroups> = {
  [Heading in keyof Groups]: keyof Groups[Heading];
}[keyof Groups] &
  string;

interface CommandSpec<Groups extends OptionGroups> {
  name: string;
  /** The program that it stands in for, whose section of a Saltfile applies. */
  saltName: string;
  usage: string;
  description: string;
  examples: string[];
  /** By heading, then by the name that Salt gives the option in a config file. */
  options: Groups;
}

export const SHARED_OPTIONS = {
  config_dir: ["-c, --config-dir <dir>", "the master's config folder (default: $SALT_CONFIG_DIR or /etc/salt)"],
  saltfile: ["--saltfile <file>", "defaults for these options (default: ./Saltfile or ~/.salt/Saltfile)"],
  log_file: ["--log-file <file>", "accepted as in Salt; this command keeps no log"],
  log_level_logfile: ["--log-file-level <level>", "likewise"],
  hard_crash: ["--hard-crash", "likewise"],
};

export const LOG_LEVEL_OPTION = { log_level: ["-l, --log-level <level>", "likewise"] };

/** An option's value comes from the command line, else the Saltfile, else the master's config. */
export class CommandLine<in Name extends string> {
  #config: Config | undefined;
  readonly #given: Dict;
  readonly #longFlags: Map<string, string>;

  constructor(
    readonly words: string[],
    given: Dict,
    longFlags: Map<string, string>,
    readonly helpText: () => string,
  ) {
    this.#given = given;
    this.#longFlags = longFlags;
  }

  get config(): Config {
    const dir = this.#given.get("config_dir");
    this.#config ??= loadResolvedConfig(typeof dir === "string" ? expandHome(dir) : undefined);
    return this.#config;
  }

  /** Asks only the command line and the Saltfile. */
  isGiven(name: Name): boolean {
    return pyTruthy(this.#given.get(name));
  }

  value(name: Name, { fromConfig = true } = {}): Value | undefined {
    return this.#given.get(name) ?? (fromConfig ? this.config.raw.get(name) : undefined) ?? undefined;
  }

  text(name: Name, source?: { fromConfig: boolean }): string | undefined {
    const value = this.value(name, source);
    return value === undefined || value === "" ? undefined : pyStr(value);
  }

  /** Also for options that take `True` or `False`. */
  flag(name: Name, byDefault = false): boolean {
    const value = this.value(name) ?? byDefault;
    return typeof value === "string" ? !/^(false|)$/i.test(value) : pyTruthy(value);
  }

  number(name: Name, kind: "integer" | "number" = "integer", source?: { fromConfig: boolean }): number | undefined {
    const value = this.value(name, source);
    if (value === undefined) return undefined;
    const number = value instanceof PyFloat ? value.value : Number(pyStr(value).trim() || Number.NaN);
    if (kind === "integer" ? Number.isSafeInteger(number) : Number.isFinite(number)) return number;
    throw usageError(`option ${this.#longFlags.get(name)}: invalid ${kind} value: '${pyStr(value)}'`);
  }
}

export const expandHome = (path: string): string => path.replace(/^~(?=\/|$)/, () => homedir());

/** Salt takes any unambiguous start of a long option, and has several spellings for some. Commander gets the one it knows. */
function canonical(argv: string[], options: readonly Commander.Option[], aliases: Map<string, string>): string[] {
  const longs = new Map([...aliases, ...options.map(({ long = "" }) => [long, long] as const), ["--help", "--help"]]);
  const takesValue = (flag: string) =>
    options.some(({ required, long, short }) => required && [long, short].includes(flag));
  let nextIsValue = false;
  let optionsEnded = false;
  return argv.map((word) => {
    const isValue = nextIsValue;
    nextIsValue = false;
    optionsEnded ||= !isValue && word === "--";
    if (isValue || optionsEnded || !/^-./s.test(word)) return word;
    if (!word.startsWith("--")) {
      nextIsValue = [...word.slice(1)].findIndex((letter) => takesValue(`-${letter}`)) === word.length - 2;
      return word;
    }
    const [typed = ""] = word.split("=", 1);
    const candidates = longs.has(typed) ? [typed] : [...longs.keys()].filter((long) => long.startsWith(typed));
    const meant = [...new Set(candidates.map((long) => longs.get(long)))];
    if (meant.length > 1) throw usageError(`ambiguous option: ${typed} (${meant.join(", ")}?)`);
    const long = meant[0] ?? typed;
    nextIsValue = typed === word && takesValue(long);
    return long + word.slice(typed.length);
  });
}

function saltfileSection(named: Value | undefined, section: string): Dict {
  const usual = ["Saltfile", join(homedir(), ".salt", "Saltfile")];
  const path = typeof named === "string" ? named : (process.env.SALT_SALTFILE ?? usual.find(existsSync));
  if (!path) return new Map();
  try {
    const sections = parseYaml(readFileSync(path, "utf8"));
    const options = isDict(sections) ? sections.get(section) : undefined;
    return isDict(options) ? options : new Map();
  } catch (error) {
    throw usageError(`cannot read the Saltfile ${path}: ${errorMessage(error)}`);
  }
}

export function readCommandLine<Groups extends OptionGroups>(
  spec: CommandSpec<Groups>,
  argv: string[],
): CommandLine<OptionName<Groups>> {
  const { Command, CommanderError, Option } = createRequire(import.meta.url)("commander") as typeof Commander;
  const given: Dict = new Map();
  const aliases = new Map<string, string>();
  const longFlags = new Map<string, string>();
  const program = new Command(spec.name)
    .usage(spec.usage)
    .description(spec.description)
    .version(`${spec.name} ${VERSION}`, "-V, --version", "print the version")
    .helpOption("-h, --help", "print this help")
    .addHelpText("after", `\nExamples:\n${spec.examples.map((example) => `  ${example}`).join("\n")}`)
    .allowExcessArguments()
    .configureOutput({ outputError: () => {} })
    .exitOverride();
  for (const [heading, options] of Object.entries(spec.options)) {
    for (const [name, [spelling = "", help, ...others]] of Object.entries(options)) {
      const option = new Option(spelling, help).helpGroup(`${heading}:`);
      const { long = name } = option;
      option.negate = false; // `--no-color` and `--no-parse` are options in their own right.
      program.addOption(option).on(`option:${option.name()}`, (value?: string) => given.set(name, value ?? true));
      longFlags.set(name, long);
      for (const alias of others) aliases.set(alias, long);
    }
  }

  const parse = (words: string[]): string[] => {
    try {
      return program.parse(canonical(words, program.options, aliases), { from: "user" }).args;
    } catch (error) {
      if (!(error instanceof CommanderError)) throw error;
      if (error.exitCode === 0) throw new Exit(0);
      throw usageError(error.message.replace(/^error: /, "").replaceAll("\n", " "));
    }
  };
  const words = parse(argv);
  if (given.has("args_stdin")) {
    const lines = new TextDecoder().decode(readFileSync(0)).split(/\r?\n/); // The decoder drops a byte order mark.
    words.push(...parse(lines.at(-1) === "" ? lines.slice(0, -1) : lines));
  }
  const merged = new Map([...saltfileSection(given.get("saltfile"), spec.saltName), ...given]);
  return new CommandLine(words, merged, longFlags, () => program.helpInformation());
}
