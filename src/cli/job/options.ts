import { ARGUMENT_OPTIONS } from "../arguments.js";
import { type CommandLine, LOG_LEVEL_OPTION, type OptionName, SHARED_OPTIONS } from "../command-line.js";
import { LOGIN_OPTIONS } from "../login.js";
import { OUTPUT_OPTIONS } from "../printer.js";
import { TARGET_OPTIONS } from "../target-options.js";

const options = {
  "Targets (a glob on ids, unless)": TARGET_OPTIONS,
  "Which of them, and when": {
    preview_target: ["--preview-target", "list the minions that match, and send nothing"],
    subset: ["--subset <count>", "run on that many, picked at random"],
    batch: ["-b, --batch <size>", "run on that many at a time: 10, or 25%", "--batch-size"],
    batch_wait: ["--batch-wait <seconds>", "pause after each return, before its place is filled"],
    failhard: ["--failhard", "end a batch run at the first minion that fails or falls silent"],
    max_failures: ["--max-failures <count>", "end a batch run once that many have failed or are silent: 3, or 5%"],
    batch_safe_limit: ["--batch-safe-limit <count>", "switch to batches when that many minions match"],
    batch_safe_size: ["--batch-safe-size <size>", "the size of those batches (default: 8)"],
  },
  Waiting: {
    timeout: ["-t, --timeout <seconds>", "then ask silent minions whether the job still runs (default: 5)"],
    async: ["--async", "print the job id and leave; with -b, the master runs the batches"],
    deliver_within: ["--deliver-within <time>", "minions that are away get the job if they connect by then: 30m, 8h"],
    static: ["-s, --static", "print all returns as one document, at the end"],
    progress: ["-p, --progress", "a progress bar and a summary, in place of the returns"],
    verbose: ["-v, --verbose", "print the job id, and name minions in the summary"],
    show_jid: ["--show-jid", "print the job id"],
    cli_summary: ["--summary", "count the returns at the end"],
    hide_timeout: ["--hide-timeout", "as in Salt, silent minions are shown all the same"],
  },
  "An earlier job, in place of a target and a function": {
    follow: ["--follow <jid>", "print its returns so far, and wait for the rest"],
    retry: ["--retry <jid>", "send it anew to the minions on which it did not run"],
  },
  "The job": {
    ...ARGUMENT_OPTIONS,
    args_separator: ["--args-separator <text>", "between the arguments of several functions (default: a comma)"],
    doc: ["-d, --doc", "print the minions' documentation of a module or function", "--documentation"],
    metadata: ["--metadata <yaml>", "stored with the job and its returns"],
    return: ["--return <returners>", "also send the returns there"],
    return_config: ["--return_config <name>", "another configuration of that returner"],
    return_kwargs: ["--return_kwargs <yaml>", "settings for that returner"],
    module_executors: ["--module-executors <yaml>", "executors for the minions to use"],
    executor_opts: ["--executor-opts <yaml>", "their settings"],
    start_event: ["--start-event", "minions of Salt 3008 fire an event when they start the job"],
  },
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
    "brine --async -b 10% --max-failures 3 'web*' state.apply",
    "brine --async --deliver-within 8h 'laptop*' state.apply",
    "brine --follow 20260131140000123456",
    "brine web1 test.ping,test.echo , hello",
  ],
  options,
};

export type JobLine = CommandLine<OptionName<typeof options>>;
