import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { askMaster, type ControlArgs, type MasterPlace } from "../../control/client.js";
import { checkLines, type Verdict, whyNot } from "../../observability/checks.js";
import { BrineError, errorCode, errorMessage } from "../../util/errors.js";
import { visible, visibleJson } from "../../util/visible-text.js";

const WAIT_POLL_MS = 100;
const SHORTEST_ASK_MS = 1000;
const PHASE_CHANGE_TIMEOUT_MS = 90_000;

const indent = (line: string) => `  ${line}`;

type Status = Record<string, unknown> & { ready: boolean; checks: Verdict["checks"] };

export async function status(config: MasterPlace, json: boolean): Promise<void> {
  const report = await askMaster<Status>(config, "status");
  if (json) {
    console.log(visibleJson(JSON.stringify(report, null, 2)));
  } else {
    const { checks, ...sections } = report;
    const lines = [...outline(sections), "checks:", ...checkLines({ ok: report.ready, checks }).map(indent)];
    console.log(lines.map(visible).join("\n"));
  }
  process.exitCode = report.ready ? 0 : 1;
}

/** Any section as indented `name: value` lines, so that a part of the master need not know how it is shown. */
function outline(value: object): string[] {
  return Object.entries(value).flatMap(([key, item]) => {
    const label = Array.isArray(value) ? "-" : `${key}:`;
    if (item === null || typeof item !== "object") return [`${label} ${item ?? "none"}`];
    const [first, ...rest] = outline(item);
    if (first === undefined) return [`${label} none`];
    return Array.isArray(value) ? [`- ${first}`, ...rest.map(indent)] : [label, ...[first, ...rest].map(indent)];
  });
}

/** The master need not be running yet when this starts. */
export async function waitUntilReady(config: MasterPlace, timeoutSeconds: number): Promise<void> {
  const deadline = performance.now() + timeoutSeconds * 1000;
  let reason: string;
  do {
    try {
      const askMs = Math.max(SHORTEST_ASK_MS, deadline - performance.now());
      const verdict = await askMaster<Verdict>(config, "readiness", {}, askMs);
      if (verdict.ok) return;
      reason = whyNot(verdict);
    } catch (error) {
      if (errorCode(error) === "CONTROL_DENIED") throw error;
      reason = errorMessage(error);
    }
    await sleep(WAIT_POLL_MS);
  } while (performance.now() < deadline);
  throw new BrineError("MASTER_NOT_READY", `the master is not ready after ${timeoutSeconds} s: ${reason}`);
}

export async function forgetRoot(config: MasterPlace, path: string): Promise<void> {
  const { forgotten } = await askMaster<{ forgotten: string[] }>(config, "forget-root", { path: resolve(path) });
  for (const each of forgotten) console.log(`forgot ${visible(each)}`);
}

export async function changePhase(
  config: MasterPlace,
  command: "drain" | "resume",
  args: ControlArgs = {},
): Promise<void> {
  const { phase } = await askMaster<{ phase: string }>(config, command, args, PHASE_CHANGE_TIMEOUT_MS);
  console.log(`phase: ${phase}`);
}
