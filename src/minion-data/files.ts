import { existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, utimesSync } from "node:fs";
import { dirname, join } from "node:path";
import { writeAtomic } from "../os/atomic-write.js";
import { errorCode, unlessMissing, unlessThrown } from "../util/errors.js";
import { pack, Raw } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { MsgpackError } from "../wire/scan.js";
import { CacheFolder } from "./folder.js";

/** Salt 3006 and 3007 keep a folder for each minion, and 3008 one for each kind of data. */
export type Layout = "per-minion" | "banks";
export type BankName = "grains" | "pillar" | "mine";

const FOLDER_NAMES = ["grains", "pillar", "mine", "minions"];
const FILE_MODE = 0o600;

/** The state of the files that can hold one minion's part of a bank. */
export interface BankStamp {
  /** How many of the two layouts have one. */
  files: number;
  /** Changes when any of them is replaced. */
  version: number;
  newest?: string;
  newestBytes: number;
}

/** The minion data cache on disk, as the stock tools read and change it. Ids must be valid. */
export class CacheFiles {
  /** By id, the keys `<id>:<pillarenv>` of the pillars that Salt 3008.0 to 3008.6 had written at the start. */
  #pillarenvKeys: Map<string, string[]> | undefined;
  readonly #hasKey: (id: string) => boolean;
  readonly #root: CacheFolder;
  readonly #folders: Map<string, CacheFolder>;
  readonly #cachedir: string;
  readonly #layout: Layout;

  constructor(cachedir: string, layout: Layout, hasKey: (id: string) => boolean) {
    this.#hasKey = hasKey;
    this.#cachedir = cachedir;
    this.#layout = layout;
    this.#root = new CacheFolder(cachedir, "", (name) => FOLDER_NAMES.includes(name));
    this.#folders = new Map(FOLDER_NAMES.map((name) => [name, new CacheFolder(cachedir, name)]));
  }

  /** Throws `CacheUnreadable` while a folder of the bank is away: its files would seem deleted, and new ones get lost. */
  verify(bank: BankName): void {
    this.#root.verify();
    for (const name of [bank, "minions"]) this.#root[this.#folders.get(name)?.verify() ? "add" : "delete"](name);
  }

  /** Stops waiting for the folders that `wasFlushed` picks by name. */
  forgetFolders(wasFlushed: (name: string) => boolean): void {
    for (const [name, folder] of this.#folders) {
      if (!wasFlushed(name)) continue;
      folder.reset();
      this.#root.delete(name);
    }
  }

  /** Where an error arose, without the file's name, which would be a minion's id. */
  folderOf(bank: BankName, error: unknown): string {
    const path = error instanceof Error && "path" in error ? String(error.path) : this.#path(this.#layout, bank, "");
    const [name] = this.#locate(path);
    return this.#folders.has(name) ? `${this.#cachedir}/${name}` : this.#cachedir;
  }

  stamp(bank: BankName, id: string): BankStamp {
    const stamp: BankStamp = { files: 0, version: 0, newestBytes: 0 };
    let newestMs = -Infinity;
    for (const path of this.#paths(bank, id)) {
      const stats = unlessMissing(() => statSync(path, { throwIfNoEntry: false }));
      if (!stats) continue;
      if (!stats.isFile()) throw Object.assign(new Error(`${path} is not a file`), { code: "EISDIR", path });
      if (path === this.#path("banks", bank, id) || path === this.#path("per-minion", bank, id)) stamp.files += 1;
      stamp.version += stats.mtimeMs + stats.size + (stats.ino % 2 ** 32);
      if (stats.mtimeMs <= newestMs) continue;
      newestMs = stats.mtimeMs;
      stamp.newest = path;
      stamp.newestBytes = stats.size;
    }
    return stamp;
  }

  read(bank: BankName, id: string, path: string): Buffer | undefined {
    const bytes = readFileSync(path);
    this.#note(path, "add");
    if (bank === "mine") return bytes;
    if (path === this.#path("per-minion", bank, id)) return Fields.parse(bytes)?.raw(bank)?.bytes;
    if (bank === "grains") return bytes;
    // Under pillar_cache, 3008 wraps a pillar together with its expiry time.
    const fields = Fields.parse(bytes);
    return fields?.names().sort().join() === "_expires,data" ? fields.raw("data")?.bytes : bytes;
  }

  /** Without `pillar`, the one on disk stays. Gives the paths that were written. */
  writeData(id: string, grains: Buffer, pillar: Buffer | undefined): string[] {
    const written: string[] = [];
    const write = (path: string, content: Buffer): void => {
      this.write(path, content);
      written.push(path);
    };
    for (const layout of this.#layoutsToWrite("grains", id)) {
      const path = this.#path(layout, "grains", id);
      if (layout === "per-minion") {
        const kept = pillar ?? this.#readablePillar(id);
        write(path, pack({ grains: new Raw(grains), pillar: kept ? new Raw(kept) : {} }));
        continue;
      }
      // With grains beside it, another minion's file of this name would pass for this one's pillar.
      if (this.#pillarOwner(id) !== id) this.#unlink(this.#path(layout, "pillar", id));
      write(path, grains);
      if (pillar) write(this.#path(layout, "pillar", id), pillar);
    }
    return written;
  }

  /** For files that another thread wrote. */
  noteWritten(paths: readonly string[]): void {
    for (const path of paths) this.#note(path, "add");
  }

  writeMine(id: string, mine: Buffer): void {
    for (const layout of this.#layoutsToWrite("mine", id)) this.write(this.#path(layout, "mine", id), mine);
  }

  remove(bank: BankName, id: string): void {
    for (const path of this.#paths(bank, id)) this.#unlink(path);
  }

  /** Also what the minion pushed with `cp.push`, as `salt-key` does. */
  removeFolder(id: string): void {
    const path = `${this.#cachedir}/minions/${id}`;
    rmSync(path, { recursive: true, force: true });
    this.#note(path, "delete");
  }

  /** The unfinished file stays out of the banks, where Salt would take it for a minion. */
  write(path: string, content: Buffer): void {
    const write = () => writeAtomic(path, content, { mode: FILE_MODE, scratchDir: this.#cachedir });
    try {
      if (!renewIfSame(path, content)) write();
    } catch (error) {
      if (errorCode(error) !== "ENOENT") throw error;
      mkdirSync(dirname(path), { recursive: true });
      write();
    }
    this.#note(path, "add");
  }

  #unlink(path: string): void {
    unlessMissing(() => rmSync(path));
    // A minion's folder in the older layout stays.
    if (this.#locate(path)[0] !== "minions") this.#note(path, "delete");
  }

  #note(path: string, change: "add" | "delete"): void {
    const [folder, name] = this.#locate(path);
    this.#folders.get(folder)?.[change](name);
  }

  #locate(path: string): [folder: string, name: string] {
    const [folder = "", name = ""] = path.slice(this.#cachedir.length + 1).split("/", 2);
    return [folder, name];
  }

  /** A damaged file must not keep new grains from replacing it. */
  #readablePillar(id: string): Buffer | undefined {
    const { newest } = this.stamp("pillar", id);
    try {
      return newest === undefined ? undefined : this.read("pillar", id, newest);
    } catch (error) {
      if (error instanceof MsgpackError) return undefined;
      throw error;
    }
  }

  /** A file of the other layout is kept up to date, for the release that wrote it may come back. Ours is newest. */
  #layoutsToWrite(bank: BankName, id: string): Layout[] {
    const other = this.#layout === "banks" ? "per-minion" : "banks";
    return existsSync(this.#path(other, bank, id)) ? [other, this.#layout] : [this.#layout];
  }

  #paths(bank: BankName, id: string): string[] {
    const keys = bank === "pillar" ? this.#pillarKeys(id) : [id];
    const [inBanks, perMinion] = [
      keys.map((key) => this.#path("banks", bank, key)),
      this.#path("per-minion", bank, id),
    ];
    return this.#layout === "banks" ? [...inBanks, perMinion] : [perMinion, ...inBanks];
  }

  #pillarKeys(id: string): string[] {
    if (!this.#pillarenvKeys) {
      const names = unlessMissing(() => readdirSync(join(this.#cachedir, "pillar"))) ?? [];
      const index = new Map<string, string[]>();
      for (const key of names.filter((name) => name.endsWith(".p")).map((name) => name.slice(0, -2))) {
        for (const start of beforeColons(key)) index.set(start, [...(index.get(start) ?? []), key]);
      }
      this.#pillarenvKeys = index;
    }
    return [id, ...(this.#pillarenvKeys.get(id) ?? [])].filter((key) => this.#pillarOwner(key) === id);
  }

  /**
   * `pillar/a:b.p` is the pillar of the minion `a:b`, or that of `a` in the environment `b`. A minion's own pillar has
   * its grains beside it. Otherwise the file belongs to the one minion that could have it, and to none if several could.
   */
  #pillarOwner(key: string): string | undefined {
    const hasGrains = (layout: Layout, id: string) => existsSync(this.#path(layout, "grains", id));
    if (!key.includes(":") || hasGrains("banks", key)) return key;
    const isMinion = (id: string) => this.#hasKey(id) || hasGrains("banks", id) || hasGrains("per-minion", id);
    const [owner = key, another] = [key, ...beforeColons(key)].filter(isMinion);
    return another === undefined ? owner : undefined;
  }

  #path(layout: Layout, bank: BankName, key: string): string {
    if (layout === "banks") return `${this.#cachedir}/${bank}/${key}.p`;
    return `${this.#cachedir}/minions/${key}/${bank === "mine" ? "mine" : "data"}.p`;
  }
}

/** Minions mostly send what they sent before, and replacing a file costs many times what reading it does. */
function renewIfSame(path: string, content: Buffer): boolean {
  const renew = (): boolean => {
    const stats = lstatSync(path, { throwIfNoEntry: false });
    const isOurs = stats?.isFile() && (stats.mode & 0o777) === FILE_MODE;
    if (!isOurs || stats?.size !== content.length || !readFileSync(path).equals(content)) return false;
    // The time tells which layout's file is the newest.
    const now = new Date();
    utimesSync(path, now, now);
    return true;
  };
  return unlessThrown(renew) ?? false;
}

function beforeColons(key: string): string[] {
  return [...key.matchAll(/:/g)].map(({ index }) => key.slice(0, index));
}
