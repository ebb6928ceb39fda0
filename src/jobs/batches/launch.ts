import type { Permissions } from "../../acl/permissions.js";
import type { PublisherAcl } from "../../acl/publisher.js";
import type { PublishPort } from "../../transport/publish/port.js";
import type { LaunchParts } from "../launch.js";
import { launchJob } from "../launch.js";
import { BatchManager, type ListJob } from "./manager.js";

interface Parts extends LaunchParts {
  publisher: Pick<PublishPort, "unreadyReason">;
  permissions: Permissions;
  publisherAcl: PublisherAcl;
  hasStarted(): boolean;
  managerOf(id: string): string | undefined;
}

export function startBatches(parts: Parts): BatchManager {
  const { config, log, bus, role, publisher, publisherAcl, permissions } = parts;
  const isAllowed = ({ rights, fun, arg }: ListJob, minions: string[] | "any") =>
    rights === "all" || permissions.allowUser(rights, { fun, arg, minions });
  const batches = new BatchManager({
    config,
    log,
    bus,
    managerOf: parts.managerOf,
    newJid: () => role.newJid(),
    canSend: () => parts.hasStarted() && !role.objection && !role.holdReason && !publisher.unreadyReason,
    permits: (job) => {
      // As for any job, the rights over minions below a syndic are checked below it.
      const { minions, hosts } = parts.targets.resolve(job.minions, "list", { fun: job.fun });
      return !publisherAcl.isBlacklisted(job.user, job.fun) && isAllowed(job, [...minions, ...hosts]);
    },
    send: (job) =>
      new Promise((resolve) => {
        const { rights, minions: tgt, ...call } = job;
        const { minions, missing } = parts.targets.resolve(tgt, "list", { fun: job.fun });
        const limits = { authList: rights === "all" ? [] : rights, confined: !isAllowed(job, "any") };
        const order = { ...call, ...limits, tgt, tgtType: "list", minions, missing };
        launchJob(parts, { ...order, onDelivery: (failure) => resolve(failure?.reason) }).catch((error) => {
          log.error({ err: error, publication: job.jid }, "a batch's job could not be launched");
          resolve("uncertain");
        });
      }),
  });
  parts.onStop(() => batches.stop());
  return batches;
}
