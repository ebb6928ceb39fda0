import type { Permissions } from "../../acl/permissions.js";
import type { PublisherAcl } from "../../acl/publisher.js";
import { onlyAmong } from "../../targeting/confine.js";
import type { PublishPort } from "../../transport/publish/port.js";
import { type LaunchParts, launchJob } from "../launch.js";
import { BatchManager, type ListJob } from "./manager.js";

interface Parts extends LaunchParts {
  publisher: Pick<PublishPort, "unreadyReason">;
  permissions: Permissions;
  publisherAcl: PublisherAcl;
  hasStarted(): boolean;
  managerOf(id: string): string | undefined;
}

export function startBatches(parts: Parts): BatchManager {
  const { log, role, publisher, publisherAcl, permissions } = parts;
  /** Undefined if the target is refused. No minions would then be known, and the permission check would pass. */
  const resolve = ({ minions, fun, user }: ListJob) => {
    const resolved = parts.targets.resolve(minions, "list", { fun });
    if (resolved.refusal) parts.refusals.target(resolved.refusal, "a job", { user });
    return resolved.refusal ? undefined : resolved;
  };
  return new BatchManager({
    ...parts,
    newJid: () => role.newJid(),
    canSend: () => parts.hasStarted() && !role.refusalReason && !role.holdReason && !publisher.unreadyReason,
    permits(job) {
      const found = resolve(job);
      if (!found || publisherAcl.isBlacklisted(job.user, job.fun)) return false;
      // As for any job, the rights over minions below a syndic are checked below it.
      return permissions.allowUser(job.rights, { ...job, minions: [...found.minions, ...found.hosts] });
    },
    async send(job, onDropped) {
      const { rights, minions, condition } = job;
      const found = resolve(job);
      if (!found) return "refused";
      const confined = !permissions.allowUser(rights, { ...job, minions: "any" });
      const target = condition ? onlyAmong(condition, minions) : { tgt: minions, tgtType: "list" };
      const order = { ...job, ...found, ...target, confined, authList: rights === "all" ? [] : rights };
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
