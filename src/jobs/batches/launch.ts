import type { Master } from "../../master/context.js";
import { launchJob } from "../launch.js";
import { BatchManager, type ListJob } from "./manager.js";

export function installBatches(master: Master): BatchManager {
  const { config, log, bus, role, publisher, publisherAcl, permissions } = master;
  const isAllowed = ({ rights, fun, arg }: ListJob, minions: string[] | "any") =>
    rights === "all" || permissions.allowUser(rights, { fun, arg, minions });
  const batches = new BatchManager({
    config,
    log,
    bus,
    newJid: () => role.newJid(),
    canSend: () => master.phase !== "starting" && !role.objection && !role.holdReason && !publisher.doubt,
    permits: (job) => {
      // As for any job, the rights over minions below a syndic are checked below it.
      const { minions, hosts } = master.targets.resolve(job.minions, "list", { fun: job.fun });
      return !publisherAcl.isBlacklisted(job.user, job.fun) && isAllowed(job, [...minions, ...hosts]);
    },
    send: (job) =>
      new Promise((resolve) => {
        const { rights, minions: tgt, ...call } = job;
        const { minions, missing } = master.targets.resolve(tgt, "list", { fun: job.fun });
        const limits = { authList: rights === "all" ? [] : rights, confined: !isAllowed(job, "any") };
        const order = { ...call, ...limits, tgt, tgtType: "list", minions, missing };
        launchJob(master, { ...order, onDelivery: (failure) => resolve(failure?.reason) }).catch((error) => {
          log.error({ err: error, publication: job.jid }, "a batch's job could not be launched");
          resolve("uncertain");
        });
      }),
  });
  master.onStop(() => batches.stop());
  return batches;
}
