import type { StatsFs } from "node:fs";

/** What a file or folder counts for beside its content. So one number bounds both space and inodes. */
export const INODE_BYTES = 4096;
/** This much is always tried, so that a disk which others have filled shows as full and not as a minion's fault. */
const ALWAYS_TRIED_BYTES = 1024 * 1024;

/** The smaller of the free space and what the free inodes count for. */
export function freeBytesOf({ bsize, blocks, bavail, files, ffree }: StatsFs): number {
  const unlimited = Number.POSITIVE_INFINITY;
  return Math.min(blocks > 0 ? bavail * bsize : unlimited, files > 0 ? ffree * INODE_BYTES : unlimited);
}

/** A minion may hold a third of what it leaves free, so it takes at most a quarter of the room that it found. */
export function fitsDisk(heldBytes: number, freeBytes: number): boolean {
  return heldBytes <= Math.max(ALWAYS_TRIED_BYTES, freeBytes / 3);
}
