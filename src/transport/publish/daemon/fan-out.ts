import { setImmediate as nextTurn } from "node:timers/promises";
import { frame, MORE } from "../../zmtp.js";
import type { DaemonOptions, PublishCommand } from "../daemon-protocol.js";
import { SYNDIC_TOPIC, topicOf } from "../topics.js";
import { type Link, type Output, sizeOf } from "./link.js";
import type { PublishListener } from "./listener.js";

/** Node accepts one connection in each turn of its loop, so a long round of writes has to let it turn. */
const WRITES_PER_TURN = 64;

export type Numbered = PublishCommand & { sequence: number };

/** Whether one write to each subscriber can carry both. */
export function goTogether(a: Numbered, b: Numbered): boolean {
  if (a.topics || b.topics) return false;
  return a.to?.length === b.to?.length && (a.to ?? []).every((connection, at) => connection === b.to?.[at]);
}

/** Writes to the subscribers. One that has no room is closed, so that it never misses a publication in silence. */
export class FanOut {
  /** When something was last written to any subscriber, and to all of them. */
  lastWriteAt = 0;
  lastBroadcastAt = performance.now();
  readonly #listener: PublishListener;
  readonly #options: DaemonOptions;
  readonly #ownTopics = new WeakMap<Link, string[]>();

  constructor(listener: PublishListener, options: DaemonOptions) {
    this.#listener = listener;
    this.#options = options;
  }

  /** `run` holds publications that go together. */
  async publish(run: [Numbered, ...Numbered[]]): Promise<void> {
    const { subscribers } = this.#listener;
    const { frames, topics, to, sequence } = run.at(-1) as Numbered;
    const joined = run.length > 1 ? Buffer.concat(run.map((publication) => publication.frames)) : frames;
    // A subscriber that is sent all that it has missed is not slow for that.
    const output = { buffers: [joined], publications: to ? 0 : run.length, sequence };
    this.#makeRoom(sizeOf(output));

    const outputFor = topics ? this.#byTopic(topics, output) : () => output;
    const links = to ? to.flatMap((connection) => subscribers.get(connection) ?? []) : subscribers.values();
    await this.#round(links, (link) => (to || link.admitted ? outputFor(link) : undefined));
    if (!to && !topics) this.lastBroadcastAt = this.lastWriteAt;
    this.#listener.watchdog?.send(output);
  }

  /** Keeps idle links open through proxies, and gives the kernel something to miss an answer to. */
  async sendToIdle(beacon: Output): Promise<void> {
    await this.#round(this.#listener.subscribers.values(), (link) => (link.isBehind ? undefined : beacon));
    this.lastBroadcastAt = this.lastWriteAt;
  }

  async #round(links: Iterable<Link>, outputFor: (link: Link) => Output | undefined): Promise<void> {
    const highWaterMark = this.#options.highWaterMark || Infinity;
    let writes = 0;
    for (const link of links) {
      const output = outputFor(link);
      if (!output) continue;
      link.send(output);
      if (link.unwritten > highWaterMark) link.close("pub-hwm");
      if (++writes % WRITES_PER_TURN === 0) await nextTurn();
    }
    this.lastWriteAt = performance.now();
  }

  /** Closes those that are furthest behind. */
  #makeRoom(bytes: number): void {
    const { backlogs, watchdog } = this.#listener;
    const fits = () => backlogs.bytes + bytes <= this.#options.backlogBytes;
    if (fits()) return;
    for (const link of [...backlogs.links].sort((a, b) => b.backlogBytes - a.backlogBytes)) {
      if (link !== watchdog && !fits()) link.close("backlog-bytes");
    }
  }

  #byTopic(topics: string[], output: Output): (link: Link) => Output | undefined {
    const wanted = new Set(topics);
    return (link) => {
      const matching = this.#topicsOf(link)?.filter((topic) => wanted.has(topic)) ?? topics;
      if (matching.length === 0) return undefined;
      return { ...output, buffers: matching.flatMap((topic) => [frame(Buffer.from(topic), MORE), ...output.buffers]) };
    };
  }

  /** Undefined for all topics. A minion that subscribes to all still discards those of other minions. */
  #topicsOf(link: Link): string[] | undefined {
    const { name, topics } = link.reader;
    if (!topics.includes("")) return topics;
    if (name !== undefined && !this.#ownTopics.has(link)) this.#ownTopics.set(link, [topicOf(name), SYNDIC_TOPIC]);
    return this.#ownTopics.get(link);
  }
}
