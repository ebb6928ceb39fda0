import { ARGUMENT_OPTIONS } from "../arguments.js";
import { type CommandLine, LOG_LEVEL_OPTION, type OptionName, SHARED_OPTIONS } from "../command-line.js";
import { LOGIN_OPTIONS } from "../login.js";
import { OUTPUT_OPTIONS } from "../printer.js";
import { TARGET_OPTIONS } from "../target-options.js";

const WAITING = {
  timeout: {
    flags: "-t, --timeout <seconds>",
    help: "then ask silent minions whether the job still runs (default: 5)",
  },
  async: { flags: "--async", help: "print the job id and leave; with -b, the master runs the batches" },
  static: { flags: "-s, --static", help: "print all returns as one document, at the end" },
  progress: { flags: "-p, --progress", help: "a progress bar and a summary, in place of the returns" },
  verbose: { flags: "-v, --verbose", help: "print the job id, and name minions in the summary" },
  show_jid: { flags: "--show-jid", help: "print the job id" },
  cli_summary: { flags: "--summary", help: "count the returns at the end" },
  hide_timeout: { flags: "--hide-timeout", help: "as in Salt, silent minions are shown all the same" },
};

const CHOOSING = {
  preview_target: { flags: "--preview-target", help: "list the minions that match, and send nothing" },
  subset: { flags: "--subset <count>", help: "run on that many, picked at random" },
  batch: { flags: "-b, --batch <size>", help: "run on that many at a time: 10, or 25%", aliases: ["--batch-size"] },
  batch_wait: { flags: "--batch-wait <seconds>", help: "pause after each return, before its place is filled" },
  failhard: { flags: "--failhard", help: "end a batch run at the first minion that fails or falls silent" },
  batch_safe_limit: { flags: "--batch-safe-limit <count>", help: "switch to batches when that many minions match" },
  batch_safe_size: { flags: "--batch-safe-size <size>", help: "the size of those batches (default: 8)" },
};

const JOB = {
  ...ARGUMENT_OPTIONS,
  args_separator: {
    flags: "--args-separator <text>",
    help: "between the arguments of several functions (default: a comma)",
  },
  doc: {
    flags: "-d, --doc",
    help: "print the minions' documentation of a module or function",
    aliases: ["--documentation"],
  },
  metadata: { flags: "--metadata <yaml>", help: "stored with the job and its returns" },
  return: { flags: "--return <returners>", help: "also send the returns there" },
  return_config: { flags: "--return_config <name>", help: "another configuration of that returner" },
  return_kwargs: { flags: "--return_kwargs <yaml>", help: "settings for that returner" },
  module_executors: { flags: "--module-executors <yaml>", help: "executors for the minions to use" },
  executor_opts: { flags: "--executor-opts <yaml>", help: "their settings" },
  start_event: { flags: "--start-event", help: "minions of Salt 3008 fire an event when they start the job" },
};

const options = {
  "Targets (a glob on ids, unless)": TARGET_OPTIONS,
  "Which of them, and when": CHOOSING,
  Waiting: WAITING,
  "The job": JOB,
  Output: OUTPUT_OPTIONS,
  "External authentication": LOGIN_OPTIONS,
  Options: { ...SHARED_OPTIONS, ...LOG_LEVEL_OPTION },
};

export const BRINE = {
  name: "brine",
  saltName: "salt",
  usage: "[options] '<target>' <function> [arguments]",
  description: "Runs a function on minions and prints what they return, as salt does.",
  examples: [
    "brine '*' test.ping",
    "brine -G os:Debian cmd.run 'uptime' --out=txt",
    "brine -C 'web* and not web1' state.apply test=True --state-output=changes",
    "brine -b 10% --failhard '*' service.restart nginx",
    "brine web1 test.ping,test.echo , hello",
  ],
  options,
};

export type JobLine = CommandLine<OptionName<typeof options>>;
