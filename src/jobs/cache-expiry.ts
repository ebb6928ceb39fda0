import { lstatSync, readdirSync, rmdirSync, rmSync, unlinkSync } from "node:fs";
import { unlessMissing } from "../util/errors.js";
import { isPrefixFolder, JID_FILE, LOAD_FILE } from "./cache-layout.js";
import { namesIn } from "./cache-reader.js";

/** A stock runner makes a job's folder a moment before the `jid` file, from another process. */
const UNFINISHED_GRACE_MS = 10_000;

interface Sweep {
  kept: number;
  removed: number;
  /** The first thing that could not be removed. The sweep goes on past it. */
  error?: unknown;
}

/** Removes the jobs last touched before `cutoffMs` but for the `kept` folders, and leftovers that are no job. Meant for `inTimeSlices`. */
export function* sweepJobs(
  root: string,
  cutoffMs: number,
  onRemoved: () => void,
  kept: ReadonlySet<string> = new Set(),
): Generator<void, Sweep> {
  const sweep: Sweep = { kept: 0, removed: 0 };
  for (const prefix of namesIn(root).filter(isPrefixFolder)) {
    const parent = `${root}/${prefix}`;
    let names: string[] = [];
    try {
      names = namesIn(parent);
    } catch (error) {
      sweep.error ??= error;
    }
    for (const name of names) {
      try {
        if (!kept.has(`${parent}/${name}`) && isExpired(`${parent}/${name}`, cutoffMs)) {
          yield* removeJob(`${parent}/${name}`);
          onRemoved();
          sweep.removed++;
        } else sweep.kept++;
      } catch (error) {
        sweep.error ??= error;
      }
      yield;
    }
    try {
      rmdirSync(parent);
    } catch {
      // It still holds jobs.
    }
  }
  return sweep;
}

/** Removes the files of a flat folder that were last written before `cutoffMs`. */
export function* sweepFiles(folder: string, cutoffMs: number): Generator<void> {
  for (const name of namesIn(folder)) {
    const stats = lstatSync(`${folder}/${name}`, { throwIfNoEntry: false });
    if (stats?.isFile() && stats.mtimeMs < cutoffMs) rmSync(`${folder}/${name}`, { force: true });
    yield;
  }
}

function isExpired(folder: string, cutoffMs: number): boolean {
  const stats = lstatSync(folder);
  const jidFile = stats.isDirectory() ? lstatSync(`${folder}/${JID_FILE}`, { throwIfNoEntry: false }) : undefined;
  if (jidFile) return jidFile.mtimeMs < cutoffMs;
  return stats.mtimeMs < Math.max(cutoffMs, Date.now() - UNFINISHED_GRACE_MS);
}

function* removeJob(folder: string): Generator<void> {
  if (!lstatSync(folder).isDirectory()) return unlinkSync(folder);
  // First, so that no reader lists a job with half of its returns.
  rmSync(`${folder}/${LOAD_FILE}`, { force: true });
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    if (entry.isDirectory()) rmSync(`${folder}/${entry.name}`, { recursive: true, force: true });
    else if (entry.isSymbolicLink()) unlessMissing(() => unlinkSync(`${folder}/${entry.name}`));
    yield;
  }
  rmSync(folder, { recursive: true, force: true });
}
