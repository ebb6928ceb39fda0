import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { KnownMinions } from "../../auth/known-minions.js";
import type { EventBus } from "../../events/bus.js";
import type { BusEvent } from "../../events/frames.js";
import type { PushedChunk, PushedFiles } from "../../files/pushed-files.js";
import { type MinionEntry, subjectOfEntry } from "../../fleet/minion-records.js";
import type { FleetStore } from "../../fleet/store.js";
import type { JobCache } from "../../jobs/cache.js";
import { isProbe } from "../../jobs/delivery/probes.js";
import type { JobRecord } from "../../jobs/publication.js";
import type { ReturnStore } from "../../jobs/return-store.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import type { GrainsAndPillar, MinionDataCache, MinionDataChange } from "../../minion-data/cache.js";
import { attempting } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import { StateFile } from "../../os/state-file.js";
import { type RunnerRecord, readRunnerRecord, saveRunnerRecord } from "./runner-records.js";
import { type FileChange, SharedFolder } from "./shared-folder.js";

/** Salt's log-in tokens, its record of which minion published which job, and its list of syndics. */
type Folder = "tokens" | "publish_auth" | "syndics";

/** An update that stays valid until it is replaced, so that a new member needs a copy of it. */
export type Fact =
  | { kind: "data"; change: MinionDataChange }
  | { kind: "fleet"; entry: MinionEntry }
  | { kind: "pin"; id: string; digest: string }
  | { kind: "file"; folder: Folder; change: FileChange };

/** A fact of which the last to arrive counts, since it carries no time. */
type Replaceable = Extract<Fact, { kind: "data" | "file" }>;

/** What `isUnchecked` came from a minion while the member was out of sync, and might not know of its removal. */
export type Update =
  | Fact
  | { kind: "event"; tag: string; data: Buffer; sender?: string | undefined; isUnchecked?: boolean }
  | { kind: "job"; job: JobRecord }
  /** A line of a job's delivery file, for the members that were away when it was decided. */
  | { kind: "outcome"; jid: string; line: string }
  | { kind: "return"; jid: string; id: string; event: Buffer; syndic?: string | undefined; isUnchecked?: boolean }
  | { kind: "runner"; record: RunnerRecord }
  | { kind: "push"; chunk: PushedChunk };

export interface ReplicatorParts extends Pick<Runtime, "config" | "log"> {
  bus: EventBus;
  keys: MinionKeys;
  known: KnownMinions;
  data: MinionDataCache;
  fleet: FleetStore;
  jobCache: JobCache;
  returnStore: Pick<ReturnStore, "acceptShared">;
  pushedFiles: PushedFiles;
  managerOf(id: string): string | undefined;
}

/** Turns what happens on this master into updates for the other members, and their updates into changes here. */
export class Replicator {
  readonly folders: Record<Folder, SharedFolder>;
  readonly #parts: ReplicatorParts & { send(update: Update): void };

  constructor(parts: ReplicatorParts & { send(update: Update): void }) {
    this.#parts = parts;
    const { config, log, send } = parts;
    const share = (folder: Folder) =>
      new SharedFolder(join(config.salt.cachedir, folder), log, (change) => send({ kind: "file", folder, change }));
    this.folders = { tokens: share("tokens"), publish_auth: share("publish_auth"), syndics: share("syndics") };
  }

  start(signal: AbortSignal): void {
    const { config, log, bus, data, known, jobCache, pushedFiles, send } = this.#parts;
    const attempt = attempting(log, "could not share a runner's job record", "warn");
    bus.on("event", (event, scope) => {
      if (scope !== "shared") return;
      // First, so that whoever hears of the end can look the job up.
      const record = attempt(() => readRunnerRecord(jobCache, event));
      if (record) send({ kind: "runner", record });
      send({ kind: "event", ...event });
    });
    pushedFiles.on("stored", (chunk) => send({ kind: "push", chunk }));
    data.onChange((change) => {
      // Each member forgets a minion by itself when the key goes.
      if (change.kind !== "forget") send({ kind: "data", change });
    });
    known.on("pinned", ({ id, digest }) => send({ kind: "pin", id, digest }));
    this.#parts.fleet.on("observed", (entry) => send({ kind: "fleet", entry }));
    // Not private as the other two are: every user of stock `salt` reads it.
    mkdirSync(join(config.salt.cachedir, "syndics"), { recursive: true });
    for (const folder of Object.values(this.folders)) folder.watch(signal);
    attempting(log, "could not share the list of syndics", "warn")(() => this.#bringSyndics());
  }

  /** Adds the syndics that this master knew before it shared them. Only once, or it would undo a removal. */
  #bringSyndics(): void {
    const { config, send } = this.#parts;
    const done = new StateFile<true>(config.salt.cachedir, "cluster-syndics");
    if (done.read() !== "missing") return;
    for (const change of this.folders.syndics.all()) send({ kind: "file", folder: "syndics", change });
    done.write(true);
  }

  /** Of what has waited in an outbox for very long, the facts may well have been replaced since. */
  admits(update: Update, isStale: boolean): boolean {
    if (update.kind !== "return" && update.kind !== "event")
      return !isStale || !isFact(update) || update.kind === "pin";
    if (!update.isUnchecked) return true;
    const sender =
      update.kind === "event" ? update.sender : (update.syndic ?? this.#parts.managerOf(update.id) ?? update.id);
    return sender === undefined || this.#parts.keys.acceptedIds.has(sender);
  }

  /** What the reactor is to see of an update. */
  eventOf(update: Update): BusEvent | undefined {
    if (update.kind === "event") return update;
    if (update.kind !== "return" || isProbe(update.jid)) return undefined;
    const { jid, id, event: data } = update;
    return this.#parts.bus.trimmed({ tag: `salt/job/${jid}/ret/${id}`, data, sender: this.#parts.managerOf(id) ?? id });
  }

  /** What this member saw of its minions while it had no session has reached no other. */
  resendSightings(): void {
    for (const entry of this.#parts.fleet.ownSightings()) this.#parts.send({ kind: "fleet", entry });
  }

  /** For a fact that reached the others late, and may have undone a newer one that this member has applied since. */
  resendIfReplaced(fact: Replaceable): void {
    const { keys, data, send } = this.#parts;
    const isReplacedBy = (change: object) => !isDeepStrictEqual(buffersOf(change), buffersOf(fact.change));
    if (fact.kind === "file") {
      const change = this.folders[fact.folder].current(fact.change.name);
      if (change && isReplacedBy(change)) send({ ...fact, change });
    } else if (keys.accepted(fact.change.id)) {
      const change = [...data.describe(fact.change.id)].find(({ kind }) => kind === fact.change.kind);
      if (change && isReplacedBy(change)) send({ ...fact, change });
    }
  }

  /** An update that is not `live` is only stored: its events are too old to fire. */
  apply(update: Update, live: boolean, fromLeader = false): void {
    const { bus, data, keys, known, jobCache, returnStore } = this.#parts;
    const scope = fromLeader ? "handled" : "remote";
    if (update.kind === "event") {
      if (live) bus.pass({ tag: update.tag, data: update.data, sender: update.sender }, scope);
    } else if (update.kind === "return") {
      returnStore.acceptShared(update.jid, update.id, update.event, live ? scope : undefined);
    } else if (update.kind === "job") {
      const { jid, record, minions, noCache } = update.job;
      if (noCache) jobCache.markNoCache(jid);
      jobCache.saveJob(jid, record, minions);
    } else if (update.kind === "outcome") {
      jobCache.appendDelivery(update.jid, update.line);
    } else if (update.kind === "runner") {
      saveRunnerRecord(jobCache, update.record);
    } else if (update.kind === "push") {
      this.#parts.pushedFiles.acceptShared(update.chunk);
    } else if (update.kind === "data") {
      if (keys.accepted(update.change.id)) data.apply(detached(update.change));
    } else if (update.kind === "fleet") {
      if (keys.accepted(update.entry[1])) this.#parts.fleet.add(update.entry);
    } else if (update.kind === "pin") {
      const key = keys.accepted(update.id);
      if (key?.digest === update.digest) known.pin(key);
    } else {
      this.folders[update.folder].apply(update.change);
    }
  }

  /** Applies the grains and pillars among these all at once, and gives the other updates. */
  async applyData(updates: Update[]): Promise<Update[]> {
    const { data, keys, log } = this.#parts;
    const [changes, rest] = [[] as GrainsAndPillar[], [] as Update[]];
    for (const update of updates) {
      if (update.kind !== "data" || update.change.kind !== "data") rest.push(update);
      else if (keys.accepted(update.change.id)) changes.push(update.change);
    }
    if (changes.length > 0)
      await data.applyMany(changes).catch((err) => log.error({ err }, "could not take in other members' minion data"));
    return rest;
  }

  *facts(): Generator<Fact> {
    const { keys, data, known } = this.#parts;
    for (const id of [...keys.acceptedIds]) {
      const key = keys.accepted(id);
      if (key && known.usedProtocol3(id)) yield { kind: "pin", id, digest: key.digest };
      for (const change of data.describe(id)) yield { kind: "data", change };
      for (const entry of this.#parts.fleet.minions.describe(id)) yield { kind: "fleet", entry };
    }
    for (const folder of ["tokens", "syndics"] as const) {
      for (const change of this.folders[folder].all()) yield { kind: "file", folder, change };
    }
  }
}

/** The cache keeps these buffers, which would otherwise keep the whole batch that they came in. */
function detached(change: MinionDataChange): MinionDataChange {
  const copy = (value: unknown) => (Buffer.isBuffer(value) ? Buffer.from(value) : value);
  const copies = Object.entries(change).map(([name, value]) => [name, copy(value)]);
  return Object.fromEntries(copies) as MinionDataChange;
}

/** Facts with the same subject replace each other. */
export function subjectOf(fact: Fact): string {
  if (fact.kind === "data") return `${fact.change.kind}/${fact.change.id}`;
  if (fact.kind === "fleet") return `fleet/${subjectOfEntry(fact.entry)}`;
  return fact.kind === "pin" ? `pin/${fact.id}` : `${fact.folder}/${fact.change.name}`;
}

export function isFact(update: Update): update is Fact {
  return update.kind === "data" || update.kind === "fleet" || update.kind === "pin" || update.kind === "file";
}

export function isReplaceable(update: Update): update is Replaceable {
  return update.kind === "data" || update.kind === "file";
}

function buffersOf(change: object): Buffer[] {
  return Object.values(change).filter((value) => Buffer.isBuffer(value));
}

export function contentBytes(update: Update): number {
  if (update.kind === "event") return update.data.length;
  if (update.kind === "return") return update.event.length;
  if (update.kind === "outcome") return update.line.length;
  if (update.kind === "push") return update.chunk.data.length;
  if (update.kind === "runner") return update.record.load.length + update.record.result.returnMsgpack.length;
  if (update.kind === "job") return update.job.record.length + update.job.minions.length * 32;
  if (update.kind === "fleet") return JSON.stringify(update.entry).length;
  return update.kind === "pin" ? 0 : buffersOf(update.change).reduce((sum, { length }) => sum + length, 0);
}
