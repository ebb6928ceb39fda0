import { pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { numberOf, splitLines, stripEnd } from "../../python-compat/text.js";
import type { Dict, Value } from "../../python-compat/value.js";
import { formatNested } from "./nested.js";
import { formatPretty } from "./pprint.js";
import { fullBlock, NotStateData, required, type StateOptions, terseLine, VALUE_COLUMN } from "./state-block.js";
import { StateTotals, summaryLines } from "./state-summary.js";
import type { Color, Style } from "./style.js";

const ORCHESTRATION_NAMES: Value[] = ["state.orch", "state.orchestrate", "state.sls"];
const NO_RUN_ORDER =
  "The State execution failed to record the order in which all states were executed. The state return missing data is:";

/** A runner's result wraps the hosts in one or more envelopes. */
function unwrap(data: Value): Value {
  let inner = data;
  for (const envelope of ["return", "data"])
    if (inner instanceof Map && inner.has(envelope)) inner = required(inner, envelope);
  const only = inner instanceof Map && inner.size === 1 ? [...inner.values()][0] : undefined;
  const result = only instanceof Map && only.has("jid") && only.has("fun") ? only.get("return") : undefined;
  return result instanceof Map ? (result.get("data") ?? inner) : inner;
}

function countState(totals: StateTotals, fields: Dict): void {
  const result = fields.get("result");
  totals.all++;
  if (result === true) totals.succeeded++;
  else if (result === false) totals.failed++;
  else if (result === null) totals.pending++;
  const duration = fields.get("duration");
  const ms = (typeof duration === "string" ? Number.parseFloat(duration) : Number(numberOf(duration))) || 0;
  if (fields.has("__parallel__")) totals.longestParallelMs = Math.max(totals.longestParallelMs, ms);
  else totals.serialMs += ms;
}

function formOf(result: Value, changed: boolean, options: StateOptions): "full" | "terse" | "hidden" {
  const { mode } = options;
  if (mode.startsWith("filter")) {
    if (options.terse.includes(pyStr(result))) return "terse";
    return options.exclude.includes(pyStr(result)) ? "hidden" : "full";
  }
  if (mode.startsWith("mixed")) return result === false ? "full" : "terse";
  if (mode.startsWith("changes")) return pyTruthy(result) && !changed ? "terse" : "full";
  return mode.startsWith("terse") ? "terse" : "full";
}

interface Shown {
  text: string;
  changed: boolean;
}

class StateReport {
  readonly #style: Style;
  readonly #options: StateOptions;

  constructor(style: Style, options: StateOptions) {
    this.#style = style;
    this.#options = options;
  }

  hosts(wrapped: Value, depth: number): string {
    const data = unwrap(wrapped);
    if (data === null || typeof data === "string") return this.#style.safe(pyStr(data));
    if (!(data instanceof Map) || [...data.keys()].some((host) => typeof host !== "string")) {
      throw new NotStateData("not a map of hosts");
    }
    const isOrchestration = [...data.keys()].filter((host) => pyStr(host).endsWith("_master")).length === 1;
    return [...data]
      .filter(([host]) => !(isOrchestration && host === "retcode"))
      .map(([host, result]) => this.#host(pyStr(host), result, depth).text)
      .join("\n");
  }

  #host(host: string, result: Value, depth: number): Shown {
    const style = this.#style;
    const under = (color: Color, lines: string[], changed: boolean) => ({
      text: [style.paint(color, `${host}:`), ...lines].join("\n"),
      changed,
    });
    if (result instanceof Map) return under(...this.#states(host, result, depth));
    if (Array.isArray(result)) {
      const errors = result.map((error) => style.paint("lightRed", `----------\n    ${pyStr(error)}`));
      return under("lightRed", [`    ${style.paint("lightRed", "Data failed to compile:")}`, ...errors], false);
    }
    const isShown = ["string", "boolean", "bigint"].includes(typeof result) || Number.isInteger(result);
    if (!isShown) return under("green", [], false);
    const lines = splitLines(pyStr(result)).map((line) => style.paint("green", `    ${line}`));
    return under("cyan", lines, true);
  }

  #states(host: string, states: Dict, depth: number): [color: Color, lines: string[], changed: boolean] {
    const [style, options] = [this.#style, this.#options];
    const lines: string[] = [];
    const ran: [string, Dict][] = [];
    for (const [tag, fields] of states) {
      if (!(fields instanceof Map)) continue;
      if (tag !== "changes" && fields.size > 0 && !fields.has("__run_num__"))
        lines.unshift(NO_RUN_ORDER, formatPretty(fields));
      if (fields.has("result")) ran.push([pyStr(tag), fields]);
    }
    const runOrder = ([, fields]: [string, Dict]) => Number(numberOf(fields.get("__run_num__")) ?? 0);
    ran.sort((left, right) => runOrder(left) - runOrder(right));

    const totals = new StateTotals();
    let hostColor: Color = "green";
    for (const [tag, fields] of ran) {
      const result = required(fields, "result");
      const changes = this.#changes(fields, depth);
      countState(totals, fields);
      if (changes.changed) totals.changed++;
      if (!options.verbose && pyTruthy(result) && !changes.changed) continue;

      let color: Color = changes.changed ? "cyan" : "green";
      if (result === false || result === null) hostColor = color = result === false ? "red" : "lightYellow";
      const parts = tag.split("_|-");
      const [module = "", id = "", name = "", fun] = parts;
      if (fun === undefined) throw new NotStateData("not a state's tag");
      const state = { module, id, name: options.mode.endsWith("_id") ? id : name, fun, fields, color };
      const form = formOf(result, changes.changed, options);
      if (form === "terse") lines.push(terseLine({ ...state, fun: parts.at(-1) ?? fun }, style, options));
      if (form !== "full") continue;
      lines.push(...fullBlock(state, changes.text, style, options.profile));
      if (fields.has("warnings")) totals.warned++;
    }
    return [hostColor, [...lines, ...summaryLines(host, totals, style, options)], totals.changed > 0];
  }

  #changes(fields: Dict, depth: number): Shown {
    const changes = required(fields, "changes");
    const shift = (lines: string[], columns: number) => lines.map((line) => " ".repeat(columns) + line).join("\n");
    if (ORCHESTRATION_NAMES.includes(fields.get("name") ?? null)) {
      return { text: shift(`\n${this.hosts(changes, depth + 1)}`.split("\n"), VALUE_COLUMN * depth), changed: true };
    }
    if (!pyTruthy(changes)) return { text: "", changed: false };
    if (!(changes instanceof Map))
      return { text: this.#style.safe(`Invalid Changes data: ${pyStr(changes)}`), changed: true };
    const hosts = changes.get("out") === "highstate" ? changes.get("ret") : undefined;
    if (!(hosts instanceof Map)) {
      return { text: `\n${stripEnd(formatNested(changes, this.#style, { indent: VALUE_COLUMN }))}`, changed: true };
    }
    const shown = [...hosts].map(([host, result]) => this.#host(pyStr(host), result, 1));
    return {
      text: shown.map(({ text }) => `\n${shift(splitLines(text), VALUE_COLUMN)}`).join(""),
      changed: shown.some(({ changed }) => changed),
    };
  }
}

/** Undefined when the data is not what a state run returns. */
export function formatHighstate(data: Value, style: Style, options: StateOptions): string | undefined {
  try {
    return new StateReport(style, options).hosts(data, 1);
  } catch (error) {
    if (error instanceof NotStateData) return undefined;
    throw error;
  }
}
