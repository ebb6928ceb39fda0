import { closeSync, constants, existsSync, fstatSync, lstatSync, mkdirSync, openSync, writeSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import { INODE_BYTES } from "../jobs/disk-share.js";
import type { Fields } from "../wire/fields.js";
import { MIB, type PushQuota } from "./push-quota.js";

export const PUSH_REFUSALS = {
  disabled: "file_recv is off",
  malformed: "the request lacks a path, an offset or data",
  path: "the path leaves the minion's folder",
  size: "the file is larger than file_recv_max_size",
  gap: "the chunk does not follow what was received",
  quota: "the minion's files are past brine.storage.minion_push_bytes, or its share of the disk's free space",
};

/** Stores a chunk of `cp.push` below `<cachedir>/minions/<id>/files`, or says why not. `id` is the verified sender. */
export async function receiveChunk(
  { salt }: Config,
  quota: PushQuota,
  id: string,
  load: Fields,
): Promise<keyof typeof PUSH_REFUSALS | undefined> {
  if (!salt.file_recv) return "disabled";
  const segments = load.value("path");
  const offset = load.integer("loc") ?? -1;
  const data = load.bytes("data");
  if (!Array.isArray(segments) || !segments.every((part) => typeof part === "string") || offset < 0 || !data) {
    return "malformed";
  }
  if (offset + data.length > salt.file_recv_max_size * MIB) return "size";
  const asked = segments.join("/");
  if (asked.startsWith("/") || asked.includes("\0") || asked.split("/").includes("..")) return "path";
  const folder = join(salt.cachedir, "minions", id, "files");
  const path = join(folder, asked);
  if (!path.startsWith(`${folder}/`) || path.endsWith("/")) return "path";

  const size = lstatSync(path, { throwIfNoEntry: false })?.size;
  if (offset > (size ?? 0)) return "gap";
  let growth = Math.max(0, offset + data.length - (size ?? 0));
  for (let made = path; size === undefined && !existsSync(made); made = dirname(made)) growth += INODE_BYTES;
  if (!(await quota.take(folder, growth))) return "quota";

  mkdirSync(dirname(path), { recursive: true });
  const { O_WRONLY, O_CREAT, O_TRUNC, O_NOFOLLOW } = constants;
  const descriptor = openSync(path, O_WRONLY | O_CREAT | O_NOFOLLOW | (offset === 0 ? O_TRUNC : 0), 0o600);
  try {
    if (offset > fstatSync(descriptor).size) return "gap";
    // At its offset, not at the end, so that a chunk sent again after a timeout does no harm.
    for (let at = 0; at < data.length; ) at += writeSync(descriptor, data, at, data.length - at, offset + at);
    return undefined;
  } finally {
    closeSync(descriptor);
  }
}
