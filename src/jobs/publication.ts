import type { Algorithms } from "../auth/algorithms.js";
import type { Secrets } from "../auth/secrets.js";
import type { EventBus, WholeData } from "../events/bus.js";
import type { MasterKey } from "../keys/master-key.js";
import type { Runtime } from "../observability/runtime.js";
import type { PublishPort } from "../transport/publish/port.js";
import type { Publication } from "../transport/publish/queue.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { sign } from "../wire/signatures.js";

/** A job that has been authorised and recorded. */
export interface OutgoingJob {
  readonly jid: string;
  /** The msgpack map that minions get, apart from its serial. */
  readonly load: Buffer;
  /** Under `zmq_filtering`, the only minions that need it. */
  readonly onlyFor: readonly string[] | undefined;
}

/** A job as the job cache keeps it. */
export interface JobRecord {
  readonly jid: string;
  readonly record: Buffer;
  readonly minions: string[];
  readonly noCache: boolean;
}

export interface Undelivered {
  /** `uncertain` means that the job may have left the master. With any other reason, it did not. */
  reason: string;
  detail: string;
}

/** How jobs and returns leave this master, which differs between a lone master and a member of a cluster. */
export interface JobSender {
  /** Why a job that is accepted now would wait, if it would. */
  readonly holdReason: string | undefined;
  /** Why this master may not start jobs or runners just now, if it may not. */
  readonly refusalReason: string | undefined;
  newJid(): string;
  shareReturn(jid: string, id: string, event: WholeData, syndic?: string): void;
}

export interface PublicationParts extends Runtime {
  publisher: PublishPort;
  masterKey: MasterKey;
  algorithms: Pick<Algorithms, "publishSigning">;
  bus: EventBus;
}

/** A job for this master's publish port. It is numbered, encrypted and signed only as it leaves. */
export function publicationOf(
  { config, masterKey, algorithms }: PublicationParts,
  job: OutgoingJob,
  secrets: Pick<Secrets, "shared">,
  nextSerial: () => number,
): Publication {
  const seal = async (): Promise<Buffer> => {
    // The serial comes first, since taking one can replace the key.
    const numbered = pack((Fields.parse(job.load) as Fields).toMap().set("serial", nextSerial()));
    const load = secrets.shared.seal(numbered);
    if (!config.salt.sign_pub_messages) return pack({ enc: "aes", load });
    const sig_algo = algorithms.publishSigning;
    return pack({ enc: "aes", load, sig_algo, sig: await sign(masterKey.privateKey, load, sig_algo) });
  };
  return { label: job.jid, sizeBytes: job.load.length, onlyFor: job.onlyFor, seal };
}

export function reportUndelivered(bus: Pick<EventBus, "fire">, jid: string, { reason, detail }: Undelivered): void {
  bus.fire(`salt/job/${jid}/undelivered`, { jid, reason, detail });
}
