import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import type { Grant } from "../../acl/grants.js";
import type { Config } from "../../config/config.js";
import { writeAtomic } from "../../os/atomic-write.js";
import { type Dict, isDict, toPlain, type Value } from "../../python-compat/value.js";
import { unlessMissing } from "../../util/errors.js";
import { pack, unpack } from "../../wire/codec.js";
import { isValidJid, JID_FILE } from "../cache-layout.js";
import { JobCacheReader } from "../cache-reader.js";
import type { Caller } from "../callers.js";
import { decodeState, summarize } from "./state.js";
import type { BatchSummary } from "./summary.js";

const STATE_FILE = ".batch.p";
const RIGHTS_FILE = ".brine-rights.p";

export type Authority = Pick<Caller, "rights" | "grant">;

/** Each batch's state, in its job's folder, and Salt's index of the batches that are running. Errors throw. */
export class BatchFiles extends JobCacheReader {
  readonly #index: string;

  constructor(config: Config) {
    super(config);
    this.#index = `${config.salt.cachedir}/batch_active.p`;
  }

  /**
   * For a job that may turn out to be a batch. Stock `salt` writes both of Salt's files itself, as root, and keeps the
   * owner and mode of those that exist. So they stay readable to the master's user, and to no other.
   */
  prepare(jid: string, { rights, grant }: Authority): void {
    const folder = this.#createFolder(jid);
    if (rights !== "all" || grant) writeAtomic(`${folder}/${RIGHTS_FILE}`, pack({ rights, grant }), { durable: true });
    for (const path of [`${folder}/${STATE_FILE}`, this.#index]) {
      if (!existsSync(path)) writeFileSync(path, "", { flag: "a", mode: 0o600 });
    }
  }

  /** What the caller who published the job could run then, and by what. */
  authority(jid: string): Authority {
    const stored = readValue(`${this.folderOf(jid)}/${RIGHTS_FILE}`);
    if (!isDict(stored)) return { rights: stored === undefined ? "all" : [] };
    const [rights, grant] = [stored.get("rights"), stored.get("grant")];
    return {
      rights: rights === "all" || Array.isArray(rights) ? rights : [],
      grant: isDict(grant) ? (toPlain(grant) as Grant) : undefined,
    };
  }

  state(jid: string): Dict | undefined {
    const state = readValue(`${this.folderOf(jid)}/${STATE_FILE}`);
    return isDict(state) ? state : undefined;
  }

  /** Undefined unless the job is a batch for a master to run. */
  summary(jid: string): BatchSummary | undefined {
    const stored = this.state(jid);
    return stored?.get("driver") === "master" ? summarize(decodeState(jid, stored)) : undefined;
  }

  saveState(jid: string, state: Dict, { durable = false } = {}): void {
    writeAtomic(`${this.#createFolder(jid)}/${STATE_FILE}`, pack(state), { durable });
  }

  listed(): string[] {
    const jids = readValue(this.#index);
    return Array.isArray(jids) ? jids.filter(isValidJid) : [];
  }

  setListed(jid: string, isListed: boolean): void {
    const jids = this.listed();
    if (jids.includes(jid) === isListed) return;
    const changed = isListed ? [...jids, jid].sort() : jids.filter((other) => other !== jid);
    writeAtomic(this.#index, pack(changed), { durable: true });
  }

  #createFolder(jid: string): string {
    const folder = this.folderOf(jid);
    // Expiry removes a folder without this file.
    if (mkdirSync(folder, { recursive: true })) writeFileSync(`${folder}/${JID_FILE}`, jid);
    return folder;
  }
}

function readValue(path: string): Value | undefined {
  const bytes = unlessMissing(() => readFileSync(path));
  try {
    return bytes?.length ? unpack(bytes) : undefined;
  } catch (cause) {
    throw new Error(`${path} is damaged; delete it`, { cause });
  }
}
