import type { Session } from "../../client/session.js";
import type { Config } from "../../config/config.js";
import { pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { numberOf } from "../../python-compat/text.js";
import type { Dict, Value } from "../../python-compat/value.js";
import { BrineError } from "../../util/errors.js";
import { splitAtCommas } from "../arguments.js";
import { usageError } from "../exit.js";
import type { Printer } from "../printer.js";

export interface RunnerContext {
  config: Config;
  /** `-t`, for runners that publish. */
  timeoutSeconds: number | undefined;
  openSession(): Promise<Session>;
  /** For the ids in a result. */
  names: Pick<Printer, "name" | "byName">;
}

interface RunnerResult {
  data: Value;
  outputter?: string;
  /** Answers are missing from it, as standard error has said, so the command fails. */
  incomplete?: boolean;
}

export interface Runner {
  help: string;
  /** In the order that Salt's runner takes them. */
  parameters: string[];
  run(args: RunnerArguments, context: RunnerContext): Promise<RunnerResult | undefined>;
}

export function needsSaltRun(what: string, example: string): BrineError {
  return new BrineError("NEEDS_SALT_RUN", `${what} is not built into brine-run`, {
    remedy: `Stock "salt-run ${example}" works with a Brine master.`,
  });
}

/** A runner's arguments by name, however they were given. */
export class RunnerArguments {
  readonly #values: Dict;

  constructor(
    readonly fun: string,
    parameters: string[],
    { positional, named }: { positional: Value[]; named: Dict },
  ) {
    const takes = `${fun} takes ${parameters.join(", ") || "no arguments"}`;
    if (positional.length > parameters.length) throw usageError(`too many arguments: ${takes}`);
    const unknown = [...named.keys()].find((name) => !parameters.includes(pyStr(name)));
    if (unknown !== undefined) throw usageError(`unknown argument '${pyStr(unknown)}': ${takes}`);
    this.#values = new Map([...positional.map((value, at) => [parameters[at] ?? null, value] as const), ...named]);
  }

  value(name: string): Value | undefined {
    return this.#values.get(name) ?? undefined;
  }

  text(name: string): string | undefined {
    const value = this.value(name);
    return value === undefined ? undefined : pyStr(value);
  }

  requiredText(name: string): string {
    const text = this.text(name);
    if (text === undefined) throw usageError(`${this.fun} needs a ${name}`);
    return text;
  }

  /** A list, or text with commas. */
  texts(name: string): string[] | undefined {
    const value = this.value(name);
    if (value === undefined) return undefined;
    if (Array.isArray(value)) return value.map(pyStr);
    return splitAtCommas(pyStr(value));
  }

  flag(name: string, byDefault = false): boolean {
    return pyTruthy(this.value(name) ?? byDefault);
  }

  /** For a flag that destroys something, which a stray word must not switch on. */
  strictFlag(name: string): boolean {
    const text = this.text(name) ?? "False";
    if (/^(true|false)$/i.test(text)) return /^t/i.test(text);
    throw usageError(`${name} must be True or False, not '${text}'. To name minions, write tgt=${text}`);
  }

  number(name: string): number | undefined {
    const value = this.value(name);
    const number = Number(numberOf(value));
    if (value !== undefined && Number.isNaN(number)) throw usageError(`${name} must be a number`);
    return value === undefined ? undefined : number;
  }
}
