import { Session } from "../../client/session.js";
import { askMaster } from "../../control/client.js";
import { sortArguments } from "../../yaml/arguments.js";
import { ARGUMENT_OPTIONS, unparsedNames } from "../arguments.js";
import { LOG_LEVEL_OPTION, readCommandLine, SHARED_OPTIONS } from "../command-line.js";
import { EXIT, warn } from "../exit.js";
import { chooseLogin, LOGIN_OPTIONS } from "../login.js";
import { OUTPUT_OPTIONS, Printer } from "../printer.js";
import { DELIVERY_RUNNERS } from "./delivery.js";
import { JOB_RUNNERS } from "./jobs.js";
import { MANAGE_RUNNERS } from "./manage.js";
import { needsSaltRun, type Runner, RunnerArguments } from "./runner.js";
import { stateEvent } from "./state-event.js";

const AUDIT_TIMEOUT_MS = 1000;
const RUNNERS = new Map<string, Runner>(
  Object.entries({ ...JOB_RUNNERS, ...DELIVERY_RUNNERS, ...MANAGE_RUNNERS, "state.event": stateEvent }),
);

export const BRINE_RUN = {
  name: "brine-run",
  saltName: "salt-run",
  usage: "[options] <runner> [arguments]",
  description: `Answers questions about jobs and minions, as salt-run does. Its runners: ${[...RUNNERS.keys()].join(", ")}. For any other, use salt-run.`,
  examples: [
    "brine-run manage.down",
    "brine-run manage.why 'web*'",
    "brine-run jobs.list_jobs search_function='state.*'",
    "brine-run jobs.lookup_jid 20260131140000123456",
    "brine-run jobs.delivery 20260131140000123456",
    "brine-run state.event 'salt/job/*/ret/*' pretty=True",
  ],
  options: {
    Running: {
      timeout: ["-t, --timeout <seconds>", "for runners that ask the minions (default: 5)"],
      doc: ["-d, --doc", "describe the runners and their arguments", "--documentation"],
      quiet: ["--quiet", "print no result"],
      ...ARGUMENT_OPTIONS,
    },
    Output: OUTPUT_OPTIONS,
    "External authentication, for runners that ask the minions": LOGIN_OPTIONS,
    Options: { ...SHARED_OPTIONS, ...LOG_LEVEL_OPTION },
  },
};

function describeRunners(prefix: string): void {
  const matching = [...RUNNERS].filter(([name]) => name.startsWith(prefix));
  if (matching.length === 0) throw needsSaltRun(prefix, `-d ${prefix}`);
  for (const [name, { parameters, help }] of matching)
    process.stdout.write(`${name}(${parameters.join(", ")})\n    ${help}\n\n`);
}

export async function main(argv: string[]): Promise<number> {
  const line = readCommandLine(BRINE_RUN, argv);
  const [fun, ...words] = line.words;
  if (fun === undefined || line.isGiven("doc")) {
    describeRunners(fun ?? "");
    return 0;
  }
  const runner = RUNNERS.get(fun);
  if (!runner) throw needsSaltRun(fun, fun);
  const args = new RunnerArguments(fun, runner.parameters, sortArguments(words, unparsedNames(line.text("no_parse"))));
  const { config } = line;
  // These runners also answer while the master is down, and for users who may not open its control socket.
  await askMaster(config, "audit-runner", { fun, words }, AUDIT_TIMEOUT_MS).catch(() => {});
  const printer = await Printer.open(line);
  const result = await runner.run(args, {
    config,
    timeoutSeconds: line.number("timeout", "number"),
    openSession: async () => new Session(config, warn, await chooseLogin(line)),
    names: printer,
  });
  if (result && !line.flag("quiet")) await printer.show(result.data, result.outputter);
  return result?.incomplete ? EXIT.failed : 0;
}
