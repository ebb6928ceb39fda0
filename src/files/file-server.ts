import type { Stats } from "node:fs";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import type { Packable } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import { Hashes, type Reply, serveChunk } from "./contents.js";
import type { ListKind } from "./listing.js";
import { ListingCache } from "./listing-cache.js";
import { type FoundFile, type Roots, splitRequest, staysInRoot } from "./roots.js";
import type { FileSettings } from "./settings.js";

const BACKEND = "roots";
const NO_FILE = { path: "", rel: "" };
const NO_CHUNK = { data: "", dest: "" };

interface FileCall {
  serve(server: FileServer, load: Fields): Reply;
  /** The reply for what does not exist. */
  nothing: Packable;
}

export const FILE_CALLS = {
  _file_envs: { serve: (server, load) => server.environments(load), nothing: [] },
  _file_find: { serve: (server, load) => server.find(load), nothing: NO_FILE },
  _file_hash: { serve: (server, load) => server.hash(load), nothing: "" },
  _file_hash_and_stat: { serve: (server, load) => server.hashAndStat(load), nothing: ["", null] },
  _serve_file: { serve: (server, load) => server.serve(load), nothing: NO_CHUNK },
  _file_list: { serve: (server, load) => server.list("files", load), nothing: [] },
  _dir_list: { serve: (server, load) => server.list("folders", load), nothing: [] },
  _file_list_emptydirs: { serve: (server, load) => server.list("emptyFolders", load), nothing: [] },
  _symlink_list: { serve: (server, load) => server.links(load), nothing: {} },
} satisfies Record<string, FileCall>;

export type FileCommand = keyof typeof FILE_CALLS;

/** Salt's `roots` backend. Each method takes a minion's request and gives the reply that Salt would. */
export class FileServer {
  readonly #roots: Roots;
  readonly #listings: ListingCache;
  readonly #hashes: Hashes;
  readonly #settings: FileSettings;

  constructor(settings: FileSettings, roots: Roots) {
    this.#roots = roots;
    this.#listings = new ListingCache(roots);
    this.#hashes = new Hashes(roots.disk, settings.hashType);
    this.#settings = settings;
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

  has(load: Fields): boolean {
    return this.#find(load, saltenvOf(load) ?? "base") !== undefined;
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
    return serveChunk(this.#roots.disk, file, offset, this.#settings.chunkBytes, gzipLevel);
  }

  async list(kind: ListKind, load: Fields): Promise<Packable> {
    return (await this.#listing(load))?.encoded(kind, prefixOf(load, this.#settings)) ?? [];
  }

  async links(load: Fields): Promise<Packable> {
    return (await this.#listing(load))?.links(prefixOf(load, this.#settings)) ?? {};
  }

  #listing(load: Fields) {
    const saltenv = saltenvOf(load);
    if (saltenv === undefined || !selectsRoots(load, "fsbackend")) return undefined;
    return this.#listings.current(this.#roots.foldersOf(saltenv));
  }

  #find(load: Fields, saltenv = saltenvOf(load)): FoundFile | undefined {
    const path = load.text("path");
    return path && saltenv !== undefined ? this.#roots.find(path, saltenv) : undefined;
  }

  #hashOf(file: FoundFile): Reply {
    const reply = (hsum: string) => ({ hash_type: this.#settings.hashType, hsum });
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

function prefixOf(load: Fields, { prefixKeepsSlash }: FileSettings): string {
  const prefix = load.text("prefix") ?? "";
  let [start, end] = [0, prefix.length];
  while (prefix[start] === "/") start++;
  while (end > start && prefix[end - 1] === "/") end--;
  return prefix.slice(start, prefixKeepsSlash ? end + 1 : end);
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
