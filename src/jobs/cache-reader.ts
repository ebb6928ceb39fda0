import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import type { Config } from "../config/config.js";
import type { Dict, Value } from "../python-compat/value.js";
import { BrineError, errorMessage, unlessMissing } from "../util/errors.js";
import { unpack } from "../wire/codec.js";
import { startHash } from "../wire/hash-type.js";
import {
  DELIVERY_FILE,
  END_TIME_FILE,
  idOfReturnFolder,
  isMinionsFile,
  isPrefixFolder,
  isStorableId,
  LOAD_FILE,
  OUT_FILE,
  RETURN_FILE,
  returnFolderName,
} from "./cache-layout.js";

/** Reads the job cache, whether Brine or Salt wrote it. A damaged file is left out; other faults throw. */
export class JobCacheReader {
  readonly root: string;
  readonly cachedir: string;
  readonly #hashType: string;

  constructor(config: Config) {
    this.cachedir = config.salt.cachedir;
    this.root = `${config.salt.cachedir}/jobs`;
    this.#hashType = config.salt.hash_type;
  }

  /** The job's load, with the sorted ids that it expects under `Minions`, as Salt's `get_load` gives it. */
  job(jid: string): Dict | undefined {
    const folder = this.folderOf(jid);
    const load = readValue(`${folder}/${LOAD_FILE}`);
    if (load === undefined) this.requirePresent();
    if (!(load instanceof Map)) return undefined;
    const lists = namesIn(folder).filter(isMinionsFile);
    const minions = new Set(lists.flatMap((name) => readMinions(`${folder}/${name}`)));
    if (minions.size > 0) load.set("Minions", [...minions].sort());
    return load;
  }

  /** Each minion's `{return, retcode, success, out}` so far, in the order of the ids. */
  returns(jid: string): Map<string, Dict> {
    const folder = this.folderOf(jid);
    const returns = new Map<string, Dict>();
    const names = namesIn(folder).sort();
    if (!names.includes(LOAD_FILE)) this.requirePresent();
    for (const name of names) {
      const id = idOfReturnFolder(name);
      if (id === undefined) continue;
      const record = readReturn(`${folder}/${name}`);
      if (record) returns.set(id, record);
    }
    return returns;
  }

  /** Those whose return has arrived, without reading any. */
  returnedIds(jid: string): string[] {
    const entries = unlessMissing(() => readdirSync(this.folderOf(jid), { withFileTypes: true })) ?? [];
    const folders = entries.filter((entry) => entry.isDirectory() || entry.isSymbolicLink());
    return folders.flatMap(({ name }) => idOfReturnFolder(name) ?? []);
  }

  /** For delivery/stored.ts. */
  deliveryFile(jid: string): string {
    return unlessMissing(() => readFileSync(`${this.folderOf(jid)}/${DELIVERY_FILE}`, "utf8")) ?? "";
  }

  oneReturn(jid: string, id: string): Dict | undefined {
    return isStorableId(id) ? readReturn(`${this.folderOf(jid)}/${returnFolderName(id)}`) : undefined;
  }

  /** A job's load and one of its returns as they are on disk, for a copy. */
  storedBytes(jid: string, id: string): Record<"load" | "returnMsgpack" | "outMsgpack", Buffer | undefined> {
    const read = (...path: string[]) => unlessMissing(() => readFileSync([this.folderOf(jid), ...path].join("/")));
    const folder = returnFolderName(id);
    return { load: read(LOAD_FILE), returnMsgpack: read(folder, RETURN_FILE), outMsgpack: read(folder, OUT_FILE) };
  }

  /** Every job, in the order of the jids. The loads lack `Minions`. */
  list(): { jid: string; load: Dict }[] {
    this.requirePresent();
    const jobs = [];
    for (const prefix of namesIn(this.root).filter(isPrefixFolder)) {
      for (const rest of namesIn(`${this.root}/${prefix}`)) {
        const load = readValue(`${this.root}/${prefix}/${rest}/${LOAD_FILE}`);
        if (!(load instanceof Map)) continue;
        const jid = load.get("jid");
        if (typeof jid === "string") jobs.push({ jid, load });
      }
    }
    return jobs.sort((a, b) => (a.jid < b.jid ? -1 : 1));
  }

  /** When the last return came, under `job_cache_store_endtime`. */
  endTime(jid: string): string | undefined {
    return unlessMissing(() => readFileSync(`${this.folderOf(jid)}/${END_TIME_FILE}`, "utf8"))?.trimEnd();
  }

  /** Throws if the cache is gone or not mounted, so that its absence is never taken for "no jobs". */
  requirePresent(): void {
    try {
      statSync(`${this.root}/.`);
      if (!existsSync(this.ownDiskMark) || this.isOnOwnDisk) return;
    } catch (error) {
      throw this.unreadable(errorMessage(error));
    }
    throw this.unreadable("its disk is not mounted", `Mount it, or delete ${this.ownDiskMark} if it is gone for good.`);
  }

  /** A file that exists if the cache has been seen on a disk of its own. An unmounted disk leaves just an empty folder. */
  get ownDiskMark(): string {
    return `${this.cachedir}/brine/jobs-on-own-disk`;
  }

  get isOnOwnDisk(): boolean {
    return statSync(this.root).dev !== statSync(this.cachedir).dev;
  }

  protected unreadable(reason: string, remedy = "Put the folder or its disk back."): BrineError {
    return new BrineError("JOB_CACHE_UNREADABLE", `the job cache ${this.root} cannot be read: ${reason}`, { remedy });
  }

  protected folderOf(jid: string): string {
    const digest = startHash(this.#hashType).update(jid).digest("hex");
    return `${this.root}/${digest.slice(0, 2)}/${digest.slice(2)}`;
  }
}

export function readMinions(path: string): string[] {
  const ids = readValue(path);
  return Array.isArray(ids) ? ids.filter((id) => typeof id === "string") : [];
}

export function namesIn(folder: string): string[] {
  return unlessMissing(() => readdirSync(folder)) ?? [];
}

function readReturn(folder: string): Dict | undefined {
  const stored = readValue(`${folder}/${RETURN_FILE}`);
  if (stored === undefined) return undefined;
  // Old releases stored the bare return value.
  const record: Dict = stored instanceof Map && stored.has("return") ? stored : new Map([["return", stored]]);
  const out = readValue(`${folder}/${OUT_FILE}`);
  if (out !== undefined) record.set("out", out);
  return record;
}

function readValue(path: string): Value | undefined {
  const bytes = unlessMissing(() => readFileSync(path));
  try {
    return bytes && unpack(bytes);
  } catch {
    return undefined; // Cut short by a power failure: one such file must not hide every other job.
  }
}
