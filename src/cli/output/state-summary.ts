import type { StateOptions } from "./state-block.js";
import type { Style } from "./style.js";

export class StateTotals {
  succeeded = 0;
  failed = 0;
  /** Would change, in a run with `test=True`. */
  pending = 0;
  /** Every state, also one whose result is none of the three. */
  all = 0;
  changed = 0;
  warned = 0;
  serialMs = 0;
  longestParallelMs = 0;
}

/** As Python formats a float: an exact half goes to the even digit, where `toFixed` goes up. */
function fixed(value: number, digits: number): string {
  const isExactHalf = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  const cut = value.toFixed(digits + 1).slice(0, -1);
  return isExactHalf && Number(cut.at(-1)) % 2 === 0 ? cut : value.toFixed(digits);
}

export function summaryLines(host: string, totals: StateTotals, style: Style, options: StateOptions): string[] {
  const { failed, pending, changed, warned, all } = totals;
  const widest = Math.max(totals.succeeded, failed, pending, warned);
  const width = "Succeeded: ".length + (all === 0 ? 0 : String(widest).length);
  const rule = "-".repeat(width);
  const count = (label: string, value: number | string) =>
    `${label}: ${String(value).padStart(width - label.length - 2)}`;
  const percent = (part: number) => fixed((part / all) * 100, 2).replace(/0$/, "");
  const succeeded = totals.succeeded + pending;
  const failedColor = failed > 0 ? "red" : "cyan";

  const notes = [];
  if (pending > 0) notes.push(style.paint("lightYellow", `unchanged=${pending}`));
  if (changed > 0) notes.push(style.paint("green", `changed=${changed}`));
  const lines = [
    style.paint("cyan", `\nSummary for ${host}\n${rule}`),
    style.paint("green", count("Succeeded", succeeded)) + (notes.length > 0 ? ` (${notes.join(", ")})` : ""),
    style.paint(failedColor, count("Failed", failed)),
  ];
  if (options.percentages && all > 0) {
    lines.push(style.paint("green", count("Success %", percent(succeeded))));
    lines.push(style.paint(failedColor, count("Failure %", percent(failed))));
  }
  if (warned > 0) lines.push(style.paint("lightRed", count("Warnings", warned)));
  lines.push(style.paint("cyan", `${rule}\nTotal states run: ${String(all).padStart(width - 7)}`));
  if (options.profile) {
    const totalMs = totals.serialMs + totals.longestParallelMs;
    const [time, unit] = totalMs > 999 ? [totalMs / 1000, "s"] : [totalMs, "ms"];
    lines.push(style.paint("cyan", `Total run time: ${fixed(time, 3).padStart(width - 5)} ${unit}`));
  }
  return lines;
}
