import { availableParallelism, cpus, loadavg, totalmem } from "node:os";
import { InvalidArgumentError } from "commander";

const loadAtStart = loadavg()[0];

/** Three significant digits, or the whole number. */
export function figure(number) {
  return number.toLocaleString("en-US", number >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

export function markdownTable(header, rows) {
  return [header, header.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |\n`).join("");
}

export function machineLine() {
  const hardware = `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB`;
  const run = `Load average at the start: ${loadAtStart.toFixed(1)}. The run took ${Math.round(process.uptime())} s.`;
  return `${hardware}, Node ${process.versions.node}. ${run}\n`;
}

/** Progress goes to stderr, so that stdout is only Markdown. */
export function progress(text) {
  console.error(`[${Math.round(process.uptime())} s] ${text}`);
}

/** Checks with their evidence. One that fails makes the exit code 1. */
export class Checklist {
  #rows = [];

  add(check, passed, evidence) {
    this.#rows.push([check, evidence, passed ? "pass" : "**FAIL**"]);
    progress(`${passed ? "pass" : "FAIL"}: ${check}: ${evidence}`);
    if (!passed) process.exitCode = 1;
  }

  print() {
    console.log(`${markdownTable(["Check", "Measured", "Result"], this.#rows)}\n${machineLine()}`);
  }
}

/** Parses a command-line option. */
export function positiveNumber(text) {
  if (Number.isFinite(Number(text)) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("Expected a positive number.");
}

/** Parses a command-line option. */
export function count(text) {
  if (Number.isInteger(positiveNumber(text))) return Number(text);
  throw new InvalidArgumentError("Expected a whole number.");
}
