// The documented shape of `--out=json`. Every field is always there, with null for what is not known.
import {
  countConditions,
  type FleetTable,
  type MinionRow,
  type Run,
  type StateNote,
  statusOf,
} from "../../fleet/report.js";
import { visibleJson } from "../../util/visible-text.js";

const time = (at: number | undefined) => (at === undefined ? null : new Date(at).toISOString());

const stateJson = ({ id, fun, sls, comment }: StateNote) => ({
  id: id ?? null,
  fun,
  sls: sls ?? null,
  comment: comment ?? null,
});

function runJson(run: Run | undefined) {
  if (!run) return null;
  return {
    jid: run.jid,
    fun: run.fun,
    at: time(run.at),
    by: run.by,
    highstate: run.highstate,
    test: run.test,
    ok: run.ok,
    duration_ms: run.durationMs,
    total: run.total,
    changed: run.changed,
    failed: run.failed,
    failed_states: run.failedStates.map(stateJson),
    changed_states: run.changedStates.map(stateJson),
    error: run.error ?? null,
  };
}

function minionJson(row: MinionRow, table: FleetTable) {
  const { running, history } = row;
  return {
    id: row.id,
    status: statusOf(row, table),
    publish_port: row.publishPort,
    request_port: row.requestPort,
    last_seen_at: time(row.lastSeenAt),
    disconnected_at: time(row.disconnectedAt),
    address: row.address ?? null,
    version: row.version ?? null,
    os: row.os ?? null,
    running: running ? { ...running, at: time(running.at) } : null,
    highstate: runJson(row.highstate),
    drift: runJson(row.drift),
    earlier_failure: runJson(row.earlierFailure),
    history: history && {
      runs: history.runs.map(runJson),
      jobs: history.jobs.map((job) => ({ ...job, at: time(job.at) })),
    },
  };
}

/** One line for each minion, which keeps a large fleet quick to print and easy to grep. */
export function formatJson(rows: MinionRow[], table: FleetTable): string {
  const minions = rows.map((row) => `\n${visibleJson(JSON.stringify(minionJson(row, table)))}`);
  return `{"summary": ${JSON.stringify(countConditions(table))}, "minions": [${minions.join(",")}\n]}`;
}
