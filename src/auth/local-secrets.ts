import type { Config } from "../config/config.js";
import type { AcceptedKey, MinionKeys } from "../keys/minion-keys.js";
import { type Attempt, attempting, type Logger } from "../observability/log.js";
import { StateFile } from "../os/state-file.js";
import type { PublishPort } from "../transport/publish/port.js";
import { Crypticle, isKeyString, newKeyString } from "../wire/crypticle.js";
import { KeyHolders } from "./key-holders.js";
import type { KnownMinions } from "./known-minions.js";
import { REPLACING_KEY, type Secrets } from "./secrets.js";
import { SessionFiles } from "./session-files.js";

/** Serials follow the clock in microseconds, so this is one flush to disk in ten minutes. */
const SERIALS_RESERVED = 600_000_000;
/** Reserved ahead of need, so that jobs go on while the disk takes no writes. */
const SERIALS_SPARE = 100_000_000;
const REVIEW_MS = 100;

interface Stored {
  key: string;
  madeAt: number;
  /** No serial above this has been used with `key`. */
  serialCeiling: number;
  rotationDue: boolean;
}

interface Parts {
  config: Config;
  log: Logger;
  keys: MinionKeys;
  known: KnownMinions;
  publisher: Pick<PublishPort, "pauseFor">;
  onRotation(): void;
}

/** The keys of a lone master. They outlive a restart, so that one causes no sign-in storm. */
export class LocalSecrets implements Secrets {
  shared: Crypticle;
  #stored: Stored;
  #lastSerial: number;
  #holders: KeyHolders;
  /** The shared key must not seal another job. */
  #rotationDue = false;
  #unsentJobs = 0;
  #isHurried = false;
  readonly #file: StateFile<Stored>;
  readonly #sessions: SessionFiles;
  readonly #attempt: Attempt;
  readonly #timer: NodeJS.Timeout;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    const { config, log, keys, known } = parts;
    this.#attempt = attempting(log, "could not store the AES key; after a restart minions may sign in again");
    this.#file = new StateFile(config.salt.cachedir, "shared-key");
    this.#sessions = new SessionFiles(parts);

    const found = this.#file.read();
    const outdated = known.outdated(keys);
    const reason = this.#reasonToDistrust(found, outdated.length > 0);
    if (reason) log.warn({ path: this.#file.path, reason }, "starting with a new AES key; minions sign in again");
    this.#stored = typeof found === "string" || reason ? freshKey(config) : found;
    this.shared = new Crypticle(this.#stored.key);
    this.#holders = new KeyHolders(keys.acceptedIds, config.brine.keys.rotation_gap_seconds);
    this.#holders.complete = this.#stored !== found;
    this.#lastSerial = this.#stored.serialCeiling;
    // Unless the old key's serials can be reserved, only a new key is safe.
    if (!this.#reserveSerials()) this.#replaceKey();

    for (const id of outdated) this.#sessions.drop(id);
    if (keys.loaded) this.#sessions.dropAllBut(keys.acceptedIds);
    known.open(outdated);
    keys.on("revoked", ({ id }) => this.#revoke(id));
    keys.once("loaded", () => {
      for (const id of known.outdated(keys)) this.#revoke(id);
      this.#sessions.dropAllBut(keys.acceptedIds);
    });
    this.#timer = setInterval(() => this.#review(), REVIEW_MS);
  }

  get holdsJobs(): boolean {
    return this.#rotationDue && (this.#unsentJobs > 0 || this.#isHurried);
  }

  /** A job brings a due rotation forward. Until then it waits in the publisher's queue, under that queue's limits. */
  sendJob<T>(send: () => Promise<T>): Promise<T> {
    this.#unsentJobs += 1;
    this.#review();
    return send().finally(() => {
      this.#unsentJobs -= 1;
    });
  }

  /** For jobs that wait for a due rotation outside the publisher's queue. */
  hurryRotation(): void {
    this.#isHurried = this.#rotationDue;
  }

  grant(key: AcceptedKey): Crypticle {
    this.#holders.noteGrant(key.id);
    // A holder that is not on record could be removed unnoticed while the master is down.
    if (!this.#parts.known.noteSignIn(key)) this.#forgetOnDisk();
    return this.#sessions.currentOrNew(key.id);
  }

  sessionsOf(key: AcceptedKey): Crypticle[] {
    const session = this.#sessions.current(key.id);
    return session ? [session] : [];
  }

  /** Rises with every call, also across restarts and clock steps: minions ignore a job whose serial does not. */
  nextSerial(): number {
    const wanted = Math.max(this.#lastSerial + 1, Date.now() * 1000);
    const reserved = wanted + SERIALS_SPARE <= this.#stored.serialCeiling || this.#reserveSerials();
    if (!reserved && this.#lastSerial >= this.#stored.serialCeiling) this.#rotate("no more serials could be reserved");
    this.#holders.noteJob();
    this.#lastSerial = reserved ? wanted : this.#lastSerial + 1;
    return this.#lastSerial;
  }

  requestRotation(): void {
    if (this.#rotationDue) return;
    this.#rotationDue = true;
    this.#review();
    if (!this.#rotationDue) return;
    this.#parts.publisher.pauseFor(REPLACING_KEY);
    this.#stored.rotationDue = true;
    if (!this.#save(this.#stored)) this.#forgetOnDisk();
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #review(): void {
    const { fetching, inGap } = this.#holders;
    if (!fetching && this.#rotationDue && (this.holdsJobs || !inGap)) this.#rotate("a key was removed");
    else if (!fetching && this.#expired(this.#stored)) this.#rotate("publish_session has passed");
  }

  #reasonToDistrust(found: Stored | "missing" | "damaged", keysRemoved: boolean): string | undefined {
    if (found === "missing") return undefined;
    if (found === "damaged") return "the file is damaged";
    if (!isKeyString(found.key, this.#parts.config.salt.symmetric_algorithm)) return "symmetric_algorithm has changed";
    if (!this.#parts.known.complete) return "the record of who holds the key is missing or damaged";
    if (found.rotationDue || (keysRemoved && this.#parts.config.salt.rotate_aes_key)) return "a key was removed";
    return this.#expired(found) ? "publish_session has passed" : undefined;
  }

  #expired({ madeAt }: Stored): boolean {
    const lifetimeMs = this.#parts.config.salt.publish_session * 1000;
    return lifetimeMs > 0 && Math.abs(Date.now() - madeAt) >= lifetimeMs;
  }

  #revoke(id: string): void {
    this.#sessions.drop(id);
    this.#holders.noteRevoked(id);
    if (this.#parts.config.salt.rotate_aes_key && this.#holders.mayInclude(id)) this.requestRotation();
    this.#parts.known.forget(id);
  }

  #rotate(reason: string): void {
    this.#replaceKey();
    this.#parts.log.info({ reason }, "rotated the AES key");
    this.#parts.onRotation();
  }

  #replaceKey(): void {
    this.#stored = freshKey(this.#parts.config);
    this.shared = new Crypticle(this.#stored.key);
    this.#holders = this.#holders.next(this.#parts.keys.acceptedIds);
    this.#rotationDue = false;
    this.#isHurried = false;
    this.#parts.publisher.pauseFor(undefined);
    if (this.#reserveSerials()) return;
    // A key that is not on disk cannot come back after a restart, so its serials need no reservation.
    this.#stored.serialCeiling = this.#lastSerial + SERIALS_RESERVED;
    this.#forgetOnDisk();
  }

  #reserveSerials(): boolean {
    const serialCeiling = Math.max(this.#lastSerial, Date.now() * 1000) + SERIALS_RESERVED;
    if (!this.#save({ ...this.#stored, serialCeiling })) return false;
    this.#stored.serialCeiling = serialCeiling;
    return true;
  }

  #save(stored: Stored): boolean {
    const write = () => {
      this.#file.write(stored, { durable: true });
      return true;
    };
    return this.#attempt(write) ?? false;
  }

  #forgetOnDisk(): void {
    this.#stored.rotationDue = true;
    this.#attempt(() => this.#file.remove());
  }
}

function freshKey({ salt }: Config): Stored {
  return { key: newKeyString(salt.symmetric_algorithm), madeAt: Date.now(), serialCeiling: 0, rotationDue: false };
}
