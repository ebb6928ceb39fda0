import { appendFileSync, writeFileSync } from "node:fs";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { stripEnd } from "../python-compat/text.js";
import type { Dict, Value } from "../python-compat/value.js";
import { errorMessage } from "../util/errors.js";
import { visible } from "../util/visible-text.js";
import type { CommandLine } from "./command-line.js";
import { usageError, warn } from "./exit.js";
import { formatNested } from "./output/nested.js";
import type * as Outputters from "./output/outputters.js";
import { Style } from "./output/style.js";
import { hideStatus } from "./status-line.js";

export const OUTPUT_OPTIONS = {
  output: ["--out <format>", "nested, highstate, json, yaml, txt, raw, pprint or quiet", "--output"],
  output_indent: ["--out-indent <spaces>", "for json and yaml; -1 is the most compact", "--output-indent"],
  output_file: ["--out-file <file>", "write the results there", "--output-file"],
  output_file_append: ["--out-file-append", "keep what the file holds", "--output-file-append"],
  no_color: ["--no-color", "no colour, as with NO_COLOR", "--no-colour"],
  force_color: ["--force-color", "colour even in a pipe", "--force-colour"],
  state_output: [
    "--state-output <mode>",
    "full, terse, mixed, changes or filter; add _id to show ids for names",
    "--state_output",
  ],
  state_verbose: ["--state-verbose <True|False>", "False hides states that changed nothing", "--state_verbose"],
  state_output_diff: ["--output-diff", "the same as --state-verbose False"],
};

/** Programs read these, and need each id exactly as it is. */
const EXACT_OUTPUTTERS = new Set(["json", "yaml", "raw", "pprint", "newline_values_only"]);

type OutputLine = CommandLine<keyof typeof OUTPUT_OPTIONS>;

function outputOptions(line: OutputLine, jobKwargs: Dict): Outputters.OutputOptions {
  const { raw } = line.config;
  const setting = (name: string, byDefault: boolean) => pyTruthy(raw.get(name) ?? byDefault);
  const results = (name: string) => {
    const value = jobKwargs.get(name) ?? raw.get(`state_output_${name}`) ?? [];
    return Array.isArray(value) ? value.map(pyStr) : pyStr(value).split(",");
  };
  const toTerminal = Boolean(process.stdout.isTTY) && line.text("output_file") === undefined;
  const wantsColor = !process.env.NO_COLOR && !line.flag("no_color") && setting("color", toTerminal);
  return {
    style: new Style({ color: line.flag("force_color") || wantsColor, minionColors: !setting("strip_colors", true) }),
    indent: line.value("output_indent") === "pretty" ? "pretty" : line.number("output_indent"),
    states: {
      mode: (line.text("state_output") ?? "full").toLowerCase(),
      verbose: line.flag("state_verbose", true) && !line.flag("state_output_diff"),
      profile: setting("state_output_profile", true),
      percentages: setting("state_output_pct", false),
      tabular: setting("state_tabular", false),
      exclude: results("exclude"),
      terse: results("terse"),
    },
  };
}

/** Loaded on first use, since most commands print only `nested`. */
const otherOutputters = () => import("./output/outputters.js");

/** Prints results in the chosen format and place, and messages on standard output. */
export class Printer {
  /** The outputter that the user asked for. */
  readonly chosen: string | undefined;
  readonly #options: Outputters.OutputOptions;
  readonly #file: string | undefined;

  /** Opens the output file now, so that a bad path is refused before a job is sent. */
  static async open(line: OutputLine, jobKwargs: Dict = new Map()): Promise<Printer> {
    const printer = new Printer(line, jobKwargs);
    const { chosen } = printer;
    if (chosen !== undefined && !(await otherOutputters()).isOutputter(chosen)) {
      warn(`there is no outputter "${chosen}"; using nested`);
    }
    return printer;
  }

  private constructor(line: OutputLine, jobKwargs: Dict) {
    this.chosen = line.text("output");
    this.#options = outputOptions(line, jobKwargs);
    this.#file = line.text("output_file");
    try {
      if (this.#file) writeFileSync(this.#file, "", { flag: line.flag("output_file_append") ? "a" : "w" });
    } catch (error) {
      throw usageError(`cannot write --out-file: ${errorMessage(error)}`);
    }
  }

  /** `suggested` is the outputter that suits the data. As in Salt, any choice but `highstate` overrules it. */
  async show(data: Value, suggested?: string, failed = false): Promise<void> {
    const outputter = (this.chosen === "highstate" ? undefined : this.chosen) ?? suggested ?? "nested";
    const text =
      outputter === "nested"
        ? stripEnd(formatNested(data, this.#options.style, { failed }))
        : (await otherOutputters()).formatOutput(data, outputter, this.#options, failed);
    if (text === "") return;
    hideStatus();
    if (this.#file === undefined) process.stdout.write(`${text}\n`);
    else appendFileSync(this.#file, `${text}\n`);
  }

  /** An id as the results should hold it: exact for programs, and for people with hidden characters escaped. */
  readonly name = (id: string): string => (this.isForPrograms ? id : visible(id));

  get isForPrograms(): boolean {
    return EXACT_OUTPUTTERS.has(this.chosen ?? "");
  }

  /** Results by id, under their `name`. */
  byName(results: Iterable<readonly [id: string, result: Value]>): Dict {
    const named: Dict = new Map();
    for (const [id, result] of results) {
      // An id can spell out the escape of another, and must not take its place.
      let name = this.name(id);
      while (named.has(name)) name += " ";
      named.set(name, result);
    }
    return named;
  }

  get style(): Style {
    return this.#options.style;
  }

  say(text: string): void {
    hideStatus();
    process.stdout.write(`${this.style.safe(text)}\n`);
  }
}
