import { closeSync, constants, fstatSync, mkdirSync, openSync, writeSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Config } from "../config/config.js";
import type { Fields } from "../wire/fields.js";

const MIB = 1024 * 1024;

export type PushRefusal = "disabled" | "malformed" | "path" | "size" | "gap";

export const PUSH_REFUSALS: Record<PushRefusal, string> = {
  disabled: "file_recv is off",
  malformed: "the request lacks a path, an offset or data",
  path: "the path leaves the minion's folder",
  size: "the file is larger than file_recv_max_size",
  gap: "the chunk does not follow what was received",
};

/** Stores a chunk of `cp.push` below `<cachedir>/minions/<id>/files`, or says why not. `id` is the verified sender. */
export function receiveChunk({ salt }: Config, id: string, load: Fields): PushRefusal | undefined {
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
