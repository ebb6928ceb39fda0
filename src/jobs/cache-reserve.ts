import { randomBytes } from "node:crypto";
import { mkdirSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { type JobCacheReader, namesIn } from "./cache-reader.js";

const PIECES = 128;
const PIECE_BYTES = 8192;
export const RESERVE = { bytes: PIECES * PIECE_BYTES, inodes: PIECES };
const MAX_BORROWERS = 256;

/**
 * Blocks and inodes set aside for a full disk. Stock `salt` shows no results for a job whose load is not on disk, and
 * a full disk is just when an operator needs to run jobs. Once the reserve is spent, each new job takes the place of
 * the oldest one that drew on it.
 */
export class SpaceReserve {
  full = false;
  readonly #cache: JobCacheReader;
  readonly #borrowers: string[] = [];

  constructor(cache: JobCacheReader) {
    this.#cache = cache;
  }

  /** Beside the jobs, since Salt's expiry removes it from among them. If they have their own disk, it must be on that. */
  get #folder(): string {
    const { cachedir, root, isOnOwnDisk } = this.#cache;
    return isOnOwnDisk ? `${root}/.brine-reserve/pieces` : `${cachedir}/.brine-reserve`;
  }

  /** Tops the reserve up, one piece a step. Throws if the disk has no room for it. */
  *fill(): Generator<void> {
    const folder = this.#folder;
    mkdirSync(folder, { recursive: true });
    const present = new Set(namesIn(folder));
    for (let piece = 0; piece < PIECES; piece++) {
      if (present.has(String(piece))) continue;
      // Random, since a compressing file system would give zeros no blocks.
      writeFileSync(`${folder}/${piece}`, randomBytes(PIECE_BYTES));
      yield;
    }
    this.#borrowers.length = 0;
    this.full = true;
  }

  /** Frees a little space. False when there is nothing left to give. */
  release(): boolean {
    this.full = false;
    const [piece] = namesIn(this.#folder);
    const path = piece === undefined ? this.#borrowers.shift() : `${this.#folder}/${piece}`;
    if (path === undefined) return false;
    rmSync(path, { recursive: true, force: true });
    if (piece === undefined && namesIn(dirname(path)).length === 0) rmdirSync(dirname(path));
    return true;
  }

  lentTo(jobFolder: string): void {
    if (this.#borrowers.push(jobFolder) > MAX_BORROWERS) this.#borrowers.shift();
  }
}
