import { closeSync } from "node:fs";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { LRUCache } from "lru-cache";
import { Stamp } from "../os/stamp.js";
import { inTimeSlices } from "../util/time-slices.js";
import { type Packable, PooledRaw, pack, Raw, strHeader } from "../wire/codec.js";
import { startHash } from "../wire/hash-type.js";
import { orFault, type RootDisk, readFully } from "./disk/root-disk.js";
import type { FoundFile } from "./roots.js";

/** Up to this size, a read on the main thread costs less than the trip to the thread pool. */
const MAX_DIRECT_BYTES = 64 * 1024;
const HASH_STEP_BYTES = 256 * 1024;
const MAX_HASHES = 100_000;
const MAX_SPARE_BUFFERS = 8;
const STR32_HEADER_BYTES = 5;

export type Reply = Packable | Promise<Packable>;

/** Digests of served files. Each is checked against the file's stamp whenever it is used. */
export class Hashes {
  readonly #disk: RootDisk;
  readonly #hashType: string;
  /** By size, since `max` would allocate every slot at the start. */
  readonly #known = new LRUCache<string, { stamp: Stamp; digest: string | Promise<string> }>({ maxSize: MAX_HASHES });

  constructor(disk: RootDisk, hashType: string) {
    this.#disk = disk;
    this.#hashType = hashType;
  }

  /** A promise only while a large file is being read; all who ask meanwhile share that one reading. */
  of({ path, stats }: FoundFile): string | Promise<string> {
    const known = this.#known.get(path);
    if (known?.stamp.matches(stats)) return known.digest;
    const stamp = new Stamp(stats);
    const isLarge = stats.size > MAX_DIRECT_BYTES;
    const entry = { stamp, digest: isLarge ? inTimeSlices(this.#large(path)) : this.#small(path, stats.size) };
    this.#known.set(path, entry, { size: 1 });
    if (typeof entry.digest !== "string") {
      entry.digest.then(
        (digest) => Object.assign(entry, { digest }),
        () => this.#known.delete(path),
      );
    }
    return entry.digest;
  }

  #small(path: string, size: number): string {
    const content = Buffer.allocUnsafe(size);
    const length = this.#disk.read(path, content, 0);
    return startHash(this.#hashType).update(content.subarray(0, length)).digest("hex");
  }

  *#large(path: string): Generator<void, string> {
    const hash = startHash(this.#hashType);
    const step = Buffer.allocUnsafe(HASH_STEP_BYTES);
    const descriptor = this.#disk.open(path);
    try {
      for (let offset = 0; ; offset += step.length) {
        const length = orFault(path, () => readFully(descriptor, step, offset));
        hash.update(step.subarray(0, length));
        if (length < step.length) return hash.digest("hex");
        yield;
      }
    } finally {
      closeSync(descriptor);
    }
  }
}

const spareBuffers: Buffer[] = [];

/** A new megabyte for each chunk would keep the collector busy, so large buffers are used again. */
function borrowBuffer(bytes: number): Buffer {
  const spare = spareBuffers.pop();
  return spare && spare.length >= bytes ? spare : Buffer.allocUnsafeSlow(bytes);
}

function giveBack(memory: ArrayBufferLike): void {
  if (spareBuffers.length < MAX_SPARE_BUFFERS) spareBuffers.push(Buffer.from(memory));
}

/** The reply to `_serve_file`. Empty data with a `dest` marks the end of the file. `gzipLevel` is 0 for none. */
export function serveChunk(
  disk: RootDisk,
  file: FoundFile,
  offset: number,
  maxBytes: number,
  gzipLevel: number,
): Reply {
  const dest = file.relativePath;
  const wanted = Math.min(maxBytes, file.stats.size - offset);
  if (wanted <= 0) return { data: "", dest };

  // The file is read straight into the encoded reply, whose last value it is, so only the cipher copies it.
  const head = pack({ dest, data: null }).subarray(0, -1);
  const dataAt = head.length + STR32_HEADER_BYTES;
  const isLarge = wanted > MAX_DIRECT_BYTES;
  const reply = isLarge ? borrowBuffer(dataAt + wanted) : Buffer.allocUnsafe(dataAt + wanted);
  const room = reply.subarray(dataAt, dataAt + wanted);
  const finish = (length: number): Reply => {
    if (gzipLevel !== 0 && length > 0) {
      return compress(room.subarray(0, length), dest, gzipLevel).finally(() => isLarge && giveBack(reply.buffer));
    }
    head.copy(reply);
    strHeader(length).copy(reply, head.length);
    const bytes = reply.subarray(0, dataAt + length);
    return isLarge ? new PooledRaw(bytes, giveBack) : new Raw(bytes);
  };
  return isLarge ? disk.readLarge(file.path, room, offset).then(finish) : finish(disk.read(file.path, room, offset));
}

async function compress(data: Buffer, dest: string, level: number): Promise<Packable> {
  return { data: await promisify(gzip)(data, { level }), dest, gzip: level };
}
