import { useMemo, useState } from "preact/hooks";
import type { Filter, FleetTable, MinionRow } from "../../../fleet/report.js";
import { countConditions, duration, FILTERS, headline, span, stateLabel, statusOf } from "../../../fleet/report.js";
import { visible } from "../../../util/visible-text.js";
import { Grid } from "./grid.js";
import { Badge, Chips, count, type Mark, When } from "./marks.js";

const WORST_FIRST = ["failed", "down", "drift", "stale", "running", "none", "ok"] as const;
const ROWS_AT_ONCE = 50;
const COMMONEST_FAILURES = 5;

interface Props {
  table: FleetTable;
  search: string;
  selected: string | undefined;
  onOpen(id: string): void;
  onSearch(text: string): void;
}

export function markOf(row: MinionRow, table: FleetTable): Mark {
  const status = statusOf(row, table);
  return row.running && (status === "ok" || status === "none") ? "running" : status;
}

/** Why a minion's last highstate failed: its first failed states, or an error. */
function failures({ highstate }: MinionRow): string[] {
  return highstate?.error === undefined ? (highstate?.failedStates.map(stateLabel) ?? []) : [highstate.error];
}

export function FleetView({ table, search, selected, onOpen, onSearch }: Props) {
  const [filter, setFilter] = useState<Filter>("all");
  const entries = useMemo(
    () =>
      table.minions.map((row) => {
        const words = [row.id, row.address, row.version, row.os, row.running?.fun, ...failures(row)];
        return { id: row.id, mark: markOf(row, table), row, text: words.join("\n").toLowerCase() };
      }),
    [table],
  );
  const found = useMemo(() => entries.filter(({ text }) => text.includes(search)), [entries, search]);
  const counts = useMemo(() => countConditions({ ...table, minions: found.map(({ row }) => row) }), [table, found]);
  const shown = useMemo(() => found.filter(({ row }) => FILTERS[filter](row, table)), [table, found, filter]);
  const worstFirst = useMemo(() => {
    const recoveredFirst = [true, false].flatMap((wanted) =>
      shown.filter(({ row }) => hasRecovered(row, table) === wanted),
    );
    return WORST_FIRST.flatMap((worst) => recoveredFirst.filter(({ mark }) => mark === worst));
  }, [table, shown]);

  if (entries.length === 0)
    return <section class="card">No minion's key is accepted yet. brine-key -A accepts them.</section>;
  return (
    <>
      <Chips<Filter>
        counts={(["all", ...WORST_FIRST] as const).map((name) => [name, counts[name]])}
        chosen={filter}
        onChoose={setFilter}
      />
      <section class="card" aria-label="Fleet">
        <CommonFailures rows={shown.map(({ row }) => row)} onSearch={onSearch} />
        <Grid cells={shown} selected={selected} onOpen={onOpen} />
      </section>
      {shown.length > 0 && <MinionTable entries={worstFirst} table={table} onOpen={onOpen} />}
    </>
  );
}

function CommonFailures({ rows, onSearch }: { rows: MinionRow[] } & Pick<Props, "onSearch">) {
  const minions = new Map<string, number>();
  for (const row of rows) {
    if (row.highstate?.ok === false)
      for (const label of new Set(failures(row))) minions.set(label, (minions.get(label) ?? 0) + 1);
  }
  const commonest = [...minions].sort(([, a], [, b]) => b - a).slice(0, COMMONEST_FAILURES);
  if (!commonest.some(([, number]) => number > 1)) return null;
  return (
    <p class="failures">
      <span class="muted">Failing most</span>
      {commonest.map(([label, number]) => (
        <button key={label} type="button" onClick={() => onSearch(label)}>
          <b>{count(number)}</b> {visible(label)}
        </button>
      ))}
    </p>
  );
}

/** Whether a highstate failed lately, and a later one has passed. */
function hasRecovered({ earlierFailure }: MinionRow, { now, staleMs }: FleetTable): boolean {
  return earlierFailure !== undefined && now - earlierFailure.at <= staleMs;
}

function note(row: MinionRow, table: FleetTable): string {
  const [{ highstate, drift, running, earlierFailure }, { now }] = [row, table];
  if (highstate?.ok === false) return headline(highstate);
  if (running) return `running ${running.fun} for ${span(now - running.at)}`;
  if (drift) return `${drift.ok ? "would change" : "would fail"}: ${headline(drift)}`;
  if (earlierFailure && hasRecovered(row, table)) {
    return `failed ${span(now - earlierFailure.at)} ago, passed since: ${headline(earlierFailure)}`;
  }
  return highstate?.changed ? `changed: ${headline(highstate)}` : "";
}

function MinionTable({
  entries,
  table,
  onOpen,
}: { entries: { mark: Mark; row: MinionRow }[] } & Pick<Props, "table" | "onOpen">) {
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  const ago = (at: number | undefined) => (at === undefined ? "never" : <When at={at} now={table.now} />);
  return (
    <section class="card scrolls">
      <table aria-label="Minions, the worst first">
        <thead>
          <tr>
            {["Minion", "Status", "Seen", "Version", "Highstate", "Took", "Changed", "Failed", "States"].map(
              (heading) => (
                <th key={heading}>{heading}</th>
              ),
            )}
          </tr>
        </thead>
        <tbody>
          {entries.slice(0, limit).map(({ mark, row }) => (
            <tr key={row.id}>
              <td>
                <button type="button" class="link" onClick={() => onOpen(row.id)}>
                  {visible(row.id)}
                </button>
              </td>
              <td>
                <Badge mark={mark} />
              </td>
              <td>{ago(row.disconnectedAt ?? row.lastSeenAt)}</td>
              <td>{visible(row.version ?? "")}</td>
              <td>{ago(row.highstate?.at)}</td>
              <td>{row.highstate?.total ? duration(row.highstate.durationMs) : ""}</td>
              <td>{row.highstate?.changed || ""}</td>
              <td>{row.highstate?.failed || ""}</td>
              <td class="wide" title={visible(note(row, table))}>
                {visible(note(row, table))}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {entries.length > limit && (
        <button type="button" class="more" onClick={() => setLimit(limit + 4 * ROWS_AT_ONCE)}>
          Show more of the other {count(entries.length - limit)}
        </button>
      )}
    </section>
  );
}
