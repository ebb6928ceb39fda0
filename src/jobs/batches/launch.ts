import type { Grants } from "../../acl/grants.js";
import type { Permissions } from "../../acl/permissions.js";
import { throttled } from "../../observability/log.js";
import { onlyAmong } from "../../targeting/confine.js";
import type { PublishPort } from "../../transport/publish/port.js";
import { type LaunchParts, launchJob } from "../launch.js";
import { BatchManager, type ListJob } from "./manager.js";

interface Parts extends LaunchParts {
  publisher: Pick<PublishPort, "unreadyReason">;
  permissions: Permissions;
  grants: Grants;
  hasStarted(): boolean;
  managerOf(id: string): string | undefined;
}

export function startBatches(parts: Parts): BatchManager {
  const { log, role, publisher, grants, permissions } = parts;
  const warn = throttled(log);
  /** No minions are known for a refused target, so the permission check would pass. */
  const resolve = ({ minions, fun }: ListJob) => parts.targets.resolve(minions, "list", { fun });
  return new BatchManager({
    ...parts,
    newJid: () => role.newJid(),
    canSend: () => parts.hasStarted() && !role.refusalReason && !role.holdReason && !publisher.unreadyReason,
    permits(job) {
      const { minions, hosts, refusal } = resolve(job);
      // As for any job, the rights over minions below a syndic are checked below it.
      const ids = [...minions, ...hosts];
      const isAllowed = refusal ? undefined : grants.standing(job, ids)(ids);
      const facts = { jid: job.jid, user: job.user, why: refusal?.message };
      if (isAllowed === undefined) warn("doubt", facts, "a batch is held: its caller's rights cannot be checked");
      // As for a new job, one of the entries that the caller had at the start must cover them all.
      return isAllowed && (job.minions.length === 0 || permissions.allowUser(job.rights, { ...job, minions: ids }));
    },
    async send(job, onDropped) {
      const { minions, condition } = job;
      const found = resolve(job);
      if (found.refusal) {
        parts.refusals.target(found.refusal, "a job", { user: job.user });
        return "refused";
      }
      const nowAndThen = [grants.rightsNow(job), job.rights];
      const confined = !nowAndThen.every((rights) => permissions.allowUser(rights, { ...job, minions: "any" }));
      const authList = nowAndThen.find((rights) => rights !== "all") ?? [];
      const target = condition ? onlyAmong(condition, minions) : { tgt: minions, tgtType: "list" };
      const order = { ...job, ...found, ...target, confined, authList };
      try {
        const { delivery, dropped } = await launchJob(parts, { ...order, actor: { user: job.user, source: "batch" } });
        onDropped?.(dropped);
        return (await delivery)?.reason;
      } catch (error) {
        log.error({ err: error, publication: job.jid }, "a batch's job could not be launched");
        return "uncertain";
      }
    },
  });
}
