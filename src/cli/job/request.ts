import type { JobRequest, Timing } from "../../client/publish.js";
import { pyStr } from "../../python-compat/builtins.js";
import { parseInput, yamlifyArg } from "../../yaml/arguments.js";
import { splitAmongFunctions, unparsedNames } from "../arguments.js";
import { parseDuration } from "../duration.js";
import { EXIT, Exit, usageError } from "../exit.js";
import { readTarget } from "../target-options.js";
import type { JobLine } from "./options.js";

/** `-d` needs neither target nor function. */
function wordsOf(line: JobLine): string[] {
  if (!line.isGiven("doc")) return line.words;
  const [target = "*", ...rest] = line.words;
  const names = rest[0] === "sys.doc" ? rest.slice(1) : rest;
  if (names.length > 1) throw usageError("You can only get documentation for one method at one time.");
  return [target, "sys.doc", ...names];
}

export function readTiming(line: JobLine): Timing {
  // The client reads the config's `timeout` itself, and tells it from one that the user chose.
  const timeoutSeconds = line.number("timeout", "number", { fromConfig: false }) ?? 0;
  const within = line.value("deliver_within", { fromConfig: false });
  return {
    timeoutSeconds: timeoutSeconds > 0 ? timeoutSeconds : undefined,
    deliverWithinSeconds: within === undefined ? undefined : parseDuration("--deliver-within", pyStr(within)),
  };
}

export function readRequest(line: JobLine): JobRequest {
  const [target, fun = line.isGiven("preview_target") ? "" : undefined, ...words] = wordsOf(line);
  if (target === undefined || fun === undefined) {
    process.stdout.write(line.helpText());
    const fault =
      target === undefined ? "Cannot execute command without defining a target." : "Incomplete options passed.";
    throw new Exit(EXIT.incomplete, `\n${fault}\n`);
  }
  const noParse = unparsedNames(line.text("no_parse"));
  const functions = fun.split(",");
  const argsOfEach = () =>
    splitAmongFunctions(words, functions.length, line.text("args_separator") ?? ",").map((each) =>
      parseInput(each, noParse),
    );
  const yaml = (name: "metadata" | "return_kwargs" | "module_executors" | "executor_opts") => {
    const value = line.value(name);
    return typeof value === "string" ? yamlifyArg(value) || undefined : value;
  };
  return {
    ...readTarget(line, target),
    ...(functions.length > 1 ? { fun: functions, arg: argsOfEach() } : { fun, arg: parseInput(words, noParse) }),
    returner: line.text("return"),
    options: {
      ret_config: line.text("return_config"),
      ret_kwargs: yaml("return_kwargs"),
      module_executors: yaml("module_executors"),
      executor_opts: yaml("executor_opts"),
      metadata: yaml("metadata"),
      start_event: line.flag("start_event") || undefined,
    },
    ...readTiming(line),
  };
}
