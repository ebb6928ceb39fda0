// How a command ends: its status, and one line on standard error for whatever went wrong.
import { BrineError, errorCode, errorMessage } from "../util/errors.js";
import { visible } from "../util/visible-text.js";
import { hideStatus } from "./status-line.js";

/** Salt's numbers. */
export const EXIT = { failed: 1, noReturn: 2, incomplete: 42, usage: 64, unavailable: 69, noPermission: 77 } as const;

export const NO_ANSWER = "ERROR: Not every target answered";

const STATUS_OF_CODE = new Map<string, number>([
  ["MASTER_NOT_RUNNING", EXIT.unavailable],
  ["MASTER_NOT_ANSWERING", EXIT.unavailable],
  ["MASTER_UNREACHABLE", EXIT.unavailable],
  ["MASTER_STILL_STARTING", EXIT.unavailable],
  ["MASTER_LOST", EXIT.unavailable],
  ["REQUEST_UNANSWERED", EXIT.unavailable],
  ["KEY_NOT_READABLE", EXIT.noPermission],
  ["EVENT_BUS_DENIED", EXIT.noPermission],
  ["CONTROL_DENIED", EXIT.noPermission],
  ["JOB_NOT_PERMITTED", EXIT.noPermission],
  ["EACCES", EXIT.noPermission],
]);

/** Ends the command with `status`, after printing the message as it is. */
export class Exit extends Error {
  constructor(
    readonly status: number,
    message = "",
  ) {
    super(message);
  }
}

let commandName = "brine";

export function warn(message: string): void {
  hideStatus();
  process.stderr.write(`${commandName}: ${visible(message)}\n`);
}

export function usageError(message: string): Exit {
  return new Exit(EXIT.usage, `${commandName}: error: ${visible(message)}\nTry "${commandName} --help".`);
}

function report(error: unknown): number {
  if (error instanceof Exit) {
    if (error.message) process.stderr.write(`${error.message}\n`);
    return error.status;
  }
  const code = errorCode(error);
  if (code === undefined) throw error; // A bug: its stack is wanted.
  const remedy = error instanceof BrineError ? error.remedy : undefined;
  const message = errorMessage(error).replaceAll("\n", "; ");
  warn(remedy ? `${message.replace(/\.$/, "")}. ${remedy}` : message);
  return STATUS_OF_CODE.get(code) ?? EXIT.failed;
}

export async function runCommand(name: string, main: (argv: string[]) => Promise<number>): Promise<void> {
  commandName = name;
  let cannotWrite = false;
  for (const stream of [process.stdout, process.stderr]) {
    // A reader that has seen enough is no reason to leave a batch half done.
    stream.on("error", (error) => {
      if (errorCode(error) === "EPIPE" || cannotWrite) return;
      cannotWrite = true;
      warn(`cannot write the output: ${errorMessage(error)}`);
      process.exitCode ||= EXIT.failed;
    });
  }
  const status = await main(process.argv.slice(2)).catch(report);
  process.exitCode = status || process.exitCode;
}
