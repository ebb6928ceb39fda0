import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { BrineError, unlessMissing, unlessThrown } from "../util/errors.js";
import { writeAtomic } from "./atomic-write.js";

export const STATE_FORMAT = 1;

/** Brine's own files live in one folder of the cache, which Salt leaves alone. */
export function statePath(cachedir: string, name: string): string {
  const path = join(cachedir, "brine", name);
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  return path;
}

export function refuseNewerFormat(path: string, format: unknown): void {
  if (typeof format !== "number" || format <= STATE_FORMAT) return;
  throw new BrineError("STATE_TOO_NEW", `${path} has format ${format}, written by a newer Brine`);
}

/** A JSON file with a format version and a checksum, so that damage is never taken for data. */
export class StateFile<T> {
  readonly path: string;

  constructor(cachedir: string, name: string) {
    this.path = join(cachedir, "brine", name);
  }

  read(): T | "missing" | "damaged" {
    const text = unlessMissing(() => readFileSync(this.path, "utf8"));
    if (text === undefined) return "missing";
    const stored = parseJson(text) as { format?: unknown; sha256?: unknown; state?: T } | null | undefined;
    refuseNewerFormat(this.path, stored?.format);
    return stored?.state !== undefined && stored.sha256 === checksum(JSON.stringify(stored.state))
      ? stored.state
      : "damaged";
  }

  write(state: T, { durable = false } = {}): void {
    // Not its parent: a folder that was moved away must find its place free.
    if (!existsSync(dirname(this.path))) mkdirSync(dirname(this.path), { mode: 0o700 });
    const json = JSON.stringify(state);
    writeAtomic(this.path, `{"format":${STATE_FORMAT},"sha256":"${checksum(json)}","state":${json}}\n`, { durable });
  }

  remove(): void {
    rmSync(this.path, { force: true });
  }
}

export function parseJson(text: string): unknown {
  return unlessThrown(() => JSON.parse(text));
}

function checksum(json: string): string {
  return createHash("sha256").update(json).digest("hex");
}
