// The runners that tell what became of a job, and that list and end those that the master has not finished sending.
import { noSuchJob } from "../../client/find-job.js";
import { askBatch } from "../../client/job-queries.js";
import { describeReason, type ReportedState } from "../../client/job-targets.js";
import type { Config } from "../../config/config.js";
import { askMaster } from "../../control/client.js";
import { BatchFiles } from "../../jobs/batches/files.js";
import { decodeState } from "../../jobs/batches/state.js";
import { unsentStates } from "../../jobs/batches/summary.js";
import type { TargetState, WaitingJob } from "../../jobs/delivery/states.js";
import { readDelivery } from "../../jobs/delivery/stored.js";
import { pyStr } from "../../python-compat/builtins.js";
import { compareText } from "../../python-compat/text.js";
import { type Dict, dict } from "../../python-compat/value.js";
import { errorCode } from "../../util/errors.js";
import { warn } from "../exit.js";
import { abbreviated } from "../silence.js";
import type { Runner, RunnerContext } from "./runner.js";

const timeOf = (epochMs: number): string => new Date(epochMs).toISOString().replace(/T(.*)\.\d+Z/, " $1 UTC");

async function askOpenRecord(config: Config, jid: string): Promise<Map<string, TargetState> | undefined> {
  try {
    return new Map(await askMaster<[string, TargetState][]>(config, "delivery", { jid }));
  } catch (error) {
    if (errorCode(error) !== "MASTER_NOT_RUNNING") throw error;
    warn("the master is not running, so this is only what the job cache holds");
    return undefined;
  }
}

async function cancel(jid: string, { config, openSession, names }: RunnerContext): Promise<Dict> {
  const batch = await askBatch((await openSession()).query, jid, true);
  if (batch) {
    if (batch.halted !== "stop") warn(`the batch had ${batch.halted ? `halted (${batch.halted})` : "ended"} already`);
    return dict({ cancelled: batch.halted === "stop" ? batch.pending.map(names.name) : [] });
  }
  const { cancelled, sent } = await askMaster<{ cancelled: string[]; sent: string[] }>(config, "cancel-job", { jid });
  if (sent.length > 0) warn(`too late for those that have been sent the job: ${abbreviated(sent)}`);
  return dict({ cancelled: cancelled.map(names.name) });
}

export const DELIVERY_RUNNERS: Record<string, Runner> = {
  "jobs.delivery": {
    help: "each target of a job: returned, running, sent, waiting, did-not-run or uncertain, and why",
    parameters: ["jid"],
    async run(args, { config, names, openSession }) {
      const [jid, files] = [args.requiredText("jid"), new BatchFiles(config)];
      const live = await askOpenRecord(config, jid);
      const batch = live ? await askBatch((await openSession()).query, jid) : files.summary(jid);
      const recorded = readDelivery(files, jid, live);
      if (!batch && !recorded) throw noSuchJob(jid);
      const states = new Map<string, ReportedState & { retriedAs?: string }>([
        ...(batch ? unsentStates(batch) : []),
        ...(recorded ?? []),
      ]);
      const rows = [...states]
        .sort(([left], [right]) => compareText(left, right))
        .map(([id, { state, reason, retriedAs }]) => {
          return [
            id,
            dict({ state, reason, detail: reason && describeReason(reason), retried_as: retriedAs }),
          ] as const;
        });
      return { data: names.byName(rows) };
    },
  },
  "jobs.waiting": {
    help: "the jobs of --deliver-within that wait for minions, and the batches that this master runs",
    parameters: [],
    async run(_args, { config, names }) {
      const data: Dict = new Map();
      for (const job of await askMaster<WaitingJob[]>(config, "waiting-jobs")) {
        const [Waiting, Sent] = [job.waiting.map(names.name), job.sent.map(names.name)];
        data.set(job.jid, dict({ Function: job.fun, User: job.user, Until: timeOf(job.deadline), Waiting, Sent }));
      }
      const files = new BatchFiles(config);
      for (const jid of files.listed()) {
        const stored = files.state(jid);
        if (stored?.get("driver") !== "master") continue;
        const { pending, active, size } = decodeState(jid, stored);
        const [Waiting, Sent] = [pending.map(names.name), [...active.keys()].map(names.name)];
        const User = pyStr(stored.get("user") ?? "");
        data.set(jid, dict({ Function: stored.get("fun"), User, "Batch-size": size, Waiting, Sent }));
      }
      return { data };
    },
  },
  "jobs.cancel": {
    help: "send a waiting job or a batch to no further minion; those that have it finish it",
    parameters: ["jid"],
    run: async (args, context) => ({ data: await cancel(args.requiredText("jid"), context) }),
  },
};
