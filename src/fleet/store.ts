import { EventEmitter } from "node:events";
import type { Logger } from "../observability/log.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { Journal } from "./journal.js";
import { type MinionEntry, MinionRecords, type Seen } from "./minion-records.js";
import { type JobEntry, RecentJobs } from "./recent-jobs.js";

type Entry = MinionEntry | JobEntry;

const MAX_DEFERRED = 100_000;

const isOfJob = (entry: Entry): entry is JobEntry => entry[0] === "job" || entry[0] === "outcome";

/** What the master remembers of its minions and recent jobs, in memory and in `<cachedir>/brine/fleet`. */
export class FleetStore extends EventEmitter<{ observed: [entry: MinionEntry] }> {
  readonly minions = new MinionRecords();
  readonly jobs = new RecentJobs();
  /** In a cluster: this member's name, and whether another member is still there. */
  members = { own: "", isLive: (_name: string) => false };
  readonly #journal: Journal<Entry>;
  readonly #log: Logger;
  #loading: Promise<void> | undefined;
  #deferred: (() => void)[] | undefined = [];

  constructor(cachedir: string, log: Logger) {
    super();
    this.#log = log;
    this.#journal = new Journal(cachedir, "fleet", () => this.#snapshot());
  }

  /** The file is read while the master already serves. A read that fails is tried again by the next call. */
  loaded(): Promise<void> {
    this.#loading ??= this.#load().catch((cause) => {
      this.#loading = undefined;
      if (cause instanceof BrineError) throw cause;
      throw new BrineError("FLEET_UNREADABLE", `cannot read ${this.#journal.path}: ${errorMessage(cause)}`, { cause });
    });
    return this.#loading;
  }

  /** For news that builds on what the file holds, such as the return of a job that was sent before the start. */
  whenLoaded(operation: () => void): void {
    if (!this.#deferred) operation();
    else if (this.#deferred.length < MAX_DEFERRED) this.#deferred.push(operation);
  }

  add(entry: Entry): void {
    // Until the file is read, a minion's entry is applied twice, so that it counts at once and outweighs the file's.
    if (this.#deferred && !isOfJob(entry)) this.#apply(entry);
    this.whenLoaded(() => this.#apply(entry));
    this.#journal.add(entry);
  }

  /** For what only this master can know, and so has to tell the other members of a cluster. */
  observe(entry: MinionEntry): void {
    this.add(entry);
    this.emit("observed", entry);
  }

  /** All that `observe` has been told of minions' connections, for members that may have missed it. */
  *ownSightings(): Generator<MinionEntry> {
    for (const id of this.minions.ids()) {
      const seen = this.seenHere(id);
      if (seen) yield ["seen", id, seen];
    }
  }

  seenHere(id: string): Seen | undefined {
    return this.minions.get(id)?.seen.find(({ by }) => by === this.members.own);
  }

  /** One call at a time. */
  async save(): Promise<void> {
    await this.loaded();
    for (const entry of this.jobs.takeUnsaved()) this.#journal.add(entry);
    await this.#journal.save();
  }

  async #load(): Promise<void> {
    const damaged = await this.#journal.read((entry) => this.#apply(entry));
    if (damaged > 0) this.#log.warn({ path: this.#journal.path, lines: damaged }, "left out damaged fleet history");
    const deferred = this.#deferred ?? [];
    this.#deferred = undefined;
    for (const operation of deferred) operation();
  }

  #apply(entry: Entry): void {
    if (isOfJob(entry)) this.jobs.apply(entry);
    else this.minions.apply(entry);
  }

  *#snapshot(): Generator<Entry> {
    for (const id of this.minions.ids()) yield* this.minions.describe(id);
    yield* this.jobs.describe();
  }
}
