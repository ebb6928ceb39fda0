import type { Joiner } from "./joiner.js";
import type { MemberState } from "./membership/peers.js";
import type { Drift } from "./replication/drift.js";
import { doubtCounter } from "./replication/handover.js";
import type { Outbox } from "./replication/outbox.js";
import type { MemberParts } from "./session.js";

interface Parts extends MemberParts {
  outbox: Pick<Outbox<never>, "bytes" | "hasRoom" | "diskFault">;
  drift: Pick<Drift, "status">;
}

/** The cluster in the health checks, the metrics and `brine-master status`. */
export function reportClusterHealth(parts: Parts, joiner: Joiner): void {
  const { checks, metrics, addStatus, config, jobs, outbox, drift } = parts;
  const others = () => joiner.session?.journal.members.all.map(({ report }) => report) ?? [];
  const gone = () => joiner.session?.journal.members.gone.filter((name) => name !== parts.name) ?? [];
  const countReady = () => others().filter((report) => report.ready).length;

  checks.add({
    name: "cluster",
    affects: "readiness",
    read() {
      const { unreadyReason } = joiner;
      const hold = joiner.session?.holdReason;
      const synced = `in step; ${hold ? `holding jobs: ${hold}` : "not holding jobs"}`;
      return { ok: !unreadyReason, detail: unreadyReason ?? synced };
    },
  });
  checks.add({
    name: "cluster_members",
    affects: "nothing",
    read() {
      const ready = countReady();
      const out = others().length - ready + gone().length;
      return { ok: out === 0 && ready > 0, detail: `${ready} other members ready, ${out} out` };
    },
  });
  checks.add({
    name: "cluster_outbox",
    affects: "nothing",
    read() {
      const fault = outbox.diskFault ?? "the outbox has reached brine.cluster.outbox_bytes";
      return {
        ok: outbox.hasRoom,
        detail: outbox.hasRoom ? `${outbox.bytes} bytes wait` : `${fault}, so returns wait`,
      };
    },
  });
  metrics.sampleGauge("brine_cluster_members_ready", "Other members that are ready.", countReady);
  const waiting = "Jobs accepted here that NATS does not have yet.";
  metrics.sampleGauge("brine_cluster_jobs_waiting", waiting, () => jobs.waiting);
  doubtCounter(metrics);

  addStatus("cluster", () => {
    const { session } = joiner;
    const reports = session ? [session.report, ...others()] : [];
    const members = [...reports.map(describe), ...gone().map((name) => ({ name, state: "gone" }))];
    return {
      name: config.brine.cluster.name,
      member: parts.name,
      nats: session?.connection.store.server,
      state: joiner.unreadyReason ?? "in step",
      holding: session?.holdReason,
      outbox_bytes: outbox.bytes,
      differences: drift.status(),
      members: members.sort((a, b) => a.name.localeCompare(b.name)),
    };
  });
}

function describe({ name, out, ready, subscribers, dutySince }: MemberState) {
  return { name, state: out ? "draining" : ready ? "ready" : "not ready", subscribers, duty: dutySince > 0 };
}
