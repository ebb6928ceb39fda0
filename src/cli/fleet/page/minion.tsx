import { useEffect, useRef } from "preact/hooks";
import {
  duration,
  type FleetTable,
  type MinionRow,
  plural,
  type Run,
  runResult,
  type StateNote,
  span,
  stateLabel,
} from "../../../fleet/report.js";
import { visible } from "../../../util/visible-text.js";
import { usePolled } from "./api.js";
import { markOf } from "./fleet.js";
import { Badge, When } from "./marks.js";

interface Props {
  id: string;
  onOpenJob(jid: string): void;
  onClose(): void;
}

export function MinionPanel({ id, onOpenJob, onClose }: Props) {
  const { data: table } = usePolled<FleetTable>(`minion?id=${encodeURIComponent(id)}`);
  const row = table?.minions[0];
  const panel = useRef<HTMLElement>(null);
  useEffect(() => panel.current?.focus(), []);
  return (
    <section class="card minion" aria-label="Minion" tabIndex={-1} ref={panel}>
      <div class="line">
        <h2>{visible(id)}</h2>
        <button type="button" class="close" onClick={onClose}>
          Close <kbd>Esc</kbd>
        </button>
      </div>
      {table && !row && <p class="muted">No accepted key has this id. It may be a resource, or below a syndic.</p>}
      {table && row && (
        <>
          <Facts row={row} table={table} />
          <h3>History</h3>
          <History row={row} now={table.now} onOpenJob={onOpenJob} />
        </>
      )}
    </section>
  );
}

function Facts({ row, table }: { row: MinionRow; table: FleetTable }) {
  const time = (at: number | undefined) => at && `${new Date(at).toLocaleString()} (${span(table.now - at)} ago)`;
  const facts = {
    "Publish port": row.publishPort ? "connected" : "not connected",
    "Request port": row.requestPort ? "connected" : row.publishPort ? "no request yet" : "not connected",
    Disconnected: time(row.disconnectedAt),
    "Last seen": time(row.lastSeenAt) ?? "never",
    Address: row.address,
    Version: row.version,
    System: row.os,
    Running: row.running && `${row.running.fun} for ${span(table.now - row.running.at)}`,
  };
  return (
    <dl>
      <dt>Status</dt>
      <dd>
        <Badge mark={markOf(row, table)} />
      </dd>
      {Object.entries(facts).map(
        ([name, value]) => value && [<dt key="name">{name}</dt>, <dd key="value">{visible(value)}</dd>],
      )}
    </dl>
  );
}

function History({ row: { history }, now, onOpenJob }: { row: MinionRow; now: number } & Pick<Props, "onOpenJob">) {
  const { runs = [], jobs = [] } = history ?? {};
  const items = [...runs, ...jobs.filter(({ jid }) => !runs.some((run) => run.jid === jid))].sort(
    (a, b) => b.at - a.at,
  );
  if (items.length === 0) return <p class="muted">No recent runs or jobs.</p>;
  return (
    <ol class="history">
      {items.map((item) => (
        <li key={`${item.jid} ${item.fun} ${item.at}`}>
          <div class="line">
            <span>
              <Badge mark={"state" in item ? item.state : runResult(item)} />{" "}
              {jobs.some(({ jid }) => jid === item.jid) ? (
                <button type="button" class="link" onClick={() => onOpenJob(item.jid)}>
                  {visible(item.fun)}
                </button>
              ) : (
                <b>{visible(item.fun)}</b>
              )}
              {"test" in item && item.test && " (test)"}
            </span>
            <small>
              {visible("by" in item ? item.by : item.user)}, <When at={item.at} now={now} />
            </small>
          </div>
          {"by" in item && <RunDetail run={item} />}
        </li>
      ))}
    </ol>
  );
}

function RunDetail({ run }: { run: Run }) {
  const changed = run.test ? "would change" : "changed";
  return (
    <>
      {run.error === undefined ? (
        <small>
          {plural(run.total, "state")}, {run.changed} {changed}, {run.failed} failed, in {duration(run.durationMs)}
        </small>
      ) : (
        <p class="state red">{visible(run.error)}</p>
      )}
      <States verb="failed" tone="red" notes={run.failedStates} total={run.failed} />
      <States verb={changed} tone={run.test ? "amber" : "green"} notes={run.changedStates} total={run.changed} />
      {!run.ok && (
        <small>
          <code>brine-run jobs.lookup_jid {run.jid}</code>
        </small>
      )}
    </>
  );
}

function States({ verb, tone, notes, total }: { verb: string; tone: string; notes: StateNote[]; total: number }) {
  return (
    <>
      {notes.map((note, index) => (
        <p key={index} class={`state ${tone}`}>
          {verb}: <b>{visible(stateLabel(note))}</b>{" "}
          {note.id !== undefined && (
            <span class="muted">{visible([note.fun, note.sls].filter(Boolean).join(" in "))}</span>
          )}
          {note.comment && <samp>{visible(note.comment)}</samp>}
        </p>
      ))}
      {total > notes.length && (
        <p class={`state ${tone}`}>
          {verb}: {total - notes.length} more
        </p>
      )}
    </>
  );
}
