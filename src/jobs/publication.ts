import { createHash } from "node:crypto";
import type { Master } from "../master/context.js";
import type { OutgoingJob } from "../master/role.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { sign } from "../wire/signatures.js";

type Outcome = { sent: true } | { sent: false; reason: string; detail: string };

/** Puts a job on this master's publish port. It is numbered, encrypted and signed only as it leaves. */
export function sendToSubscribers(master: Master, job: OutgoingJob, serial: () => number): Promise<Outcome> {
  const { jid } = job;
  const seal = (): Promise<Buffer[][]> => sealJob(master, job, serial());
  return master.publisher.submit({ label: jid, sizeBytes: job.load.length, seal });
}

export function reportUndelivered(master: Master, jid: string, why: { reason: string; detail: string }): void {
  master.bus.fire(`salt/job/${jid}/undelivered`, { jid, reason: why.reason, detail: why.detail });
}

async function sealJob(
  { config, secrets, masterKey, algorithms }: Master,
  job: OutgoingJob,
  serial: number,
): Promise<Buffer[][]> {
  const { sign_pub_messages, zmq_filtering, order_masters } = config.salt;
  const load = secrets.shared.seal(pack((Fields.parse(job.load) as Fields).toMap().set("serial", serial)));
  const sig_algo = algorithms.publishSigning;
  const signature = sign_pub_messages ? { sig_algo, sig: await sign(masterKey.privateKey, load, sig_algo) } : {};
  const payload = pack({ enc: "aes", load, ...signature });
  if (!zmq_filtering) return [[payload]];
  const topics = job.onlyFor?.map((id) => createHash("sha1").update(id).digest("hex")) ?? ["broadcast"];
  if (job.onlyFor && order_masters) topics.push("syndic");
  return topics.map((topic) => [Buffer.from(topic), payload]);
}
