// One state's result, as the `highstate` outputter shows it in full or on one line.
import { pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { lengthOf, strip, stripStart } from "../../python-compat/text.js";
import type { Dict, Value } from "../../python-compat/value.js";
import type { Color, Style } from "./style.js";
import { wrapText } from "./text-wrap.js";

/** The data is not what a state run returns, so it is shown nested. */
export class NotStateData extends Error {}

export const VALUE_COLUMN = 14;
const VALUE_MARGIN = " ".repeat(VALUE_COLUMN);
const WARNING_WIDTH = 80 - VALUE_COLUMN;

/** Salt's `state_*` options. */
export interface StateOptions {
  /** `full`, `terse`, `mixed`, `changes` or `filter`, each also with `_id`. */
  mode: string;
  /** False hides states that succeeded without a change. */
  verbose: boolean;
  profile: boolean;
  percentages: boolean;
  tabular: boolean;
  /** For `filter`: the results (`True`, `False`, `None`) to leave out, and those to show on one line. */
  exclude: string[];
  terse: string[];
}

interface StateResult {
  module: string;
  id: string;
  name: string;
  fun: string;
  fields: Dict;
  color: Color;
}

export function required(fields: Dict, name: string): Value {
  const value = fields.get(name);
  if (value === undefined) throw new NotStateData(`a state has no ${name}`);
  return value;
}

function warningsOf(fields: Dict): string | undefined {
  const warnings = fields.get("warnings");
  if (warnings === undefined) return undefined;
  return Array.isArray(warnings) ? warnings.map((warning) => pyStr(warning)).join("\n") : pyStr(warnings);
}

function commentOf(fields: Dict): string {
  const comment = strip(pyStr(required(fields, "comment"))).replaceAll("\n", `\n${VALUE_MARGIN}`);
  const data = fields.get("data");
  if (data === undefined) return comment;
  if (data instanceof Map)
    return comment + [...data].map(([key, item]) => `\n\t\t${pyStr(key)}: ${pyStr(item)}`).join("");
  return comment + (Array.isArray(data) ? data : [data]).map((item) => ` ${pyStr(item)}`).join("");
}

/** `changes` is ready for the terminal. */
export function fullBlock(state: StateResult, changes: string, style: Style, profile: boolean): string[] {
  const { fields, color } = state;
  const row = (label: string, text: string) => `    ${style.paint(color, `${label.padStart(8)}: ${text}`)}`;
  const lines = [
    style.paint(color, "----------"),
    row("ID", state.id),
    row("Function", `${state.module}.${state.fun}`),
  ];
  if (state.name !== state.id) lines.push(row("Name", state.name));
  lines.push(row("Result", pyStr(required(fields, "result"))), row("Comment", commentOf(fields)));
  if (profile && fields.has("start_time")) {
    const duration = fields.has("duration") ? pyStr(required(fields, "duration")) : "";
    lines.push(row("Started", pyStr(required(fields, "start_time"))), row("Duration", duration && `${duration} ms`));
  }
  lines.push(`${style.start(color)}     Changes:   ${changes}${style.end}`);
  const warnings = warningsOf(fields);
  if (warnings !== undefined) {
    const text = stripStart(wrapText(warnings, WARNING_WIDTH).join(`\n${VALUE_MARGIN}`));
    lines.push(`   ${style.paint("lightRed", ` Warnings: ${text}`)}`);
  }
  return lines;
}

function verdictOf(fields: Dict): string {
  const result = required(fields, "result");
  if (result === false) return "Failed";
  if (result === null) return "Differs";
  return pyTruthy(required(fields, "changes")) ? "Changed" : "Clean";
}

export function terseLine(state: StateResult, style: Style, options: StateOptions): string {
  const { fields, color } = state;
  const warnings = warningsOf(fields);
  const warning = warnings === undefined ? "" : style.paint("lightRed", `Warnings:\n${warnings}`);
  const timed = options.profile && fields.has("start_time");
  const [started, duration = ""] = timed ? ["start_time", "duration"].map((name) => pyStr(required(fields, name))) : [];
  if (!options.tabular) {
    const timing = timed ? ` - Started: ${started} - Duration: ${duration} ms` : "";
    const text = ` Name: ${state.name} - Function: ${state.module}.${state.fun} - Result: ${verdictOf(fields)}${timing}`;
    return `${warning} ${style.paint(color, text)}`;
  }
  const gap = (text: string, width: number) => " ".repeat(Math.max(0, width - lengthOf(text)));
  const timing = timed ? `${started} [${gap(duration, 7)}${duration} ms] ` : "";
  const fun = `${gap(state.module, 10)}${state.module}.${state.fun}${gap(state.fun, 10)}`;
  const text = `${timing}${fun} ${verdictOf(fields).padEnd(7)}   Name: ${state.name}`;
  return (warning && `${warning}\n`) + style.paint(color, text);
}
