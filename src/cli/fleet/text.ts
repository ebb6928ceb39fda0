import type { FleetTable, MinionRow, Run, StateNote, Status } from "../../fleet/report.js";
import {
  countConditions,
  duration,
  headline,
  plural,
  runResult,
  span,
  stateLabel,
  statusOf,
} from "../../fleet/report.js";
import { visible } from "../../util/visible-text.js";
import type { Color, Style } from "../output/style.js";

const NOTHING = "-";
/** A longer value shifts its own row, and does not widen the column for all. */
const MAX_COLUMN_CHARS = 48;
const COLORS: Record<string, Color | undefined> = {
  down: "magenta",
  failed: "lightRed",
  drift: "lightYellow",
  stale: "cyan",
  ok: "green",
} satisfies Partial<Record<Status, Color>>;

const HEADINGS = [
  "MINION",
  "STATUS",
  "PORTS",
  "SEEN",
  "ADDRESS",
  "VERSION",
  "RUNNING",
  "HIGHSTATE",
  "TOOK",
  "CHANGED",
  "FAILED",
  "STATES",
];

const timeOf = (at: number) => new Date(at).toISOString().replace(/T(.*)\.\d+Z/, " $1");

/** Pads the columns, and colours the second. Every cell may hold a minion's text. */
function aligned(rows: string[][], style: Style): string[] {
  const cells = rows.map((row) => row.map(visible));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, { length }] of row.entries()) {
      widths[column] = Math.max(widths[column] ?? 0, length > MAX_COLUMN_CHARS ? 0 : length);
    }
  }
  return cells.map((row) => {
    const padded = row.map((cell, column) => {
      const [text, color] = [cell.padEnd(widths[column] ?? 0), column === 1 && COLORS[cell]];
      return color ? style.paint(color, text) : text;
    });
    return padded.join("  ").trimEnd();
  });
}

/** With `failedSince`, a failure in that time is named even if a later highstate has passed. */
export function formatTable(rows: MinionRow[], table: FleetTable, style: Style, failedSince = Infinity): string {
  const ago = (at: number | undefined) => (at === undefined ? "never" : `${span(table.now - at)} ago`);
  function states({ highstate, drift, earlierFailure }: MinionRow): string {
    const notes = [];
    if (earlierFailure && earlierFailure.at >= failedSince) {
      notes.push(`failed ${ago(earlierFailure.at)}: ${headline(earlierFailure)}`);
    } else if (highstate && (!highstate.ok || (highstate.changed > 0 && !drift))) {
      notes.push(`${highstate.ok ? "changed" : "failed"}: ${headline(highstate)}`);
    }
    if (drift) notes.push(`${runResult(drift)} ${ago(drift.at)}: ${headline(drift)}`);
    return notes.join("; ");
  }
  const cells = rows.map((row) => {
    const { highstate, running } = row;
    const counts = highstate?.error === undefined ? highstate : undefined;
    return [
      row.id,
      statusOf(row, table),
      row.publishPort ? (row.requestPort ? "both" : "publish") : row.requestPort ? "request" : "none",
      ago(row.disconnectedAt ?? row.lastSeenAt),
      row.address ?? NOTHING,
      row.version ?? NOTHING,
      running ? `${running.fun} ${span(table.now - running.at)}` : NOTHING,
      ago(highstate?.at),
      ...(counts
        ? [duration(counts.durationMs), `${counts.changed}`, `${counts.failed}`]
        : [NOTHING, NOTHING, NOTHING]),
      states(row),
    ];
  });
  return aligned([HEADINGS, ...cells], style).join("\n");
}

export function summaryLine(table: FleetTable, shown: number): string {
  const { all, down, failed, drift, stale, none, running } = countConditions(table);
  const total = `${shown < all ? `${shown} of ` : ""}${plural(all, "minion")}`;
  const highstates = `${failed} failed, ${drift} drifted, ${stale} older than ${span(table.staleMs)}, ${none} never run`;
  return `${total}: ${all - down} up, ${down} down, ${running} running a job. Highstates: ${highstates}.`;
}

function stateLines(run: Run): string[] {
  const lines = (verb: string, notes: StateNote[], count: number) => [
    ...notes.map((note) => {
      const where = note.id === undefined ? "" : ` (${[note.fun, note.sls].filter(Boolean).join(" in ")})`;
      return `${verb}: ${stateLabel(note)}${where}${note.comment ? `: ${note.comment}` : ""}`;
    }),
    ...(count > notes.length ? [`${verb}: ${count - notes.length} more`] : []),
  ];
  if (run.error !== undefined) return [run.error];
  const changes = lines(run.test ? "would change" : "changed", run.changedStates, run.changed);
  return [...lines("failed", run.failedStates, run.failed), ...changes];
}

export function formatHistory({ id, history, disconnectedAt }: MinionRow, style: Style): string {
  const { runs = [], jobs = [] } = history ?? {};
  const events = [
    ...runs.map((run) => {
      const counts = `${plural(run.total, "state")}, ${run.changed} changed, ${run.failed} failed, ${duration(run.durationMs)}`;
      const kind = `${run.fun}${run.test ? " (test)" : ""}`;
      const cells = [runResult(run), kind, run.by, run.jid, run.error === undefined ? counts : ""];
      return { at: run.at, cells, notes: stateLines(run) };
    }),
    ...jobs
      .filter(({ jid }) => !runs.some((run) => run.jid === jid))
      .map(({ at, state, fun, user, jid }) => ({ at, cells: [state, fun, user, jid], notes: [] })),
    ...(disconnectedAt ? [{ at: disconnectedAt, cells: ["down", "disconnected"], notes: [] }] : []),
  ].sort((a, b) => b.at - a.at);
  if (events.length === 0) return `${visible(id)} has no recent runs or jobs.`;
  const lines = aligned(
    events.map(({ at, cells }) => [timeOf(at), ...cells]),
    style,
  );
  const body = events.flatMap(({ notes }, index) => [lines[index], ...notes.map((note) => `    ${visible(note)}`)]);
  return [`History of ${visible(id)}, in UTC:`, ...body].join("\n");
}
