import { join } from "node:path";
import type { KnownMinions } from "../../auth/known-minions.js";
import type { EventBus } from "../../events/bus.js";
import type { JobCache } from "../../jobs/cache.js";
import type { JobRecord } from "../../jobs/publication.js";
import type { ReturnStore } from "../../jobs/return-store.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import type { MinionDataCache, MinionDataChange } from "../../minion-data/cache.js";
import { throttled } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import { type FileChange, SharedFolder } from "./shared-folder.js";

/** Salt's log-in tokens, and the record of which minion published which job. */
const FOLDERS = ["tokens", "publish_auth"] as const;
type Folder = (typeof FOLDERS)[number];

/** What stays true of the fleet until it is replaced, so that a new member needs a copy. */
export type Fact =
  | { kind: "data"; change: MinionDataChange }
  | { kind: "pin"; id: string; digest: string }
  | { kind: "file"; folder: Folder; change: FileChange };

export type Update =
  | Fact
  | { kind: "event"; tag: string; data: Buffer; sender?: string | undefined }
  | { kind: "job"; job: JobRecord }
  | { kind: "return"; jid: string; id: string; event: Buffer };

export interface ReplicatorParts extends Runtime {
  bus: EventBus;
  keys: MinionKeys;
  known: KnownMinions;
  data: MinionDataCache;
  jobCache: JobCache;
  returnStore: Pick<ReturnStore, "acceptShared">;
}

/** Turns what happens on this master into news for the other members, and their news into changes here. */
export class Replicator {
  readonly folders: Record<Folder, SharedFolder>;
  #applying = false;
  readonly #parts: ReplicatorParts;
  readonly #send: (news: Update) => void;

  constructor(parts: ReplicatorParts, send: (news: Update) => void) {
    this.#parts = parts;
    this.#send = send;
    const { cachedir } = parts.config.salt;
    const warn = throttled(parts.log);
    const share = (folder: Folder, path: string) =>
      new SharedFolder(path, warn, (change) => send({ kind: "file", folder, change }));
    this.folders = {
      tokens: share("tokens", join(cachedir, "tokens")),
      publish_auth: share("publish_auth", join(cachedir, "publish_auth")),
    };
  }

  start(signal: AbortSignal): void {
    const { bus, data, known } = this.#parts;
    bus.on("event", (event, scope) => {
      if (scope === "shared") this.#send({ kind: "event", ...event });
    });
    data.onChange((change) => {
      // Each member forgets a minion by itself when the key goes.
      if (change.kind !== "forget") this.#send({ kind: "data", change });
    });
    known.on("pinned", ({ id, digest }) => {
      if (!this.#applying) this.#send({ kind: "pin", id, digest });
    });
    for (const folder of FOLDERS) this.folders[folder].watch(signal);
  }

  /** News that is not `live` is only stored: its events were for those who listened at the time. */
  apply(news: Update & { onDuty?: boolean }, live: boolean): void {
    const { bus, data, keys, jobCache, returnStore } = this.#parts;
    const scope = news.onDuty ? "handled" : "remote";
    if (news.kind === "event") {
      if (live) bus.pass({ tag: news.tag, data: news.data, sender: news.sender }, scope);
    } else if (news.kind === "return") {
      returnStore.acceptShared(news.jid, news.id, news.event, live ? scope : undefined);
    } else if (news.kind === "job") {
      const { jid, record, minions, noCache } = news.job;
      if (noCache) jobCache.markNoCache(jid);
      jobCache.saveJob(jid, record, minions);
    } else if (news.kind === "data") {
      if (keys.accepted(news.change.id)) data.apply(detached(news.change));
    } else if (news.kind === "pin") {
      this.#pin(news.id, news.digest);
    } else {
      this.folders[news.folder].apply(news.change);
    }
  }

  *facts(): Generator<Fact> {
    const { keys, data, known } = this.#parts;
    for (const id of [...keys.acceptedIds]) {
      const key = keys.accepted(id);
      if (key && known.usedProtocol3(id)) yield { kind: "pin", id, digest: key.digest };
      for (const change of data.describe(id)) yield { kind: "data", change };
    }
    for (const change of this.folders.tokens.all()) yield { kind: "file", folder: "tokens", change };
  }

  #pin(id: string, digest: string): void {
    const key = this.#parts.keys.accepted(id);
    if (key?.digest !== digest) return;
    this.#applying = true;
    this.#parts.known.noteProtocol3(key);
    this.#applying = false;
  }
}

/** The cache keeps these buffers, which would otherwise keep the whole batch that they came in. */
function detached(change: MinionDataChange): MinionDataChange {
  const copies = Object.entries(change).map(([name, value]) => [
    name,
    Buffer.isBuffer(value) ? Buffer.from(value) : value,
  ]);
  return Object.fromEntries(copies) as MinionDataChange;
}

/** Facts with the same subject replace each other. */
export function subjectOf(fact: Fact): string {
  if (fact.kind === "data") return `${fact.change.kind}/${fact.change.id}`;
  return fact.kind === "pin" ? `pin/${fact.id}` : `${fact.folder}/${fact.change.name}`;
}

export function isFact(news: Update): news is Fact {
  return news.kind === "data" || news.kind === "pin" || news.kind === "file";
}

export function contentBytes(news: Update): number {
  if (news.kind === "event") return news.data.length;
  if (news.kind === "return") return news.event.length;
  if (news.kind === "job") return news.job.record.length + news.job.minions.length * 32;
  const parts: unknown[] = news.kind === "pin" ? [] : Object.values(news.change);
  return parts.reduce<number>((sum, part) => sum + (Buffer.isBuffer(part) ? part.length : 0), 0);
}
