// What a cluster keeps in NATS: three streams, each marked with the format and the master key that it belongs to.
import { randomBytes } from "node:crypto";
import { JetStreamApiCodes, JetStreamApiError, type StreamConfig, type StreamInfo } from "@nats-io/jetstream";
import type { Config } from "../../config/config.js";
import { BrineError } from "../../util/errors.js";
import type { Link } from "./link.js";
import type { Vault } from "./vault.js";

const FORMAT = 1;
const MARK = /^brine format (\d+) key (\w+) id (\w+)$/;
const HOUR_NS = 3600e9;
/** The journal is only ever read from its end. */
const JOURNAL_BYTES = 64 * 1024 * 1024;

type StreamKind = "state" | "journal" | "feed";

export interface StreamPlace {
  name: string;
  /** Random, so that a stream that was deleted and made again is never taken for the old one. */
  id: string;
  /** Entries are written under `${subjects}.`, and NATS repeats each one, once stored, under `${pushes}.`. */
  subjects: string;
  pushes: string;
  firstSeq: number;
  lastSeq: number;
}

type Settings = Config["brine"]["cluster"];

function retention(kind: StreamKind, { history_bytes }: Settings): Partial<StreamConfig> {
  if (kind === "state") return { max_msgs_per_subject: 1 };
  return kind === "journal"
    ? { max_bytes: JOURNAL_BYTES, max_age: HOUR_NS }
    : { max_bytes: history_bytes, max_age: 24 * HOUR_NS };
}

/** Finds a stream, or makes it. Throws `BrineError` if it belongs to another master key or format. */
export async function placeStream(
  link: Link,
  vault: Vault,
  settings: Settings,
  kind: StreamKind,
): Promise<StreamPlace> {
  const name = `${settings.name}-${kind}`;
  const [subjects, pushes] = [`${settings.name}.${kind}`, `${settings.name}.stored.${kind}`];
  const create = () =>
    link.manager.streams.add({
      name,
      description: `brine format ${FORMAT} key ${vault.fingerprint} id ${randomBytes(12).toString("hex")}`,
      subjects: [`${subjects}.>`],
      republish: { src: `${subjects}.>`, dest: `${pushes}.>` },
      num_replicas: settings.replicas ?? (link.nats.info?.cluster ? 3 : 1),
      deny_delete: true,
      deny_purge: true,
      ...retention(kind, settings),
    });
  // Members that start together all try to make it, and all but one fail.
  const madeByAnother = async (error: unknown): Promise<StreamInfo> => {
    const found = await findStream(link, name);
    if (!found) throw error;
    return found;
  };
  const { config, state } = (await findStream(link, name)) ?? (await create().catch(madeByAnother));
  const [, format, key, id = ""] = MARK.exec(config.description ?? "") ?? [];
  if (Number(format) !== FORMAT) {
    throw new BrineError("CLUSTER_FORMAT_UNKNOWN", `the NATS stream ${name} is not of this Brine's format ${FORMAT}`);
  }
  if (key !== vault.fingerprint) {
    throw new BrineError("CLUSTER_KEY_MISMATCH", `the cluster "${settings.name}" has another master key (master.pem)`);
  }
  return { name, id, subjects, pushes, firstSeq: state.first_seq, lastSeq: state.last_seq };
}

/** Whether the stream still exists and has all that was read from it. Rejects if NATS cannot tell. */
export async function isIntact(link: Link, { name, id }: StreamPlace, readUpTo: number): Promise<boolean> {
  const found = await findStream(link, name);
  return found?.config.description?.endsWith(id) === true && found.state.last_seq >= readUpTo;
}

async function findStream(link: Link, name: string): Promise<StreamInfo | undefined> {
  const found = await link.manager.streams.info(name).catch((error: unknown) => {
    if (error instanceof JetStreamApiError && error.code === JetStreamApiCodes.StreamNotFound) return undefined;
    throw error;
  });
  // Without a leader any replica answers, also one that is behind.
  if (found && found.config.num_replicas > 1 && !found.cluster?.leader) throw new Error(`${name} has no leader`);
  return found;
}
