import type { BusEvent } from "../../events/frames.js";
import type { ServiceEvents } from "../../events/start-services.js";
import { type ThrottledLog, throttled } from "../../observability/log.js";
import { clipped } from "../../observability/refusals.js";
import type { Runtime } from "../../observability/runtime.js";

const MAX_BYTES = 128 * 1024 * 1024;
const TAGS_PER_LINE = 100;

/** What a member says of its services at the end of each of its batches. */
export interface Reactions {
  member: string;
  /** It takes every event before this point that nobody has taken, as its lot of this number. */
  takes?: number | undefined;
  /** Lots that it read back only after it had stopped leading. Their events are free again. */
  givesBack: number[];
  /** Its services are done with all its lots below this number. */
  doneBelow: number;
  /** Boots that are gone. Nobody will learn what became of their open lots. */
  writesOff: string[];
}

/** The events of one parcel. */
interface Group {
  seq: number;
  events: BusEvent[];
  bytes: number;
  /** From this time on, they get no reaction. */
  staleAt: number;
}

interface Lot {
  boot: string;
  member: string;
  number: number;
  groups: Group[];
}

interface Parts extends Pick<Runtime, "log" | "metrics"> {
  name: string;
  boot: string;
  leadership: { readonly held: boolean };
  services(): ServiceEvents | undefined;
  members(): { has(boot: string): boolean };
}

export const doubtCounter = (metrics: Runtime["metrics"]) =>
  metrics.counter("brine_cluster_events_in_doubt_total", "Events that may have had no reaction.");

/**
 * Gives each event to the services of one member, whoever leads. The leader writes to the feed that it takes the
 * events so far, and acts only when it reads that back. All members read the feed in one order, so they agree on who
 * took what without a lease or a clock, and the next leader finds exactly the events that nobody took.
 */
export class Handover {
  /** Whether `report` has news that should not wait for the next batch. */
  isDue = false;
  onDue: () => void = () => {};
  #free: Group[] = [];
  /** Those that some member's services are not known to be done with. */
  #lots: Lot[] = [];
  #bytes = 0;
  #lastLot = 0;
  /** This member's lots that are on their way through the feed, or with its services. */
  readonly #unfinished = new Set<number>();
  #givenBack: number[] = [];
  readonly #logError: ThrottledLog;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#logError = throttled(parts.log, "error");
  }

  get hasServices(): boolean {
    return this.#parts.services()?.exist() ?? false;
  }

  /** The first entry of the feed with an event that is not done with. */
  get oldestSeq(): number {
    const groups = [this.#free, ...this.#lots.map((lot) => lot.groups)];
    return groups.reduce((oldest, [first]) => Math.min(oldest, first?.seq ?? oldest), Number.POSITIVE_INFINITY);
  }

  add(group: Group): void {
    this.#free.push(group);
    this.#bytes += group.bytes;
    while (this.#bytes > MAX_BYTES && this.#lots.length > 0) this.#remove((lot) => lot === this.#lots[0]);
    while (this.#bytes > MAX_BYTES && this.#free.length > 1) {
      const { events, bytes } = this.#free.shift() as Group;
      this.#bytes -= bytes;
      doubtCounter(this.#parts.metrics).inc(events.length);
      this.#logError("full", { count: events.length }, "no leader takes the events, and the oldest are dropped");
    }
  }

  /** For when entries were missed, which may have taken any of these. */
  forget(): void {
    if (this.#mayTake)
      this.#reportDoubt(this.#free, {}, "these events get no reaction, since this member has missed others");
    [this.#free, this.#lots, this.#bytes] = [[], [], 0];
  }

  /** For the batch that is about to be written. */
  report(hasOwnUpdates: boolean): Reactions | undefined {
    this.isDue = false;
    if (!this.hasServices && this.#lastLot === 0) return undefined;
    const takes = this.#mayTake && (hasOwnUpdates || this.#free.length > 0) ? ++this.#lastLot : undefined;
    if (takes) this.#unfinished.add(takes);
    const [doneBelow = this.#lastLot + 1] = this.#unfinished;
    const writesOff = this.#mayTake ? this.#lostBoots() : [];
    return { member: this.#parts.name, takes, givesBack: this.#givenBack.splice(0), doneBelow, writesOff };
  }

  /** After the parcels of each batch, this member's own too. */
  receive(reactions: Reactions | undefined, boot: string): void {
    if (reactions) {
      const { member, takes, givesBack, doneBelow, writesOff } = reactions;
      const isOwn = boot === this.#parts.boot;
      const freed = this.#remove((lot) => lot.boot === boot && givesBack.includes(lot.number));
      for (const group of freed.flatMap((lot) => lot.groups)) this.add(group);
      if (freed.length > 0) this.#free.sort((a, b) => a.seq - b.seq);
      this.#remove((lot) => lot.boot === boot && lot.number < doneBelow);
      const lost = this.#remove((lot) => writesOff.includes(lot.boot));
      if (isOwn) this.#reportLost(lost);
      if (takes !== undefined) {
        const lot = { boot, member, number: takes, groups: this.#free.splice(0) };
        if (lot.groups.length > 0) this.#lots.push(lot);
        if (isOwn) this.#act(lot);
      }
    }
    this.review();
  }

  review(): void {
    if (this.#mayTake && (this.#free.length > 0 || this.#lostBoots().length > 0)) this.#announce();
  }

  get #mayTake(): boolean {
    return this.hasServices && this.#parts.leadership.held && this.#parts.services()?.isStopping() === false;
  }

  #announce(): void {
    this.isDue = true;
    this.onDue();
  }

  #lostBoots(): string[] {
    const { boot: own, members } = this.#parts;
    return [...new Set(this.#lots.map(({ boot }) => boot))].filter((boot) => boot !== own && !members().has(boot));
  }

  #remove(isMeant: (lot: Lot) => boolean): Lot[] {
    const removed = this.#lots.filter(isMeant);
    if (removed.length > 0) this.#lots = this.#lots.filter((lot) => !isMeant(lot));
    for (const { bytes } of removed.flatMap((lot) => lot.groups)) this.#bytes -= bytes;
    return removed;
  }

  #act({ number, groups }: Lot): void {
    const services = this.#mayTake ? this.#parts.services() : undefined;
    let left = 1;
    const onDone = (): void => {
      if (--left > 0) return;
      this.#unfinished.delete(number);
      if (groups.length > 0) this.#announce();
    };
    if (services) {
      const now = Date.now();
      const events = groups.flatMap((group) => (group.staleAt > now ? group.events : []));
      left += events.length;
      for (const event of events) services.add(event, onDone);
      const stale = groups.filter((group) => group.staleAt <= now);
      this.#reportDoubt(
        stale,
        {},
        "these events get no reaction: they are over an hour old, or NATS has lost data since",
      );
    } else this.#givenBack.push(number);
    onDone();
  }

  #reportLost(lots: Lot[]): void {
    for (const member of new Set(lots.map((lot) => lot.member))) {
      const groups = lots.flatMap((lot) => (lot.member === member ? lot.groups : []));
      this.#reportDoubt(groups, { member }, "a lost leader may not have reacted to these events, and no other will");
    }
  }

  #reportDoubt(groups: Group[], facts: object, message: string): void {
    const tags = groups.flatMap(({ events }) => events.map(({ tag }) => clipped(tag)));
    if (tags.length > 0) doubtCounter(this.#parts.metrics).inc(tags.length);
    while (tags.length > 0) this.#parts.log.error({ ...facts, tags: tags.splice(0, TAGS_PER_LINE) }, message);
  }
}
