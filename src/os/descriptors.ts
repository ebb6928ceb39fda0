import { errorCode } from "../util/errors.js";
import { countDescriptors, readOrEmpty } from "./proc.js";

/** Kept free of connections, for the job cache, keys, the log, child processes and the health port. */
const RESERVE = { least: 64, most: 1024, share: 0.1 };

/** How many files this process may have open; Infinity where /proc does not tell. Node has already raised it. */
export function descriptorLimit(): number {
  return Number(/^Max open files\s+(\d+)/m.exec(readOrEmpty("/proc/self/limits"))?.[1] ?? Infinity);
}

/** How many connections a listener may hold under that limit and still leave the master able to work. */
export function connectionLimit(limit = descriptorLimit()): number {
  const reserve = Math.min(RESERVE.most, Math.max(RESERVE.least, Math.ceil(limit * RESERVE.share)));
  return Math.max(1, limit - reserve);
}

/** How many files this process has open; NaN where /proc does not tell. */
export function openDescriptors(): number {
  try {
    return countDescriptors("/proc/self");
  } catch (error) {
    return errorCode(error) === "EMFILE" ? descriptorLimit() : Number.NaN;
  }
}
