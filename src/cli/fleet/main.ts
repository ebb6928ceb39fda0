import { expandTarget } from "../../client/target.js";
import { askMaster } from "../../control/client.js";
import { CONDITIONS, type FleetTable, type MinionRow } from "../../fleet/report.js";
import { compareText } from "../../python-compat/text.js";
import { type CommandLine, type OptionName, readCommandLine, SHARED_OPTIONS } from "../command-line.js";
import { EXIT, Exit, usageError } from "../exit.js";
import { Style } from "../output/style.js";
import { readTarget, TARGET_OPTIONS } from "../target-options.js";
import { formatJson } from "./json.js";
import { formatHistory, formatTable, summaryLine } from "./text.js";

const UNIT_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };

const FILTERS = {
  failed: ["--failed", "its last highstate failed"],
  since: ["--since <time>", "with --failed: any highstate failed in that time, such as 12h"],
  stale: ["--stale <time>", "it has had no highstate for that long, such as 2h, or never"],
  drift: ["--drift", "its last highstate had test=True, and would change something"],
  down: ["--down", "it is not connected to the publish port"],
};

const OUTPUT = {
  history: ["--history", "also each minion's recent runs and jobs"],
  output: ["--out <format>", "table or json", "--output"],
  no_color: ["--no-color", "no colour, as with NO_COLOR", "--no-colour"],
};

export const BRINE_FLEET = {
  name: "brine-fleet",
  saltName: "brine-fleet",
  usage: "[options] [target] | serve [--port <number>]",
  description:
    "Shows each minion's connections, running job and last highstate, and sends no job. " +
    '"serve" shows the same as a live page on loopback.',
  examples: [
    "brine-fleet",
    "brine-fleet --failed --since 12h",
    "brine-fleet --stale 2h -G os:Debian",
    "brine-fleet --history web1",
    "brine-fleet serve",
  ],
  options: {
    "Show only a minion for which one of these holds": FILTERS,
    Targets: TARGET_OPTIONS,
    Output: OUTPUT,
    "For serve": { port: ["--port <number>", "the port on 127.0.0.1 (default: a free one)"] },
    Options: { config_dir: SHARED_OPTIONS.config_dir },
  },
};

type Line = CommandLine<OptionName<typeof BRINE_FLEET.options>>;

/** The master's config has `output` and the like for Salt's own commands. */
const TYPED = { fromConfig: false };

const namesOf = <Options extends object>(options: Options) => Object.keys(options) as (keyof Options)[];

export async function main(argv: string[]): Promise<number> {
  const line = readCommandLine(BRINE_FLEET, argv);
  const [word, extra] = line.words;
  if (extra !== undefined) throw usageError(`there can be only one target; quote a glob, or use -L: ${extra}`);
  const hasTargetFlag = namesOf(TARGET_OPTIONS).some((name) => line.isGiven(name));
  if (word === "serve" && !hasTargetFlag) return serve(line);
  if (line.isGiven("port")) throw usageError("--port goes with serve");
  if (word === undefined && hasTargetFlag) throw usageError("the target is missing");
  const format = line.text("output", TYPED) ?? "table";
  if (format !== "table" && format !== "json") throw usageError(`--out takes table or json, not ${format}`);
  const [sinceMs, staleMs] = [readTime(line, "since"), readTime(line, "stale")];
  if (sinceMs !== undefined && !line.isGiven("failed")) throw usageError("--since goes with --failed");

  const target = word === undefined ? {} : await expandTarget(line.config, readTarget(line, word));
  const detail = line.isGiven("history") ? "history" : format === "json" ? "full" : "brief";
  const table = await askMaster<FleetTable>(line.config, "fleet", { ...target, detail });
  if (word !== undefined && table.minions.length === 0) throw new Exit(EXIT.noReturn, "No minions matched the target.");
  table.staleMs = staleMs ?? table.staleMs;

  const failedSince = sinceMs === undefined ? undefined : table.now - sinceMs;
  const lastFailureAt = (row: MinionRow) =>
    (CONDITIONS.failed(row) ? row.highstate : row.earlierFailure)?.at ?? -Infinity;
  const filters = [
    line.isGiven("failed") &&
      (failedSince === undefined ? CONDITIONS.failed : (row: MinionRow) => lastFailureAt(row) >= failedSince),
    staleMs !== undefined && ((row: MinionRow) => CONDITIONS.stale(row, table) || CONDITIONS.none(row)),
    line.isGiven("drift") && CONDITIONS.drift,
    line.isGiven("down") && CONDITIONS.down,
  ].filter((filter) => filter !== false);
  const rows = table.minions.filter((row) => filters.length === 0 || filters.some((holds) => holds(row)));
  rows.sort((a, b) => compareText(a.id, b.id));

  if (format === "json") {
    process.stdout.write(`${formatJson(rows, table)}\n`);
    return 0;
  }
  const color = Boolean(process.stdout.isTTY) && !process.env.NO_COLOR && !line.isGiven("no_color");
  const style = new Style({ color, minionColors: false });
  const blocks = rows.length === 0 ? [] : [formatTable(rows, table, style, failedSince)];
  for (const row of rows) if (row.history) blocks.push(formatHistory(row, style));
  process.stdout.write(`${[...blocks, summaryLine(table, rows.length)].join("\n\n")}\n`);
  return 0;
}

/** Reads `90s`, `2h` or `1d12h`. */
function readTime(line: Line, name: "since" | "stale"): number | undefined {
  const text = line.value(name, TYPED)?.toString().toLowerCase();
  if (text === undefined) return undefined;
  if (!/^(\d+(\.\d+)?[smhdw])+$/.test(text)) {
    throw usageError(`--${name} takes a time with its unit, such as 90s, 30m, 2h or 7d, not '${text}'`);
  }
  const parts = [...text.matchAll(/([\d.]+)(\w)/g)];
  return parts.reduce((sum, [, number, unit = ""]) => sum + Number(number) * (UNIT_MS[unit] ?? 0), 0);
}

async function serve(line: Line): Promise<number> {
  const stray = [...namesOf(FILTERS), ...namesOf(OUTPUT)].some((name) => line.isGiven(name));
  if (stray) throw usageError("serve takes only --port and -c; the page has its own filters");
  const port = line.number("port", "integer", TYPED) ?? 0;
  if (port < 0 || port > 65_535) throw usageError(`--port takes a number from 1 to 65535, not ${port}`);
  const { servePage } = await import("./server.js");
  process.stdout.write(`${await servePage(line.config, port)}\n`);
  process.stderr.write("Open this address in a browser. Whoever has it can see the fleet, until Ctrl-C.\n");
  return 0;
}
