import { pyStr } from "../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { errorMessage } from "../util/errors.js";
import type { Packable } from "../wire/codec.js";
import type { FunctionCall, FunctionHost } from "./functions.js";
import type { Load } from "./session.js";

const KEYWORDS_MARK = "__kwarg__";
const RETCODE_NO_SUCH_FUNCTION = 254;

type Result = { return: Packable; retcode: number; success: boolean; out?: string };

/** Runs a job's function, or each of several, and gives the fields of its `_return`. */
export async function runJob(minion: FunctionHost, job: Dict): Promise<Load> {
  const [fun = null, arg = []] = [job.get("fun"), job.get("arg")];
  const echoed = { fun, fun_args: arg, user: job.get("user"), metadata: job.get("metadata") };
  if (!Array.isArray(fun)) return { ...(await runFunction(minion, fun, arg)), ...echoed };
  const results: [Value, Result][] = [];
  for (const [index, name] of fun.entries()) {
    results.push([name, await runFunction(minion, name, (Array.isArray(arg) && arg[index]) || [])]);
  }
  const byFunction = (field: "return" | "retcode" | "success") =>
    new Map(results.map(([name, result]) => [name, result[field]]));
  return { return: byFunction("return"), retcode: byFunction("retcode"), success: byFunction("success"), ...echoed };
}

async function runFunction(minion: FunctionHost, fun: Value, arg: Value): Promise<Result> {
  const name = pyStr(fun);
  const run = minion.findFunction(name);
  if (!run) {
    return { return: `'${name}' is not available.`, retcode: RETCODE_NO_SUCH_FUNCTION, success: false, out: "nested" };
  }
  const call: FunctionCall = { minion, args: [], kwargs: new Map(), retcode: 0 };
  for (const item of Array.isArray(arg) ? arg : [arg]) {
    if (isDict(item) && item.has(KEYWORDS_MARK)) call.kwargs = new Map([...call.kwargs, ...item]);
    else call.args.push(item);
  }
  call.kwargs.delete(KEYWORDS_MARK);
  try {
    const value = await run(call);
    return { return: value ?? null, retcode: call.retcode, success: call.retcode === 0, out: call.out };
  } catch (error) {
    return { return: `ERROR executing '${name}': ${errorMessage(error)}`, retcode: 1, success: false, out: "nested" };
  }
}
