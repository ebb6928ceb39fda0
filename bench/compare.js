// npm run bench: stock Salt and Brine on the same configuration, driven by the same simulated minions.
import { Option, program } from "commander";
import { benchSite, contenders } from "./lib/masters.js";
import { count, figure, machineLine, markdownTable, progress } from "./lib/report.js";
import { ROWS } from "./lib/rows.js";
import { Trial } from "./lib/trial.js";

const MASTERS = ["stock", "brine"];

const options = program
  .name("npm run bench --")
  .description("Compares Brine with the newest stock Salt master, and prints Markdown.")
  .option("--minions <count>", "simulated minions", count, 1000)
  .addOption(new Option("--rows <name...>", "only these rows").choices(Object.keys(ROWS)))
  .addOption(new Option("--master <name>", "only this master").choices(MASTERS))
  .option("--profile <dir>", "write a CPU profile of Brine there; it slows Brine down")
  .parse()
  .opts();

const rows = Object.entries(ROWS).filter(([name]) => options.rows?.includes(name) ?? true);

async function runRows(contender) {
  const trial = new Trial(await benchSite(), contender, options.minions);
  const results = new Map();
  try {
    for (const [name, row] of rows) {
      results.set(row, await row.measure(trial));
      await trial.checkFleet();
      progress(`${contender.title}, ${name}: ${figure(results.get(row).value)} ${row.unit}`);
    }
    await trial.site.master.stop();
  } finally {
    await trial.site.close({ showOutput: results.size < rows.length });
  }
  return { title: contender.title, results };
}

function summaryTable(runs) {
  const compared = runs.length === MASTERS.length;
  const header = ["Work", ...runs.map(({ title }) => title), ...(compared ? ["Times less", "Target"] : [])];
  const cellsOf = ([, row]) => {
    const values = runs.map(({ results }) => results.get(row).value);
    const ratio = values[0] / values[1];
    const verdict = [figure(ratio), `${row.target}, ${ratio >= row.target ? "met" : "**missed**"}`];
    return [row.title, ...values.map((value) => `${figure(value)} ${row.unit}`), ...(compared ? verdict : [])];
  };
  return markdownTable(header, rows.map(cellsOf));
}

function detailTable(runs) {
  const header = ["Work", "Master", "Operations", "Wall, s", "p99, ms", "PSS after, MiB", "Generator's CPU, ms each"];
  const lines = rows.flatMap(([, row]) =>
    runs.flatMap(({ title, results }) => {
      const { details } = results.get(row);
      if (details === undefined) return [];
      const { operations, wallMs, p99Ms, memoryMiB, generatorMs } = details;
      return [[row.title, title, ...[operations, wallMs / 1000, p99Ms, memoryMiB, generatorMs].map(figure)]];
    }),
  );
  return lines.length === 0 ? "" : `${markdownTable(header, lines)}\n`;
}

const all = await contenders({ profileDir: options.profile });
const runs = [];
for (const name of options.master ? [options.master] : MASTERS) runs.push(await runRows(all[name]));
console.log(`${figure(options.minions)} simulated minions. CPU is that of the master's whole process tree.\n`);
console.log(`${summaryTable(runs)}\n${detailTable(runs)}${machineLine()}`);
