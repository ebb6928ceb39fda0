import type { Permissions } from "../../acl/permissions.js";
import type { PublisherAcl } from "../../acl/publisher.js";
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
    async send(job) {
      const { rights, minions: tgt } = job;
      const found = resolve(job);
      if (!found) return "refused";
      const confined = !permissions.allowUser(rights, { ...job, minions: "any" });
      const order = { ...job, ...found, tgt, tgtType: "list", confined, authList: rights === "all" ? [] : rights };
      try {
        const { delivery } = await launchJob(parts, order);
        return (await delivery)?.reason;
      } catch (error) {
        log.error({ err: error, publication: job.jid }, "a batch's job could not be launched");
        return "uncertain";
      }
    },
  });
}
