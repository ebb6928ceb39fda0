import type { Value } from "../python-compat/value.js";
import type { Config } from "./config.js";
import { isReloadable } from "./reloadable.js";

/** Puts what was prepared into force. It must not throw. The reload ends when the promise that it may give has. */
export type Commit = () => unknown;

/**
 * How a part keeps up with reloads, if it builds anything from a reloadable option. A part that reads the option at
 * each use needs neither. `prepare` changes nothing, and may throw to refuse the whole reload.
 */
export interface Reloads {
  /** Prepares and commits now, and again at each reload. */
  followConfig(prepare: (config: Config) => Commit): void;
  /** For a part whose start differs from a reload. Gives the config to start from. */
  onReload(prepare: (config: Config, changed: readonly string[]) => Commit | Promise<Commit>): Config;
}

/** The config of a running master. Its `salt` and `raw` stay the same objects, and always give what is in force. */
export class LiveConfig {
  readonly config: Config;
  /** Hears of each read of a reloadable option through `config`. A read during the start is likely to be kept. */
  onRead: ((option: string) => void) | undefined;
  readonly #raw = new WatchedMap((name) => this.#noteRead(name));
  readonly #preparers: Parameters<Reloads["onReload"]>[0][] = [];
  #current: Config;
  #revision = 0;

  constructor(initial: Config) {
    this.#current = initial;
    this.#adopt(initial);
    const salt = { ...initial.salt };
    for (const name of Object.keys(salt).filter(isReloadable) as (keyof typeof salt)[]) {
      const get = () => {
        this.#noteRead(name);
        return this.#current.salt[name];
      };
      Object.defineProperty(salt, name, { get });
    }
    const origin = (name: string) => this.#current.origin(name);
    this.config = { ...initial, salt, raw: this.#raw, origin, revision: () => this.#revision };
  }

  /** What is in force now. It never changes. */
  get snapshot(): Config {
    return this.#current;
  }

  readonly reloads: Reloads = {
    followConfig: (prepare) => {
      prepare(this.#current)();
      this.#preparers.push(prepare);
    },
    onReload: (prepare) => {
      this.#preparers.push(prepare);
      return this.#current;
    },
  };

  /** Rejects with nothing changed if a part refuses. Otherwise all parts change in one turn of the event loop. */
  async prepare(next: Config, changed: readonly string[]): Promise<() => Promise<PromiseSettledResult<unknown>[]>> {
    const commits: Commit[] = [];
    for (const prepare of this.#preparers) commits.push(await prepare(next, changed));
    return () => {
      this.#adopt(next);
      this.#revision++;
      return Promise.allSettled(commits.map(async (commit) => commit()));
    };
  }

  #adopt(next: Config): void {
    this.#current = next;
    this.#raw.clear();
    for (const [name, value] of next.raw) this.#raw.set(name, value);
  }

  #noteRead(name: Value): void {
    if (this.onRead && typeof name === "string" && isReloadable(name)) this.onRead(name);
  }
}

class WatchedMap extends Map<Value, Value> {
  readonly #onRead: (name: Value) => void;

  constructor(onRead: (name: Value) => void) {
    super();
    this.#onRead = onRead;
  }

  override get(name: Value): Value | undefined {
    this.#onRead(name);
    return super.get(name);
  }

  override has(name: Value): boolean {
    this.#onRead(name);
    return super.has(name);
  }
}
