import type { ClosedLink, Link } from "../../jobs/delivery/changes.js";
import type { Subscriber } from "../../transport/publish/port.js";
import type { PortWriter } from "./port-writer.js";

const LINKS_PER_BEAT = 2000;

type Describe = (subscriber: Subscriber) => Link;

/** What one beat tells the record of this member's connections. */
export interface LinkNews {
  links: Link[];
  /** The minions to catch up. */
  ids: string[];
}

/** This member's connections on their way into the record and out of it. One is written to only while it is in. */
export class OwnLinks {
  /** Every open connection that may get jobs, and of those the ones that the record is yet to be told of. */
  readonly #open = new Map<number, { subscriber: Subscriber; describe: Describe }>();
  readonly #unrecorded = new Set<number>();
  readonly #toCatchUp = new Set<string>();
  readonly #writer: PortWriter;

  constructor(writer: PortWriter) {
    this.#writer = writer;
  }

  get hasNews(): boolean {
    return this.#unrecorded.size + this.#toCatchUp.size > 0;
  }

  /** Whether the next news would call for a write to a minion. */
  callsForWrite(hasOpenJobs: (id: string) => boolean): boolean {
    if (this.#toCatchUp.size > 0) return true;
    for (const connection of this.#unrecorded) {
      const id = this.#open.get(connection)?.subscriber.id;
      if (id !== undefined && hasOpenJobs(id)) return true;
    }
    return false;
  }

  add(subscriber: Subscriber, describe: Describe): void {
    this.#open.set(subscriber.connection, { subscriber, describe });
    this.#unrecorded.add(subscriber.connection);
  }

  catchUp(ids: readonly string[]): void {
    for (const id of ids) this.#toCatchUp.add(id);
  }

  take(): LinkNews {
    const links: Link[] = [];
    for (const connection of this.#unrecorded) {
      if (links.length === LINKS_PER_BEAT) break;
      this.#unrecorded.delete(connection);
      const open = this.#open.get(connection);
      if (open && !open.subscriber.closed) links.push(open.describe(open.subscriber));
    }
    const ids = [...new Set([...this.#toCatchUp, ...links.flatMap(({ id }) => id ?? [])])];
    this.#toCatchUp.clear();
    return { links, ids };
  }

  putBack({ links, ids }: LinkNews): void {
    for (const connection of links.map(connectionOf)) if (this.#open.has(connection)) this.#unrecorded.add(connection);
    this.catchUp(ids);
  }

  /** Returns those that have closed meanwhile. */
  noteRecorded(links: readonly Link[]): ClosedLink[] {
    const [open, closed] = [[] as [string, Subscriber][], [] as ClosedLink[]];
    for (const link of links) {
      const subscriber = this.#open.get(connectionOf(link))?.subscriber;
      this.#unrecorded.delete(connectionOf(link));
      if (subscriber) open.push([link.name, subscriber]);
      else closed.push({ name: link.name });
    }
    this.#writer.add(open);
    return closed;
  }

  /** Returns what the record must be told. It has no use for `lastWritten`, which counts one member's writes. */
  noteClosed(links: readonly ClosedLink[]): ClosedLink[] {
    for (const connection of links.map(connectionOf)) {
      this.#open.delete(connection);
      this.#unrecorded.delete(connection);
    }
    return links
      .filter(({ name, wasMisnamed }) => wasMisnamed || this.#writer.has(name))
      .map(({ name, wasMisnamed }) => ({ name, wasMisnamed }));
  }

  /** The record has dropped all of them. */
  noteDropped(): void {
    this.#writer.removeAll();
    for (const connection of this.#open.keys()) this.#unrecorded.add(connection);
  }
}

function connectionOf({ name }: { name: string }): number {
  return Number(name.slice(name.indexOf("/") + 1));
}
