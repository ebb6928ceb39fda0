import { createServer, type Socket } from "node:net";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { listenOnPath } from "../os/unix-socket.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { isDict } from "../python-compat/value.js";
import { Condition } from "../util/condition.js";
import { Backlog, type BacklogParts, MASTER, SIGN_INS } from "./backlog.js";
import { type BusEvent, TAG_END } from "./frames.js";
import { restoreBacklog, saveBacklog } from "./saved-backlog.js";
import { EventFeed } from "./service-feed.js";

const FEED_SOCKET = "brine_events.ipc";
export const REACTOR = "engine reactor";
export const EVENT_RETURN = "event_return";
const HUNG_AFTER_MS = 10_000;
const DRAIN_MS = 3000;
const FINISH_MS = 3000;
/** The master fires these for the minion that they name, so they count against that minion's share. */
const CAUSED_BY_MINION = /^(?:syndic|(?:minion|resource)\/refresh)\/([^/]{1,255})/;

/** The services that may read events, named as in python/brine_salt/services.py. */
export function readerNames({ raw }: Config): string[] {
  const written = raw.get("engines");
  const entries = isDict(written) ? [...written.keys()] : Array.isArray(written) ? written : [];
  const names: string[] = [];
  for (const [index, entry] of entries.entries()) {
    const name = `engine ${pyStr(isDict(entry) ? ([...entry.keys()][0] ?? null) : entry)}`;
    names.push(names.includes(name) ? `${name} (${index + 1})` : name);
  }
  if (pyTruthy(raw.get("reactor")) && !names.includes(REACTOR)) names.push(REACTOR);
  if (pyTruthy(raw.get("event_return"))) names.push(EVENT_RETURN);
  return names;
}

function senderOf({ tag, sender }: BusEvent): string {
  return sender ?? (tag === "salt/auth" ? SIGN_INS : (CAUSED_BY_MINION.exec(tag)?.[1] ?? MASTER));
}

/** Keeps every event for the reactor, the engines and event_return, whether they are running or not. */
export class EventFeeds {
  /** Goes up with each reload. A service names the one that it was started in. */
  generation = 0;
  readonly #config: Config;
  readonly #parts: BacklogParts;
  readonly #feeds = new Map<string, EventFeed>();
  /** The feeds of services that a reload has replaced, and that have yet to end. */
  readonly #retired = new Set<EventFeed>();
  readonly #backlogs = new Map<string, Backlog>();
  /** By service, the first generation of its process that may read. */
  readonly #firstGeneration = new Map<string, number>();
  readonly #changed = new Condition();
  readonly #server = createServer((socket) => this.#accept(socket));

  constructor(config: Config, parts: BacklogParts, readers: readonly string[]) {
    this.#config = config;
    this.#parts = parts;
    for (const name of readers) restoreBacklog(this.#open(name).backlog, config.salt.cachedir);
  }

  /** The services that have events left to take or finish. */
  get withWork(): string[] {
    return [...this.#feeds].filter(([, feed]) => feed.hasWork).map(([name]) => name);
  }

  get atStake(): [Backlog, events: number][] {
    return [...this.#feeds.values()].map((feed) => [feed.backlog, feed.atStake]);
  }

  /** Whether runner or wheel reactions are queued or running. */
  get hasReactionsLeft(): boolean {
    return [...this.#feeds.values(), ...this.#retired].some((feed) => feed.hasReactionsLeft);
  }

  async start(): Promise<void> {
    if (this.#feeds.size === 0 || this.#server.listening) return;
    await listenOnPath(this.#server, join(this.#config.salt.sock_dir, FEED_SOCKET));
    this.#server.on("error", (error) => this.#parts.log.warn({ err: error }, "the event feed could not accept"));
  }

  get hasReaders(): boolean {
    return this.#feeds.size > 0;
  }

  /** Calls `onDone` once no service has the event left to act on. */
  add(event: BusEvent, onDone?: () => void): void {
    if (this.#feeds.size === 0) return void onDone?.();
    const [sender, bytes] = [senderOf(event), Buffer.concat([Buffer.from(event.tag + TAG_END), event.data])];
    let left = 1;
    const countDown = onDone && (() => --left === 0 && onDone());
    for (const feed of this.#feeds.values()) if (feed.add(sender, bytes, countDown)) left++;
    countDown?.();
  }

  noteState(service: string, state: string): void {
    this.#feeds.get(service)?.noteRunning(state !== "ended");
  }

  /** Follows a reload. Each event goes to exactly one of a replaced service and its successor. */
  async renew(replaced: readonly string[]): Promise<void> {
    const readers = readerNames(this.#config);
    const leaving = [...this.#feeds].filter(([name]) => replaced.includes(name) || !readers.includes(name));
    for (const name of readers) if (!this.#feeds.has(name)) this.#open(name);
    await this.start();
    // What came before the reload should meet the config that held then.
    await this.#changed.until(() => !leaving.some(([, feed]) => feed.isReading), DRAIN_MS);
    this.generation++;
    for (const [name, feed] of leaving) {
      this.#firstGeneration.set(name, this.generation);
      this.#feeds.set(name, feed.retire());
      if (feed.isAttached) this.#retired.add(feed);
      if (!readers.includes(name)) this.#feeds.delete(name);
    }
    await this.#changed.until(() => !leaving.some(([, feed]) => feed.isReading), FINISH_MS);
    for (const [name, { backlog }] of leaving) if (!readers.includes(name)) for (const _ of backlog.drain());
  }

  /** Lets the services catch up for a moment, and then brings them to a halt between two events. */
  async hold({ enginesOnly = false } = {}): Promise<void> {
    const spared = enginesOnly ? this.#feeds.get(EVENT_RETURN) : undefined;
    const feeds = [...this.#feeds.values()].filter((feed) => feed !== spared && !feed.isHeld);
    await this.#changed.until(() => !feeds.some((feed) => feed.isCatchingUp), DRAIN_MS);
    for (const feed of feeds) feed.hold();
    await this.#changed.until(() => !feeds.some((feed) => feed.isBusy), FINISH_MS);
  }

  /** Once the services that were held have ended. */
  release(): void {
    for (const feed of this.#retired) feed.detach();
    for (const feed of this.#feeds.values()) {
      feed.release();
      feed.noteRunning(false);
    }
  }

  /** Once the services have ended. */
  stop(): void {
    this.#server.close();
    for (const feed of this.#feeds.values()) {
      if (feed.hasWork) saveBacklog(feed.backlog, this.#config.salt.cachedir, this.#parts.log);
    }
  }

  get failure(): string | undefined {
    for (const [name, { backlog, silentMs }] of this.#feeds) {
      if (silentMs > HUNG_AFTER_MS)
        return `${name} has taken no event for ${Math.round(silentMs / 1000)} s, and ${backlog.size} wait`;
    }
    return [...this.#feeds.values()].find(({ backlog }) => backlog.recentLoss)?.backlog.recentLoss?.detail;
  }

  status() {
    return Object.fromEntries([...this.#feeds].map(([name, { backlog }]) => [name, backlog.size]));
  }

  #open(name: string): EventFeed {
    const backlog = this.#backlogs.get(name) ?? new Backlog(name, this.#parts);
    const feed = new EventFeed(backlog, name === REACTOR || name === EVENT_RETURN, () => this.#noteChange(name));
    this.#backlogs.set(name, backlog);
    this.#feeds.set(name, feed);
    return feed;
  }

  #noteChange(name: string): void {
    // A retired service may have given events back.
    if (this.#retired.size > 0) this.#feeds.get(name)?.send();
    for (const feed of this.#retired) if (!feed.isAttached) this.#retired.delete(feed);
    this.#changed.notify();
  }

  /** A service opens with its generation and its name on a line, in one write. */
  #accept(socket: Socket): void {
    socket.on("error", () => socket.destroy());
    socket.once("data", (chunk: Buffer) => {
      const end = chunk.indexOf("\n");
      const [, generation, name = ""] = /^(\d+) (.*)/s.exec(chunk.toString("utf8", 0, end)) ?? [];
      const feed = this.#feeds.get(name);
      // One that was replaced while it started is told to halt.
      if (Number(generation) < (this.#firstGeneration.get(name) ?? 0)) socket.end().resume();
      else if (feed) feed.attach(socket, chunk.subarray(end + 1));
      else socket.destroy();
    });
  }
}
