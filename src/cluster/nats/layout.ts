// What a cluster keeps in NATS: four streams, each marked with the format and the master key that it belongs to.
import { randomBytes } from "node:crypto";
import {
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamManager,
  type StreamConfig,
  type StreamInfo,
} from "@nats-io/jetstream";
import type { Config } from "../../config/config.js";
import { BrineError } from "../../util/errors.js";
import type { StreamKind, StreamPlace } from "./store.js";

const FORMAT = 1;
const MARK = /^brine format (\d+) key (\w+) id (\w+)$/;
const HOUR_NS = 3600e9;
/** Far more than is written between two checkpoints. It has no age limit, as jobs may wait while all members are down. */
const JOURNAL_BYTES = 64 * 1024 * 1024;

type Settings = Config["brine"]["cluster"];

/** Entries are written under `${subjects}.`, and NATS repeats each one, once stored, under `${pushes}.`. */
export function subjectsOf({ name }: Settings, kind: StreamKind) {
  return { subjects: `${name}.${kind}`, pushes: `${name}.stored.${kind}` };
}

function retention(kind: StreamKind, { history_bytes }: Settings): Partial<StreamConfig> {
  if (kind === "state" || kind === "record") return { max_msgs_per_subject: 1 };
  return kind === "journal" ? { max_bytes: JOURNAL_BYTES } : { max_bytes: history_bytes, max_age: 24 * HOUR_NS };
}

export async function placeStream(
  manager: JetStreamManager,
  settings: Settings & { replicas: number; fingerprint: string },
  kind: StreamKind,
): Promise<StreamPlace> {
  const name = `${settings.name}-${kind}`;
  const { subjects, pushes } = subjectsOf(settings, kind);
  const create = () =>
    manager.streams.add({
      name,
      description: `brine format ${FORMAT} key ${settings.fingerprint} id ${randomBytes(12).toString("hex")}`,
      subjects: [`${subjects}.>`],
      republish: { src: `${subjects}.>`, dest: `${pushes}.>` },
      num_replicas: settings.replicas,
      deny_delete: true,
      deny_purge: true,
      ...retention(kind, settings),
    });
  // Members that start together all try to make it, and all but one fail.
  const madeByAnother = async (error: unknown): Promise<StreamInfo> => {
    const found = await findStream(manager, name);
    if (!found) throw error;
    return found;
  };
  const { config, state } = (await findStream(manager, name)) ?? (await create().catch(madeByAnother));
  const [, format, key, id = ""] = MARK.exec(config.description ?? "") ?? [];
  if (Number(format) !== FORMAT) {
    throw new BrineError("CLUSTER_FORMAT_UNKNOWN", `the NATS stream ${name} is not of this Brine's format ${FORMAT}`);
  }
  if (key !== settings.fingerprint) {
    throw new BrineError("CLUSTER_KEY_MISMATCH", `the cluster "${settings.name}" has another master key (master.pem)`);
  }
  // Brine 0.1 kept the journal for an hour.
  if (kind === "journal" && config.max_age > 0) await manager.streams.update(name, { max_age: 0 });
  return { kind, name, id, firstSeq: state.first_seq, lastSeq: state.last_seq };
}

export async function isIntact(
  manager: JetStreamManager,
  { name, id }: StreamPlace,
  readUpTo: number,
): Promise<boolean> {
  const found = await findStream(manager, name);
  return found?.config.description?.endsWith(id) === true && found.state.last_seq >= readUpTo;
}

async function findStream(manager: JetStreamManager, name: string): Promise<StreamInfo | undefined> {
  const found = await manager.streams.info(name).catch((error: unknown) => {
    if (error instanceof JetStreamApiError && error.code === JetStreamApiCodes.StreamNotFound) return undefined;
    throw error;
  });
  // Without a leader any replica answers, also one that is behind.
  if (found && found.config.num_replicas > 1 && !found.cluster?.leader) throw new Error(`${name} has no leader`);
  return found;
}
