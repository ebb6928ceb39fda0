import { pyStr } from "../../python-compat/builtins.js";
import { sortedEntries, splitLines, stripEnd } from "../../python-compat/text.js";
import type { Value } from "../../python-compat/value.js";
import { visible } from "../../util/visible-text.js";
import { formatHighstate } from "./highstate.js";
import { formatJson } from "./json.js";
import { formatNested } from "./nested.js";
import { formatPretty } from "./pprint.js";
import type { StateOptions } from "./state-block.js";
import type { Color, Style } from "./style.js";
import { formatYaml } from "./yaml.js";

export interface OutputOptions {
  style: Style;
  /** `--out-indent`; `pretty` comes only from the config file, and sorts JSON's keys. */
  indent?: number | "pretty";
  states: StateOptions;
}

/** Undefined when the data has not the shape that this outputter is for. */
type Outputter = (data: Value, options: OutputOptions, failed: boolean) => string | undefined;

const KEY_FOLDERS = new Map<Value, { heading: string; headingColor: Color; color: Color }>([
  ["local", { heading: "Local Keys:", headingColor: "lightMagenta", color: "magenta" }],
  ["minions", { heading: "Accepted Keys:", headingColor: "lightGreen", color: "green" }],
  ["minions_denied", { heading: "Denied Keys:", headingColor: "lightMagenta", color: "magenta" }],
  ["minions_pre", { heading: "Unaccepted Keys:", headingColor: "lightRed", color: "red" }],
  ["minions_rejected", { heading: "Rejected Keys:", headingColor: "lightBlue", color: "blue" }],
]);

const key: Outputter = (data, { style }) => {
  if (!(data instanceof Map)) return undefined;
  const lines: string[] = [];
  for (const [folder, keys] of sortedEntries(data) ?? []) {
    const section = KEY_FOLDERS.get(folder);
    if (section === undefined) return undefined;
    lines.push(style.paint(section.headingColor, section.heading));
    const details = Array.isArray(keys) ? new Map(keys.map((id) => [id, null])) : keys;
    if (!(details instanceof Map)) return undefined;
    for (const [id, detail] of sortedEntries(details) ?? []) {
      const name = visible(pyStr(id));
      lines.push(style.paint(section.color, detail === null ? name : `${name}:  ${pyStr(detail)}`));
    }
  }
  return lines.join("\n");
};

const txt: Outputter = (data, { style }) => {
  if (!(data instanceof Map)) return style.safe(typeof data === "string" ? data : formatPretty(data));
  const linesOf = (value: Value) => (typeof value === "string" ? splitLines(value) : [pyStr(value)]);
  return style.safe(
    [...data].flatMap(([id, value]) => linesOf(value).map((line) => `${pyStr(id)}: ${line}\n`)).join(""),
  );
};

const json: Outputter = (data, { indent = 4 }) => {
  if (indent === "pretty") return formatJson(data, { indent: 4, sortKeys: true });
  return formatJson(data, indent < 0 ? {} : { indent });
};

const noReturn: Outputter = (data, { style }) => {
  if (!(data instanceof Map)) return undefined;
  const reason = (text: Value) => splitLines(pyStr(text)).map((line) => style.paint("red", `    ${line}`));
  return [...data].flatMap(([id, text]) => [`${style.paint("cyan", pyStr(id))}:`, ...reason(text)]).join("\n");
};

const valuesOnly: Outputter = (data, { style }) =>
  data instanceof Map ? style.safe([...data.values()].flat().map(pyStr).join("\n")) : undefined;

const OUTPUTTERS = new Map<string, Outputter>([
  ["highstate", (data, { style, states }) => formatHighstate(data, style, states)],
  ["json", json],
  ["key", key],
  ["newline_values_only", valuesOnly],
  ["no_return", noReturn],
  ["pprint", (data) => formatPretty(data)],
  ["quiet", () => ""],
  ["raw", (data, { style }) => style.safe(pyStr(data))],
  ["text", txt],
  ["txt", txt],
  ["yaml", (data, { indent }) => formatYaml(data, typeof indent === "number" ? indent : undefined)],
]);

export const isOutputter = (name: string): boolean => name === "nested" || OUTPUTTERS.has(name);

/** The text to print, without a final newline. Data that the named outputter cannot show is shown nested. */
export function formatOutput(data: Value, outputter: string, options: OutputOptions, failed = false): string {
  return stripEnd(OUTPUTTERS.get(outputter)?.(data, options, failed) ?? formatNested(data, options.style, { failed }));
}
