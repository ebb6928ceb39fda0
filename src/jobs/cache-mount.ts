import { existsSync, statSync } from "node:fs";
import { BrineError, errorMessage } from "../util/errors.js";

/** Exists if the job cache has been seen on a disk of its own. An unmounted disk leaves just an empty folder. */
export function ownDiskMark(cachedir: string): string {
  return `${cachedir}/brine/jobs-on-own-disk`;
}

export function isOnOwnDisk(cachedir: string): boolean {
  return statSync(`${cachedir}/jobs`).dev !== statSync(cachedir).dev;
}

export function unreadableCache(
  cachedir: string,
  reason: string,
  remedy = "Put the folder or its disk back.",
): BrineError {
  return new BrineError("JOB_CACHE_UNREADABLE", `the job cache ${cachedir}/jobs cannot be read: ${reason}`, { remedy });
}

/** Throws unless what the folder holds is the job cache, so that its absence is never taken for "no jobs". */
export function requireCache(cachedir: string): void {
  let isUnmounted: boolean;
  try {
    statSync(`${cachedir}/jobs/.`);
    isUnmounted = existsSync(ownDiskMark(cachedir)) && !isOnOwnDisk(cachedir);
  } catch (error) {
    throw unreadableCache(cachedir, errorMessage(error));
  }
  if (!isUnmounted) return;
  const mark = ownDiskMark(cachedir);
  throw unreadableCache(cachedir, "its disk is not mounted", `Mount it, or delete ${mark} if it is gone for good.`);
}
