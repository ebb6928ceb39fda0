import { EventEmitter } from "node:events";
import type { Arrival, CloseReason, Closure, DaemonMessage, Lag } from "./daemon-protocol.js";
import type { Departure, Subscriber } from "./port.js";

type Entry = { -readonly [Key in keyof Subscriber]: Subscriber[Key] };

interface RosterEvents {
  subscribed: [readonly Subscriber[]];
  departed: [readonly Departure[]];
  slow: [readonly Subscriber[]];
  recovered: [readonly Subscriber[]];
}

/** Who is subscribed to the publish port, from the daemon's reports. A name is kept only while a connection claims it. */
export class Roster extends EventEmitter<RosterEvents> {
  nextConnection = 1;
  /** Publications that were still waiting for subscribers when those were closed for falling behind. */
  droppedTotal = 0;
  /** Peers that were turned away before they subscribed. */
  straysTotal = 0;
  readonly #open = new Map<number, Entry>();
  readonly #byName = new Map<string, Set<Entry>>();
  #lagging = new Set<Entry>();

  get size(): number {
    return this.#open.size;
  }

  get all(): Iterable<Subscriber> {
    return this.#open.values();
  }

  get slow(): Subscriber[] {
    return [...this.#lagging].filter(({ slow }) => slow);
  }

  named(id: string): Subscriber[] {
    return [...(this.#byName.get(id) ?? [])];
  }

  hear(report: DaemonMessage): void {
    if (report.type === "lagging") this.#noteLags(report.lags);
    else if (report.type === "vitals") this.straysTotal += report.strays;
    else if (report.type === "changes") {
      this.#close(report.closures);
      if (report.arrivals.length > 0)
        this.emit(
          "subscribed",
          report.arrivals.map((arrival) => this.#add(arrival)),
        );
    }
  }

  noteAdmitted({ connection }: Subscriber, after: number): void {
    const entry = this.#open.get(connection);
    if (entry) entry.admittedAfter = after;
  }

  /** For those that an ended daemon has not reported itself. */
  closeAll(reason: CloseReason, lastWritten: number): void {
    this.#close([...this.#open.keys()].map((connection) => ({ connection, reason, lastWritten, unwritten: 0 })));
  }

  #add({ connection, id, address, port, topics }: Arrival): Entry {
    const state = { admittedAfter: undefined, closed: false, backlogBytes: 0, slow: false };
    const entry: Entry = { connection, id, address, port, topics, ...state };
    this.nextConnection = connection + 1;
    this.#open.set(connection, entry);
    if (id !== undefined) this.#byName.set(id, (this.#byName.get(id) ?? new Set<Entry>()).add(entry));
    return entry;
  }

  #close(closures: Closure[]): void {
    const departures: Departure[] = [];
    for (const { connection, reason, lastWritten, unwritten } of closures) {
      const subscriber = this.#open.get(connection);
      if (!subscriber) continue;
      subscriber.closed = true;
      this.#open.delete(connection);
      this.#lagging.delete(subscriber);
      const namesakes = this.#byName.get(subscriber.id ?? "");
      if (namesakes?.delete(subscriber) && namesakes.size === 0) this.#byName.delete(subscriber.id ?? "");
      this.droppedTotal += unwritten;
      departures.push({ subscriber, reason, lastWritten });
    }
    if (departures.length > 0) this.emit("departed", departures);
  }

  #noteLags(lags: Lag[]): void {
    const wereSlow = new Set(this.slow);
    for (const entry of this.#lagging) Object.assign(entry, { backlogBytes: 0, slow: false });
    this.#lagging = new Set();
    for (const { connection, backlogBytes, slow } of lags) {
      const entry = this.#open.get(connection);
      if (entry) this.#lagging.add(Object.assign(entry, { backlogBytes, slow }));
    }
    const newlySlow = this.slow.filter((subscriber) => !wereSlow.delete(subscriber));
    if (newlySlow.length > 0) this.emit("slow", newlySlow);
    if (wereSlow.size > 0) this.emit("recovered", [...wereSlow]);
  }
}
