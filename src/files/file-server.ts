import type { Stats } from "node:fs";
import type { Config } from "../config/config.js";
import type { Packable } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import { pyStr, pyTruthy } from "../wire/python.js";
import { Hashes, serveChunk } from "./contents.js";
import type { ListKind } from "./listing.js";
import { ListingCache } from "./listing-cache.js";
import { type FoundFile, type Roots, splitRequest, staysInRoot } from "./roots.js";

type Reply = Packable | Promise<Packable>;

const BACKEND = "roots";
export const NO_FILE = { path: "", rel: "" };
export const NO_CHUNK = { data: "", dest: "" };

/** Salt's `roots` backend. Each method takes a minion's request and gives the reply that Salt would. */
export class FileServer {
  readonly #roots: Roots;
  readonly #listings: ListingCache;
  readonly #hashes: Hashes;
  readonly #hashType: string;
  readonly #chunkBytes: number;

  constructor(config: Config, roots: Roots) {
    this.#roots = roots;
    this.#listings = new ListingCache(roots);
    this.#hashType = config.salt.hash_type;
    this.#hashes = new Hashes(this.#hashType);
    this.#chunkBytes = config.salt.file_buffer_size;
  }

  environments(load: Fields): Packable {
    const names = selectsRoots(load, "back") ? this.#roots.environments() : undefined;
    return pyTruthy(load.value("sources")) ? { [BACKEND]: names } : (names ?? []);
  }

  find(load: Fields): Packable {
    const file = this.#find(load, saltenvOf(load) ?? "base");
    if (!file) return NO_FILE;
    return { path: file.path, rel: file.relativePath, stat: pythonStat(file.stats), back: BACKEND };
  }

  hash(load: Fields): Reply {
    const file = this.#find(load);
    return file ? this.#hashOf(file) : "";
  }

  async hashAndStat(load: Fields): Promise<Packable> {
    const file = this.#find(load);
    return file ? [await this.#hashOf(file), pythonStat(file.stats)] : ["", null];
  }

  serve(load: Fields): Reply {
    const offset = load.integer("loc") ?? -1;
    const file = offset >= 0 ? this.#find(load) : undefined;
    if (!file) return NO_CHUNK;
    const gzipLevel = Math.max(-1, Math.min(9, load.integer("gzip") ?? 0));
    return serveChunk(file, { offset, maxBytes: this.#chunkBytes, gzipLevel });
  }

  async list(kind: ListKind, load: Fields): Promise<Packable> {
    return (await this.#listing(load))?.encoded(kind, prefixOf(load)) ?? [];
  }

  async links(load: Fields): Promise<Packable> {
    return (await this.#listing(load))?.links(prefixOf(load)) ?? {};
  }

  #listing(load: Fields) {
    const saltenv = saltenvOf(load);
    return saltenv !== undefined && selectsRoots(load, "fsbackend") ? this.#listings.current(saltenv) : undefined;
  }

  #find(load: Fields, saltenv = saltenvOf(load)): FoundFile | undefined {
    const path = load.text("path");
    return path && saltenv !== undefined ? this.#roots.find(path, saltenv) : undefined;
  }

  #hashOf(file: FoundFile): Reply {
    const reply = (hsum: string) => ({ hash_type: this.#hashType, hsum });
    const digest = this.#hashes.of(file);
    return typeof digest === "string" ? reply(digest) : digest.then(reply);
  }
}

/** Whether neither the path of a request nor its environment can lead out of a folder. For other backends. */
export function isConfined(load: Fields): boolean {
  const request = load.has("path") ? load.text("path") : "";
  if (request === undefined) return false;
  const { path, query } = splitRequest(request);
  return [path, saltenvOf(load) ?? "", query?.get("saltenv") ?? ""].every(staysInRoot);
}

/** An environment such as `2024` may arrive as a number. */
function saltenvOf(load: Fields): string | undefined {
  const saltenv = load.value("saltenv");
  return saltenv === undefined ? undefined : pyStr(saltenv);
}

function prefixOf(load: Fields): string {
  const prefix = load.text("prefix") ?? "";
  let [start, end] = [0, prefix.length];
  while (prefix[start] === "/") start++;
  while (end > start && prefix[end - 1] === "/") end--;
  return prefix.slice(start, end);
}

/** A request may list the backends to ask, or with a leading `-` those to leave out. */
function selectsRoots(load: Fields, field: string): boolean {
  const choice = load.value(field);
  if (choice === undefined || !pyTruthy(choice)) return true;
  const names = Array.isArray(choice) ? choice.map(pyStr) : pyStr(choice).split(",");
  return names.every((name) => name.startsWith("-")) ? !names.includes(`-${BACKEND}`) : names.includes(BACKEND);
}

/** Python's `list(os.stat(path))`. */
function pythonStat(stats: Stats): Packable {
  const times = [stats.atimeMs, stats.mtimeMs, stats.ctimeMs].map((ms) => Math.floor(ms / 1000));
  return [stats.mode, BigInt(stats.ino), BigInt(stats.dev), stats.nlink, stats.uid, stats.gid, stats.size, ...times];
}
