import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";

const LOG_INTERVAL_MS = 60_000;
/** Anyone can send a clear request, so those cannot use up the lines of the minions. */
const MAX_LINES_PER_INTERVAL = { clear: 10, aes: 20 };
/** The grain is the minion's own text, so no more than this of it becomes a label. */
const RELEASE = /^\d{4}\.\d{1,2}(?!\d)/;

/** The id of a clear request is only a claim. */
export type NoteUnknownCommand = (enc: "aes" | "clear", cmd: string, id: string | undefined, address: string) => void;

/** Makes it visible when minions ask for something that Brine lacks, as those of a newer Salt may. */
export function reportUnknownCommands(
  { log, metrics }: Pick<Runtime, "log" | "metrics">,
  saltVersionOf: (id: string) => unknown,
): NoteUnknownCommand {
  const help = "Requests for a command that Brine does not know, by the Salt release of the minion.";
  const total = metrics.counter("brine_unknown_commands_total", help, ["release"]);
  let logged = { since: 0, subjects: new Set<string>() };
  return (enc, cmd, id, address) => {
    const version = id === undefined ? undefined : saltVersionOf(id);
    const release = (typeof version === "string" && RELEASE.exec(version)?.[0]) || "unknown";
    total.labels(release).inc();

    const now = performance.now();
    if (now - logged.since > LOG_INTERVAL_MS) logged = { since: now, subjects: new Set() };
    const subject = `${enc} ${release} ${clipped(cmd)}`;
    if (logged.subjects.has(subject) || logged.subjects.size >= MAX_LINES_PER_INTERVAL[enc]) return;
    logged.subjects.add(subject);
    const facts = { cmd: clipped(cmd), enc, id: clipped(id), release, address };
    log.warn(facts, "a request names a command that Brine does not know; a newer Brine may know it");
  };
}
