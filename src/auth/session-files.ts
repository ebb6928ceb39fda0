import { mkdirSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import type { Cipher } from "../wire/algorithms.js";
import { Crypticle, isKeyString, newKeyString } from "../wire/crypticle.js";

interface Session {
  readonly crypticle: Crypticle;
  readonly madeAt: number;
}

/** Protocol 3's session keys, one file for each id, where a stock master keeps them too. */
export class SessionFiles {
  readonly #folder: string;
  /** `null` records that there is no usable file, so that a stranger's requests cost no disk access. */
  readonly #sessions = new Map<string, Session | null>();
  readonly #warn: ThrottledLog;
  readonly #lifetimeSeconds: number;
  readonly #cipher: Cipher;

  constructor(cachedir: string, lifetimeSeconds: number, cipher: Cipher, log: Logger) {
    this.#lifetimeSeconds = lifetimeSeconds;
    this.#cipher = cipher;
    this.#folder = join(cachedir, "sessions");
    this.#warn = throttled(log, "error");
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
  }

  /** `undefined` if there is none or it has expired: the minion is then told to sign in. */
  current(id: string): Crypticle | undefined {
    if (!this.#sessions.has(id)) this.#sessions.set(id, this.#guarded(() => this.#read(id)) ?? null);
    const session = this.#sessions.get(id);
    const expired = session && this.#lifetimeSeconds > 0 && Date.now() - session.madeAt > this.#lifetimeSeconds * 1000;
    return expired ? undefined : session?.crypticle;
  }

  currentOrNew(id: string): Crypticle {
    const current = this.current(id);
    if (current) return current;
    const crypticle = new Crypticle(newKeyString(this.#cipher));
    this.#sessions.set(id, { crypticle, madeAt: Date.now() });
    this.#guarded(() => writeAtomic(join(this.#folder, id), crypticle.keyString));
    return crypticle;
  }

  drop(id: string): void {
    this.#sessions.set(id, null);
    this.#guarded(() => {
      rmSync(join(this.#folder, id), { force: true });
      this.#sessions.delete(id);
    });
  }

  /** Salt leaves a deleted minion's session key behind, for whoever takes the id next. */
  dropAllBut(ids: ReadonlySet<string>): void {
    for (const id of this.#guarded(() => readdirSync(this.#folder)) ?? []) if (!ids.has(id)) this.drop(id);
  }

  #read(id: string): Session | undefined {
    const path = join(this.#folder, id);
    const madeAt = statSync(path, { throwIfNoEntry: false })?.mtimeMs;
    if (madeAt === undefined) return undefined;
    const keyString = readFileSync(path, "latin1").trim();
    return isKeyString(keyString, this.#cipher) ? { crypticle: new Crypticle(keyString), madeAt } : undefined;
  }

  /** A session that is only in memory works until the next restart, so a full disk keeps no minion out. */
  #guarded<T>(operation: () => T): T | undefined {
    try {
      return operation();
    } catch (error) {
      this.#warn("file", { err: error }, "could not use a session key file");
      return undefined;
    }
  }
}
