import { type Context, createContext, Script } from "node:vm";
import { MatchError } from "./match-error.js";

const MAX_ATTEMPTS = 4;

let sandbox: { context: Context; script: Script } | undefined;
let limited = false;

/**
 * Runs `work`, and interrupts it after `limitMs`; a script's timeout is Node's only way to stop a running RegExp.
 * An interruption skips `finally` blocks and `work` may be run again, so it must only compute.
 */
export function withTimeLimit<Result>(limitMs: number, work: () => Result): Result {
  if (limited) return work();
  sandbox ??= { context: createContext(), script: new Script("work()") };
  sandbox.context.work = work;
  limited = true;
  try {
    for (let attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
      const before = process.cpuUsage();
      try {
        return sandbox.script.runInContext(sandbox.context, { timeout: Math.ceil(limitMs) });
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
      }
      // The timeout counts wall time. On a starved or paused host the pattern is not to blame.
      const { user, system } = process.cpuUsage(before);
      if ((user + system) / 1000 >= limitMs / 2) break;
    }
    throw new MatchError("TARGET_TOO_SLOW", `matching took longer than ${limitMs} ms`);
  } finally {
    limited = false;
    sandbox.context.work = undefined;
  }
}
