// `--follow` and `--retry`, which take the jid of an earlier job in place of a target and a function.
import { noSuchJob } from "../../client/find-job.js";
import { askBatch } from "../../client/job-queries.js";
import type { Timing } from "../../client/publish.js";
import { isValidJid } from "../../jobs/cache-layout.js";
import { EXIT, Exit, warn } from "../exit.js";
import { type Invocation, NO_RETURN } from "./invocation.js";
import { printJob } from "./stream.js";

export async function followJob(invocation: Invocation, jid: string, timing: Timing): Promise<number> {
  if (!isValidJid(jid)) throw noSuchJob(jid);
  const job = await invocation.follow(jid, timing);
  const { session } = invocation;
  return printJob(invocation, job, undefined, async () => {
    const batch = await askBatch(session.query, jid);
    if (batch?.halted) warn(`the batch was halted (${batch.halted}), with ${batch.pending.length} not sent the job`);
  });
}

export async function retryJob(invocation: Invocation, retryOf: string, timing: Timing): Promise<number> {
  if (!isValidJid(retryOf)) throw noSuchJob(retryOf);
  const { line, session, printer } = invocation;
  const request = { retryOf, ...timing };
  const isBatch = (await askBatch(session.query, retryOf)) !== undefined;
  const job = isBatch || line.flag("async") ? undefined : await invocation.start(request);
  const { jid } = job ?? (await session.publishOnly(request));
  if (jid === undefined) {
    warn(`nothing to retry: no target of job ${retryOf} is certain not to have run it, or an earlier retry of it`);
    throw new Exit(EXIT.noReturn, NO_RETURN);
  }
  if (job) return printJob(invocation, job);
  if (!line.flag("async")) return followJob(invocation, jid, timing);
  printer.say(`Executed ${isBatch ? "batch " : ""}command with job ID: ${jid}`);
  return 0;
}
