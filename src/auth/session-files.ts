import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../config/config.js";
import { type Attempt, attempting, type Logger } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { Crypticle, isKeyString, newKeyString } from "../wire/crypticle.js";

/** Each key expires at its own point in this last part of `publish_session`, so one storm does not bring another. */
const EXPIRY_SPREAD = 0.5;

interface Session {
  crypticle: Crypticle;
  madeAt: number;
  /** The part of `publish_session` that it lasts. */
  lifeShare: number;
}

/** Protocol 3's session keys, one file for each id, where a stock master keeps them too. */
export class SessionFiles {
  readonly #folder: string;
  /** `null` records that there is no usable file, so that unauthenticated requests cost no disk access. */
  readonly #sessions = new Map<string, Session | null>();
  /** A session that is only in memory works until the next restart, so a full disk keeps no minion out. */
  readonly #attempt: Attempt;
  readonly #options: Config["salt"];

  constructor({ config, log }: { config: Config; log: Logger }) {
    this.#options = config.salt;
    this.#folder = join(config.salt.cachedir, "sessions");
    this.#attempt = attempting(log, "could not use a session key file");
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
  }

  /** `undefined` if there is none or it has expired: the minion is then told to sign in. */
  current(id: string): Crypticle | undefined {
    if (!this.#sessions.has(id)) this.#sessions.set(id, this.#attempt(() => this.#read(id)) ?? null);
    const session = this.#sessions.get(id);
    const lifetimeMs = this.#options.publish_session * 1000;
    const expired = session && lifetimeMs > 0 && Date.now() - session.madeAt > lifetimeMs * session.lifeShare;
    return expired ? undefined : session?.crypticle;
  }

  currentOrNew(id: string): Crypticle {
    const current = this.current(id);
    if (current) return current;
    const session = sessionOf(newKeyString(this.#options.symmetric_algorithm), Date.now());
    this.#sessions.set(id, session);
    this.#attempt(() => writeAtomic(join(this.#folder, id), session.crypticle.keyString));
    return session.crypticle;
  }

  drop(id: string): void {
    this.#sessions.set(id, null);
    this.#attempt(() => {
      rmSync(join(this.#folder, id), { force: true });
      this.#sessions.delete(id);
    });
  }

  /** Salt leaves a deleted minion's session key behind, for whoever takes the id next. */
  dropAllBut(ids: ReadonlySet<string>): void {
    for (const id of this.#attempt(() => readdirSync(this.#folder)) ?? []) if (!ids.has(id)) this.drop(id);
  }

  #read(id: string) {
    const path = join(this.#folder, id);
    const madeAt = statSync(path, { throwIfNoEntry: false })?.mtimeMs;
    if (madeAt === undefined) return undefined;
    const keyString = readFileSync(path, "latin1").trim();
    return isKeyString(keyString, this.#options.symmetric_algorithm) ? sessionOf(keyString, madeAt) : undefined;
  }
}

/** The share follows from the key, so it is the same after a restart, and Salt's files are spread too. */
function sessionOf(keyString: string, madeAt: number): Session {
  const chance = createHash("sha256").update(keyString).digest().readUInt16BE() / 0x10000;
  return { crypticle: new Crypticle(keyString), madeAt, lifeShare: 1 - EXPIRY_SPREAD * chance };
}
