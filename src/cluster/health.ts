import type { Runtime } from "../observability/runtime.js";
import type { MemberState } from "./membership/peers.js";
import type { Membership } from "./session.js";

interface ReportingMember {
  readonly name: string;
  readonly unreadyReason: string | undefined;
  readonly membership: Membership | undefined;
  readonly jobs: { readonly waiting: number };
}

/** The cluster in the health checks, the metrics and `brine-master status`. */
export function reportClusterHealth({ checks, metrics, addStatus, config }: Runtime, member: ReportingMember): void {
  const others = () => member.membership?.journal.members.all.map(({ report }) => report) ?? [];
  const gone = () => member.membership?.journal.members.gone.filter((name) => name !== member.name) ?? [];

  checks.add({
    name: "cluster",
    affects: "readiness",
    read() {
      const { unreadyReason } = member;
      const hold = member.membership?.holdReason;
      return {
        ok: !unreadyReason,
        detail: unreadyReason ?? `in step; ${hold ? `holding jobs: ${hold}` : "not holding jobs"}`,
      };
    },
  });
  checks.add({
    name: "cluster_members",
    affects: "nothing",
    read() {
      const ready = others().filter((report) => report.ready).length;
      const out = others().length - ready + gone().length;
      return { ok: out === 0 && ready > 0, detail: `${ready} other members ready, ${out} out` };
    },
  });
  metrics.sampleGauge(
    "brine_cluster_members_ready",
    "Other members that are ready.",
    () => others().filter((report) => report.ready).length,
  );
  metrics.sampleGauge(
    "brine_cluster_jobs_waiting",
    "Jobs accepted here that NATS does not have yet.",
    () => member.jobs.waiting,
  );
  metrics.counter("brine_cluster_drops_total", "Returns and events that other members missed.");

  addStatus("cluster", () => {
    const { membership } = member;
    const reports = membership ? [membership.report, ...others()] : [];
    const members = [...reports.map(describe), ...gone().map((name) => ({ name, state: "gone" }))];
    return {
      name: config.brine.cluster.name,
      member: member.name,
      nats: membership?.connection.link.connected ? membership.connection.link.nats.getServer() : undefined,
      state: member.unreadyReason ?? "in step",
      holding: membership?.holdReason,
      members: members.sort((a, b) => a.name.localeCompare(b.name)),
    };
  });
}

function describe({ name, out, ready, subscribers, dutySince }: MemberState) {
  return { name, state: out ? "draining" : ready ? "ready" : "not ready", subscribers, duty: dutySince > 0 };
}
