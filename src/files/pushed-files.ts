import { EventEmitter } from "node:events";
import { closeSync, constants, existsSync, fstatSync, lstatSync, mkdirSync, openSync, writeSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import { INODE_BYTES } from "../jobs/disk-share.js";
import type { Fields } from "../wire/fields.js";
import { MIB, PushQuota } from "./push-quota.js";

export const PUSH_REFUSALS = {
  disabled: "file_recv is off",
  malformed: "the request lacks a path, an offset or data",
  path: "the path leaves the minion's folder",
  size: "the file is larger than file_recv_max_size",
  gap: "the chunk does not follow what was received",
  quota: "the minion's files are past brine.storage.minion_push_bytes, or its share of the disk's free space",
};

type Refusal = keyof typeof PUSH_REFUSALS;

export interface PushedChunk {
  id: string;
  /** Below the minion's folder. */
  name: string;
  offset: number;
  data: Buffer;
}

/** The files of `cp.push`, below `<cachedir>/minions/<id>/files`. */
export class PushedFiles extends EventEmitter<{ stored: [PushedChunk] }> {
  readonly #config: Config;
  readonly #quota: PushQuota;

  constructor(config: Config) {
    super();
    this.#config = config;
    this.#quota = new PushQuota(config);
  }

  /** Stores a chunk, or says why not. `id` is the verified sender. */
  async receive(id: string, load: Fields): Promise<Refusal | undefined> {
    const { file_recv, file_recv_max_size } = this.#config.salt;
    if (!file_recv) return "disabled";
    const segments = load.value("path");
    const offset = load.integer("loc") ?? -1;
    const data = load.bytes("data");
    if (!Array.isArray(segments) || !segments.every((part) => typeof part === "string") || offset < 0 || !data) {
      return "malformed";
    }
    if (offset + data.length > file_recv_max_size * MIB) return "size";
    const chunk = { id, name: segments.join("/"), offset, data };
    const place = this.#place(chunk);
    if (typeof place === "string") return place;
    if (!(await this.#quota.take(place.folder, place.growth))) return "quota";
    if (!write(place.path, chunk)) return "gap";
    this.emit("stored", chunk);
    return undefined;
  }

  /** For a chunk that another member of the cluster accepted. The rest of a file whose start was missed is left out. */
  acceptShared(chunk: PushedChunk): void {
    const place = this.#place(chunk);
    if (typeof place !== "string" && write(place.path, chunk)) this.#quota.charge(place.folder, place.growth);
  }

  #place({ id, name, offset, data }: PushedChunk): Refusal | { folder: string; path: string; growth: number } {
    if (name.startsWith("/") || name.includes("\0") || name.split("/").includes("..")) return "path";
    const folder = join(this.#config.salt.cachedir, "minions", id, "files");
    const path = join(folder, name);
    if (!path.startsWith(`${folder}/`) || path.endsWith("/")) return "path";

    const size = lstatSync(path, { throwIfNoEntry: false })?.size;
    if (offset > (size ?? 0)) return "gap";
    let growth = Math.max(0, offset + data.length - (size ?? 0));
    for (let made = path; size === undefined && !existsSync(made); made = dirname(made)) growth += INODE_BYTES;
    return { folder, path, growth };
  }
}

/** False if the chunk would leave a gap. */
function write(path: string, { offset, data }: PushedChunk): boolean {
  mkdirSync(dirname(path), { recursive: true });
  const { O_WRONLY, O_CREAT, O_TRUNC, O_NOFOLLOW } = constants;
  const descriptor = openSync(path, O_WRONLY | O_CREAT | O_NOFOLLOW | (offset === 0 ? O_TRUNC : 0), 0o600);
  try {
    if (offset > fstatSync(descriptor).size) return false;
    // At its offset, not at the end, so that a chunk sent again after a timeout does no harm.
    for (let at = 0; at < data.length; ) at += writeSync(descriptor, data, at, data.length - at, offset + at);
    return true;
  } finally {
    closeSync(descriptor);
  }
}
