import { KeyHolders } from "../../auth/key-holders.js";
import type { Config } from "../../config/config.js";
import { newKeyString } from "../../wire/crypticle.js";
import type { NatsSession } from "../nats/stream.js";
import type { KeyEntry, SecretEntry, State } from "./state.js";

const REVIEW_MS = 100;

/** What a member says of the AES key in every beat. Each knows only of the minions that signed in with it. */
export interface KeyReport {
  /** It has taken away a key, and has not told the cluster yet. */
  removing: boolean;
  /** The last removal that it has compared with the minions that it gave the AES key. */
  checked: number;
  /** The entry of an AES key that must seal no more jobs, or 0. */
  unfit: number;
  /** Its minions are fetching the AES key for a job. */
  fetching: boolean;
}

interface Parts {
  config: Config;
  state: State;
  journalId: string;
  accepted(): ReadonlySet<string>;
  removing(): boolean;
  jobsWait(): boolean;
  peers(): KeyReport[];
  /** This member's report has changed. */
  announce(): void;
  /** This member was the one to rotate. */
  onRotation(): void;
}

/** Replaces the cluster's AES key. Every member watches for the need, and the first to write does it for all. */
export class Rotation {
  readonly #connection: NatsSession;
  readonly #parts: Parts;
  #holders: KeyHolders;
  /** A key from this entry or before must go. */
  #unfit = 0;
  /** No key that was removed up to this entry was given the current AES key by any member. */
  #cleared = 0;
  #announced = "";
  #current: Promise<void> | undefined;

  constructor(connection: NatsSession, parts: Parts) {
    this.#connection = connection;
    this.#parts = parts;
    const gapSeconds = parts.config.brine.keys.rotation_gap_seconds;
    this.#holders = new KeyHolders({ awaited: parts.accepted(), gapSeconds, complete: false, isRotation: false });
  }

  get report(): KeyReport {
    const { config, state, removing } = this.#parts;
    return {
      removing: config.salt.rotate_aes_key && removing(),
      checked: state.revokedAt,
      unfit: this.#isUnfitHere() ? (state.secret?.seq ?? 0) : 0,
      fetching: this.#holders.fetching,
    };
  }

  /** A removed minion may hold the AES key, for all that this member can tell yet. */
  get holdsJobs(): boolean {
    const { config, state, peers } = this.#parts;
    if (this.#isUnfit()) return true;
    if (!config.salt.rotate_aes_key) return false;
    const unanswered = this.#hasOpenRemoval() && peers().some(({ checked }) => checked < state.revokedAt);
    return unanswered || [this.report, ...peers()].some(({ removing }) => removing);
  }

  /** Resolves when the cluster has a key that is fit for use. */
  async start({ distrustKey }: { distrustKey: boolean }): Promise<void> {
    const { state, accepted } = this.#parts;
    const { ended } = this.#connection;
    if (distrustKey) this.#unfit = state.stream.cursor;
    state.on("secret", () => {
      this.#holders = this.#holders.next(accepted());
    });
    state.on("key", (entry) => this.#noteKey(entry));
    await this.#rotate();
    if (ended.aborted) return;
    const timer = setInterval(() => this.review(), REVIEW_MS);
    ended.addEventListener("abort", () => clearInterval(timer));
  }

  request(): void {
    this.#unfit = this.#parts.state.stream.cursor;
    this.review();
  }

  noteGrant(id: string): void {
    this.#holders.noteGrant(id);
  }

  noteJob(): void {
    this.#holders.noteJob();
  }

  /** Nobody can ask that member any more whom it gave the key. */
  noteMemberGone(): void {
    this.#holders.complete = false;
  }

  /** Resolves when a rotation that is under way is over. */
  async settled(): Promise<void> {
    await this.#current;
  }

  review(): void {
    const { state, peers, jobsWait, announce } = this.#parts;
    const own = this.report;
    const text = JSON.stringify(own);
    if (text !== this.#announced) announce();
    this.#announced = text;
    const isUnfit = this.#isUnfit();
    if (!isUnfit && peers().every(({ checked }) => checked >= state.revokedAt)) this.#cleared = state.revokedAt;
    if (this.#current || !this.#reason() || [own, ...peers()].some(({ fetching }) => fetching)) return;
    if (isUnfit && this.#holders.inGap && !jobsWait()) return;
    this.#current = this.#rotate().finally(() => {
      this.#current = undefined;
    });
  }

  #noteKey({ id, revoked }: KeyEntry): void {
    const { config, state, accepted } = this.#parts;
    if (!revoked || revoked.seq <= Math.max(state.secret?.seq ?? 0, this.#cleared)) return;
    if (!accepted().has(id)) this.#holders.noteRevoked(id);
    if (config.salt.rotate_aes_key && this.#holders.mayInclude(id)) this.#unfit = state.secret?.seq ?? 0;
  }

  #hasOpenRemoval(): boolean {
    const { config, state } = this.#parts;
    return config.salt.rotate_aes_key && state.revokedAt > Math.max(state.secret?.seq ?? 0, this.#cleared);
  }

  #isUnfitHere(): boolean {
    const { secret } = this.#parts.state;
    return secret !== undefined && (secret.seq <= this.#unfit || (!this.#holders.complete && this.#hasOpenRemoval()));
  }

  #isUnfit(): boolean {
    const { state, peers } = this.#parts;
    return this.#isUnfitHere() || peers().some(({ unfit }) => unfit === state.secret?.seq);
  }

  #reason(): string | undefined {
    const { config, state, journalId } = this.#parts;
    const { secret } = state;
    if (secret?.journalId !== journalId) return "the cluster is new";
    if (this.#isUnfit()) return state.revokedAt > secret.seq ? "a key was removed" : "a rotation was asked for";
    const lifetimeMs = config.salt.publish_session * 1000;
    return lifetimeMs > 0 && Date.now() - secret.madeAt >= lifetimeMs ? "publish_session has passed" : undefined;
  }

  async #rotate(): Promise<void> {
    const { state, journalId, onRotation } = this.#parts;
    let reason: string | undefined;
    const wasFirst = !state.secret;
    const written = await state.write((): SecretEntry | undefined => {
      reason = this.#reason();
      const previous = state.secret?.key;
      return reason ? { kind: "secret", key: newKeyString(), previous, madeAt: Date.now(), journalId } : undefined;
    });
    if (!written || wasFirst) return;
    this.#connection.log.info({ reason }, "rotated the AES key");
    onRotation();
  }
}
