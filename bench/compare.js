// npm run bench: stock Salt and Brine on the same configuration, driven by the same simulated minions.
import { Option, program } from "commander";
import { describeRequests, recordHighstate } from "./lib/highstate.js";
import { benchSite, contenders } from "./lib/masters.js";
import { count, figure, machineLine, markdownTable, progress } from "./lib/report.js";
import { ROWS } from "./lib/rows.js";
import { openTree } from "./lib/tree.js";
import { Trial } from "./lib/trial.js";

const MASTERS = ["stock", "brine"];
const DIFFERENCES_SHOWN = 10;

const options = program
  .name("npm run bench --")
  .description("Compares Brine with the newest stock Salt master, and prints Markdown.")
  .option("--minions <count>", "simulated minions, for the rows that need no tree", count, 1000)
  .option("--tree <dir>", "measure this tree in place of the sample, and by default only its rows")
  .addOption(new Option("--rows <name...>", "only these rows").choices(Object.keys(ROWS)))
  .addOption(new Option("--master <name>", "only this master").choices(MASTERS))
  .option("--profile <dir>", "write a CPU profile of Brine there; it slows Brine down")
  .parse()
  .opts();

const isChosen = ([name, row]) => options.rows?.includes(name) ?? (options.tree === undefined || "setup" in row);
const rows = Object.entries(ROWS).filter(isChosen);

async function prepareTree() {
  if (!rows.some(([, row]) => row.setup)) return undefined;
  const tree = await openTree(options.tree);
  if (tree.leftOut.length > 0) progress(`Left out of the tree's options: ${tree.leftOut.join(", ")}`);
  if (!rows.some(([, row]) => row.needsHighstate)) return tree;
  progress("Recording a real minion's highstate");
  return { ...tree, highstate: await recordHighstate(tree) };
}

/** Each setup gets a master of its own. */
async function runRows(name, contender, tree) {
  const results = new Map();
  for (const setup of new Set(rows.map(([, row]) => row.setup))) {
    const trial = new Trial(await benchSite(tree?.setups[setup]), contender, options.minions, setup && tree);
    let hasFailed = true;
    try {
      for (const [rowName, row] of rows.filter(([, row]) => row.setup === setup)) {
        results.set(row, await row.measure(trial));
        await trial.checkFleet();
        progress(`${contender.title}, ${rowName}: ${figure(results.get(row).value)} ${row.unit}`);
      }
      if (options.profile) await trial.site.master.stop();
      hasFailed = false;
    } finally {
      await trial.site.close({ showOutput: hasFailed });
    }
  }
  return { name, title: contender.title, results };
}

/** So that a ratio follows from the figures as they are printed. */
const asPrinted = (number) => Number(figure(number).replaceAll(",", ""));

function summaryTable(runs) {
  const compared = runs.length === MASTERS.length;
  const brine = runs.find(({ name }) => name === "brine");
  const header = [
    ...["Work", ...runs.map(({ title }) => title)],
    ...(compared ? ["Times less"] : []),
    ...(brine ? ["Brine's main thread", "Cache hits in Brine"] : []),
  ];
  const cellsOf = ([, row]) => {
    const values = runs.map(({ results }) => results.get(row).value);
    const mainThreadMs = brine?.results.get(row).details?.mainThreadMs;
    return [
      ...[row.title, ...values.map((value) => `${figure(value)} ${row.unit}`)],
      ...(compared ? [figure(asPrinted(values[0]) / asPrinted(values[1]))] : []),
      ...(brine ? [mainThreadMs === undefined ? "" : `${figure(mainThreadMs)} ms`, row.cached ?? ""] : []),
    ];
  };
  return markdownTable(header, rows.map(cellsOf));
}

function detailTable(runs) {
  const header = ["Work", "Operations", "Wall, s", "p99, ms", "PSS after, MiB", "Generator's CPU, ms each"];
  const lines = rows.flatMap(([, row]) => {
    const all = runs.map(({ results }) => results.get(row).details);
    if (all[0] === undefined) return [];
    const cell = (read) => all.map((details) => figure(read(details))).join("; ");
    const columns = [(d) => d.wallMs / 1000, (d) => d.p99Ms, (d) => d.memoryMiB, (d) => d.generatorMs];
    return [[row.title, figure(all[0].operations), ...columns.map(cell)]];
  });
  const order = runs.length > 1 ? "In each cell below, Salt comes first and Brine second.\n\n" : "";
  return lines.length === 0 ? "" : `${order}${markdownTable(header, lines)}\n`;
}

/** A master that is faster because it answers something else must not pass. */
function comparison([stock, brine]) {
  const pairs = rows.flatMap(([, row]) => {
    const [its, ours] = [stock, brine].map((run) => run?.results.get(row).answers);
    if (!its || !ours) return [];
    const asked = new Set([...its.keys(), ...ours.keys()]);
    return [...asked].map((what) => ({ what: `${row.title}: ${what}`, isSame: its.get(what) === ours.get(what) }));
  });
  if (pairs.length === 0) return "";
  const different = pairs.filter(({ isSame }) => !isSame);
  const total = `${figure(pairs.length)} pillar keys and file answers of the tree`;
  if (different.length === 0) return `Both masters gave the same data, in all ${total}.\n\n`;
  process.exitCode = 1;
  const examples = different.slice(0, DIFFERENCES_SHOWN).map(({ what }) => `- ${what}\n`);
  return `**The masters gave different data**, in ${figure(different.length)} of ${total}:\n\n${examples.join("")}\n`;
}

function introduction(tree) {
  return [
    rows.some(([, row]) => !row.setup) && `${figure(options.minions)} simulated minions.`,
    tree && `The tree has ${tree.minions.length} minions of its own.`,
    "CPU is that of the master's whole process tree, for each operation.",
    tree?.highstate && `A highstate is ${describeRequests(tree.highstate)}.`,
  ]
    .filter(Boolean)
    .join("\n");
}

const all = await contenders({ profileDir: options.profile });
const tree = await prepareTree().catch((error) => program.error(`error: ${error.message}`));
const runs = [];
for (const name of options.master ? [options.master] : MASTERS) runs.push(await runRows(name, all[name], tree));
console.log(`${introduction(tree)}\n\n${summaryTable(runs)}\n${comparison(runs)}${detailTable(runs)}${machineLine()}`);
