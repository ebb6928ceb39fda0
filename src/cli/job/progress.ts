// What a terminal shows while a job runs: a line of counts, and each state as it ends.
import type { JobCounts } from "../../client/job-targets.js";
import { pyStr, pyTruthy } from "../../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../../python-compat/value.js";
import { visible } from "../../util/visible-text.js";
import type { Color, Style } from "../output/style.js";
import { hideStatus, showStatus } from "../status-line.js";

/** A job that ends sooner shows no line. */
const QUIET_MS = 1000;
const REDRAW_MS = 200;
const MAX_TEXT_CHARS = 160;

function elapsed(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

/** Keeps the line of counts up to date, until the function that it gives is called. */
export function showProgress(count: () => JobCounts): () => void {
  const startedAt = performance.now();
  const timer = setInterval(() => {
    const ms = performance.now() - startedAt;
    if (ms < QUIET_MS) return;
    const { returned, failed, running, waiting, silent } = count();
    const counts = `${returned} returned, ${failed} failed, ${running} running, ${waiting} waiting`;
    showStatus(`[${elapsed(ms)}] ${counts}${silent > 0 ? `, ${silent} silent` : ""}`);
  }, REDRAW_MS).unref();
  return () => {
    clearInterval(timer);
    hideStatus();
  };
}

/** The minion chooses this text, so it gets one short line. */
function excerpt(value: Value | undefined): string {
  const text = pyStr(value ?? "").trim();
  return visible(text.slice(0, MAX_TEXT_CHARS)) + (text.length > MAX_TEXT_CHARS ? "..." : "");
}

function outcomeOf(state: Dict): [word: string, color: Color] {
  if (state.get("result") === null) return ["would change", "lightYellow"];
  if (!pyTruthy(state.get("result"))) return ["failed", "red"];
  return pyTruthy(state.get("changes")) ? ["changed", "cyan"] : ["ok", "green"];
}

/** `data` is that of a minion's event under `state_events`. */
export function showState(style: Style, id: string, data: Dict): void {
  const [state, total] = [data.get("ret"), data.get("len")];
  if (!isDict(state)) return;
  const number = state.get("__run_num__");
  const place = typeof number === "number" && typeof total === "number" ? ` [${number + 1}/${total}]` : "";
  const [outcome, color] = outcomeOf(state);
  const comment = outcome === "failed" ? `: ${excerpt(state.get("comment"))}` : "";
  const name = excerpt(state.get("__id__") ?? state.get("name"));
  hideStatus();
  process.stderr.write(`${visible(id)}${place} ${style.paint(color, outcome)} ${name}${comment}\n`);
}
