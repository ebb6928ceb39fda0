import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { isValidId } from "../keys/folders.js";
import { type Attempt, attempting, type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { errorMessage, unlessMissing } from "../util/errors.js";
import { pack, Raw } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { type Document, DocumentPool } from "./document.js";
import type { CacheFiles } from "./files.js";
import { CacheUnreadable } from "./folder.js";
import { readStockIndex, stockIndexVersion } from "./stock-resources.js";

const FORMAT_VERSION = 1;

export interface DeclaredResource {
  type: string;
  id: string;
  grains: Buffer | undefined;
  /** Set while a registration that has not named it yet is under way: the number of the chunk that is due next. */
  awaitsChunk?: number | undefined;
}

/** One request's place in a registration. A minion before 3008.7 sends all its types in a single one. */
interface Chunk {
  /** The type that the registration replaces; without one, it replaces all. */
  type: string | undefined;
  index: number;
  isLast: boolean;
}

/** Something that a 3008 minion manages, and runs jobs for under the resource's own id. */
export interface Resource {
  type: string;
  id: string;
  minion: string;
  /** When this minion first registered it. */
  sinceMs: number;
  grains: Document | undefined;
  awaitsChunk: number | undefined;
}

/** Type and id become the name of a file in Salt's `resource_grains` bank. */
export function isValidResource(type: string, id: string): boolean {
  return /^[^:]+$/.test(type) && isValidId(id) && isValidId(`${type}:${id}.p`);
}

function nameOf({ type, id }: { type: string; id: string }): string {
  return `${type}:${id}`;
}

/**
 * Which minion registered which resource. An id belongs to the accepted minion that has claimed it for longest, so
 * no minion can take over another's resource, and a resource that moves changes hands when the old claim ends.
 */
export class Resources {
  readonly #byMinion = new Map<string, Resource[]>();
  readonly #claims = new Map<string, Resource[]>();
  readonly #pool = new DocumentPool();
  readonly #folder: string;
  #unreadable: CacheUnreadable | undefined;
  readonly #cachedir: string;
  readonly #files: CacheFiles;
  readonly #warn: ThrottledLog;
  readonly #attempt: Attempt;

  constructor(cachedir: string, files: CacheFiles, log: Logger) {
    this.#cachedir = cachedir;
    this.#files = files;
    this.#warn = throttled(log);
    this.#attempt = attempting(log, "cannot read or write the registered resources", "warn");
    this.#folder = join(cachedir, "brine", "resources");
    this.#load();
    this.#attempt(() => this.#takeOverFromStock());
  }

  /** Throws while a saved registration cannot be read, since a target would then pass over its resources in silence. */
  requireLoaded(): void {
    if (this.#unreadable) this.#load();
    if (this.#unreadable) throw this.#unreadable;
  }

  /** The minion that may speak for this resource id. None may for an id that is a minion's own. */
  manager(id: string, accepted: ReadonlySet<string>): string | undefined {
    return accepted.has(id) ? undefined : this.#claims.get(id)?.find(({ minion }) => accepted.has(minion))?.minion;
  }

  /** The resources of one id, one for each type, as registered by the id's manager. */
  named(id: string, accepted: ReadonlySet<string>): Resource[] {
    const manager = this.manager(id, accepted);
    return this.#claims.get(id)?.filter(({ minion }) => minion === manager) ?? [];
  }

  ids(accepted: ReadonlySet<string>): string[] {
    return [...this.#claims.keys()].filter((id) => this.manager(id, accepted) !== undefined);
  }

  hasAny(minion: string): boolean {
    return this.#byMinion.has(minion);
  }

  /** Also the ids that no minion may speak for. */
  claimedIds(): string[] {
    return [...this.#claims.keys()];
  }

  claimants(id: string): string[] {
    return this.#claims.get(id)?.map(({ minion }) => minion) ?? [];
  }

  managers(): string[] {
    return [...this.#byMinion.keys()];
  }

  /**
   * A publication's `resource_owners`: the type and manager of each resource among `ids`. From 3008.7, a minion runs
   * a job for no other resource. An id that its manager has under several types is left out unless `type` picks one.
   */
  owners(ids: readonly string[], accepted: ReadonlySet<string>, type?: string): Map<string, [string, string]> {
    const owners = new Map<string, [string, string]>();
    for (const id of this.#claims.size > 0 ? ids : []) {
      const [only, another] = this.named(id, accepted).filter((each) => type === undefined || each.type === type);
      if (another)
        this.#warn("resource-types", { id }, "a job skips a resource whose id has several types; use T@type:id");
      else if (only) owners.set(id, [only.type, only.minion]);
    }
    return owners;
  }

  /**
   * A minion's whole registration once a chunk is added. What it had before goes only when the last chunk comes with
   * none missed. That progress is part of the record, so a restart or another member of a cluster can take up the rest.
   */
  withChunk(minion: string, named: DeclaredResource[], { type, index, isLast }: Chunk): DeclaredResource[] {
    const all = new Map<string, DeclaredResource>();
    for (const old of this.#byMinion.get(minion) ?? []) {
      const isDue = (type === undefined || old.type === type) && (index === 0 || old.awaitsChunk === index);
      if (isDue && isLast) continue;
      const awaitsChunk = isDue ? index + 1 : old.awaitsChunk;
      all.set(nameOf(old), { type: old.type, id: old.id, grains: old.grains?.bytes(), awaitsChunk });
    }
    for (const resource of named) all.set(nameOf(resource), resource);
    return [...all.values()];
  }

  /** What `replace` takes, and what is saved: a minion's whole registration. */
  record(minion: string, declared: DeclaredResource[]): Buffer {
    const now = Date.now();
    const resources = declared.map(({ type, id, grains, awaitsChunk }) => ({
      type,
      id,
      since_ms: this.#claims.get(id)?.find((claim) => claim.minion === minion)?.sinceMs ?? now,
      grains: grains && new Raw(grains),
      awaits_chunk: awaitsChunk,
    }));
    return pack({ version: FORMAT_VERSION, resources });
  }

  saved(minion: string): Buffer | undefined {
    return this.hasAny(minion) ? unlessMissing(() => readFileSync(join(this.#folder, minion))) : undefined;
  }

  replace(minion: string, record: Buffer): void {
    const before = this.#byMinion.get(minion) ?? [];
    const after = this.#index(minion, record);
    this.#attempt(() => {
      if (after.length > 0) this.#files.write(join(this.#folder, minion), record);
      else rmSync(join(this.#folder, minion), { force: true });
      const changed = new Map(before.map((each) => [nameOf(each), each]));
      for (const resource of after) {
        const old = changed.get(nameOf(resource))?.grains?.bytes();
        const isSame =
          old && resource.grains?.bytes().equals(old) && existsSync(this.#grainsPath(resource.type, resource.id));
        if (isSame) changed.delete(nameOf(resource));
        else changed.set(nameOf(resource), resource);
      }
      for (const { type, id } of changed.values()) {
        const path = this.#grainsPath(type, id);
        const grains = this.#claims.get(id)?.find((claim) => claim.type === type)?.grains;
        if (grains) this.#files.write(path, grains.bytes());
        else rmSync(path, { force: true });
      }
    });
  }

  #load(): void {
    this.#unreadable = undefined;
    const read = <Result>(work: () => Result): Result | undefined => {
      try {
        return unlessMissing(work);
      } catch (error) {
        this.#unreadable = CacheUnreadable.from(error, this.#folder);
        this.#warn("resources", { error: errorMessage(error) }, "cannot read the registered resources");
        return undefined;
      }
    };
    for (const minion of read(() => readdirSync(this.#folder)) ?? []) {
      const record = this.hasAny(minion) ? undefined : read(() => readFileSync(join(this.#folder, minion)));
      if (record) this.#attempt(() => this.#index(minion, record));
    }
  }

  /** Once for each time that a stock master ran in between, whose registrations are then the newer ones. */
  #takeOverFromStock(): void {
    const version = stockIndexVersion(this.#cachedir);
    const marker = join(this.#cachedir, "brine", "resources-taken-over");
    const note = pack({ version: FORMAT_VERSION, index: version });
    if (version === undefined || unlessMissing(() => readFileSync(marker))?.equals(note)) return;
    const declared = new Map<string, DeclaredResource[]>();
    for (const { minion, type, id } of readStockIndex(this.#cachedir)) {
      if (!isValidId(minion) || !isValidResource(type, id)) continue;
      if (!declared.has(minion)) declared.set(minion, []);
      declared.get(minion)?.push({ type, id, grains: unlessMissing(() => readFileSync(this.#grainsPath(type, id))) });
    }
    for (const [minion, resources] of declared) this.replace(minion, this.record(minion, resources));
    this.#files.write(marker, note);
  }

  #grainsPath(type: string, id: string): string {
    return join(this.#cachedir, "resource_grains", `${type}:${id}.p`);
  }

  #index(minion: string, record: Buffer): Resource[] {
    const resources = this.#parse(minion, record);
    for (const { id } of this.#byMinion.get(minion) ?? []) {
      const others = this.#claims.get(id)?.filter((claim) => claim.minion !== minion) ?? [];
      if (others.length > 0) this.#claims.set(id, others);
      else this.#claims.delete(id);
    }
    for (const resource of resources) {
      const claims = this.#claims.get(resource.id) ?? [];
      claims.splice(claims.findLastIndex(({ sinceMs }) => sinceMs <= resource.sinceMs) + 1, 0, resource);
      this.#claims.set(resource.id, claims);
    }
    if (resources.length > 0) this.#byMinion.set(minion, resources);
    else this.#byMinion.delete(minion);
    return resources;
  }

  #parse(minion: string, record: Buffer): Resource[] {
    const fields = Fields.parse(record);
    if (fields?.integer("version") !== FORMAT_VERSION) throw new Error(`the format is not version ${FORMAT_VERSION}`);
    return (fields.items("resources") ?? []).flatMap(({ bytes }) => {
      const each = Fields.parse(bytes);
      const [type = "", id = "", grains] = [each?.text("type"), each?.text("id"), each?.raw("grains")];
      if (!isValidResource(type, id)) return [];
      const sinceMs = each?.integer("since_ms") ?? 0;
      const awaitsChunk = each?.integer("awaits_chunk");
      return { type, id, minion, sinceMs, awaitsChunk, grains: grains && this.#pool.document(grains.bytes) };
    });
  }
}
