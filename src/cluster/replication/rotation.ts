import { KeyHolders } from "../../auth/key-holders.js";
import type { Config } from "../../config/config.js";
import { every } from "../../util/clock.js";
import { newKeyString } from "../../wire/crypticle.js";
import type { NatsSession } from "../nats/stream.js";
import type { KeyEntry, SecretEntry, State } from "./state.js";

const REVIEW_MS = 100;

/** A member's view of the AES key, sent in every beat. Each member knows only the minions that signed in with it. */
export interface KeyReport {
  /** It has revoked a key, and has not told the cluster yet. */
  removing: boolean;
  /** The last removal that it has compared with the minions that it gave the AES key. */
  checked: number;
  /** The entry of an AES key that must seal no more jobs, or 0. */
  unfit: number;
  /** Its minions are fetching the AES key for a job. */
  fetching: boolean;
}

interface Parts extends NatsSession {
  config: Config;
  state: State;
  journalId: string;
  keys: { readonly acceptedIds: ReadonlySet<string> };
  sharedKeys: { readonly removing: boolean };
  jobs: { readonly needsKey: boolean };
  peers(): KeyReport[];
  /** This member's report has changed. */
  announce(): void;
  /** Called only on the member that wrote the new key. */
  onRotation(): void;
}

/** Replaces the cluster's AES key. Every member watches for the need, and the first to write does it for all. */
export class Rotation {
  holders: KeyHolders;
  /** The rotation that is under way. */
  running: Promise<void> | undefined;
  readonly #parts: Parts;
  /** An AES key from this entry or an earlier one must be replaced. */
  #unfit = 0;
  /** No key that was removed up to this entry was given the current AES key by any member. */
  #cleared = 0;
  #announced = "";

  constructor(parts: Parts) {
    this.#parts = parts;
    this.holders = new KeyHolders(parts.keys.acceptedIds, parts.config.brine.keys.rotation_gap_seconds, parts.clock);
  }

  get report(): KeyReport {
    const { config, state, sharedKeys } = this.#parts;
    return {
      removing: config.salt.rotate_aes_key && sharedKeys.removing,
      checked: state.revokedAt,
      unfit: this.#isUnfitHere() ? (state.secret?.seq ?? 0) : 0,
      fetching: this.holders.fetching,
    };
  }

  /** Jobs wait until every member has confirmed that no removed minion holds the AES key. */
  get holdsJobs(): boolean {
    const { config, state, peers } = this.#parts;
    if (this.#isUnfit()) return true;
    if (!config.salt.rotate_aes_key) return false;
    const unanswered = this.#hasOpenRemoval() && peers().some(({ checked }) => checked < state.revokedAt);
    return unanswered || [this.report, ...peers()].some(({ removing }) => removing);
  }

  /** Resolves when the cluster has a key that is fit for use. */
  async start({ distrustKey }: { distrustKey: boolean }): Promise<void> {
    const { state, keys, clock, ended } = this.#parts;
    if (distrustKey) this.#unfit = state.stream.cursor;
    state.on("secret", () => {
      this.holders = this.holders.next(keys.acceptedIds);
    });
    state.on("key", (entry) => this.#noteKey(entry));
    await this.#rotate();
    every(clock, REVIEW_MS, ended, () => this.review());
  }

  request(): void {
    this.#unfit = this.#parts.state.stream.cursor;
    this.review();
  }

  review(): void {
    const { state, peers, jobs, announce } = this.#parts;
    const own = this.report;
    const text = `${own.removing} ${own.checked} ${own.unfit} ${own.fetching}`;
    if (text !== this.#announced) announce();
    this.#announced = text;
    const isUnfit = this.#isUnfit();
    if (!isUnfit && peers().every(({ checked }) => checked >= state.revokedAt)) this.#cleared = state.revokedAt;
    if (this.running || !this.#reason() || [own, ...peers()].some(({ fetching }) => fetching)) return;
    if (isUnfit && this.holders.inGap && !jobs.needsKey) return;
    this.running = this.#rotate().finally(() => {
      this.running = undefined;
    });
  }

  #noteKey({ id, revoked }: KeyEntry): void {
    const { config, state, keys } = this.#parts;
    if (!revoked || revoked.seq <= Math.max(state.secret?.seq ?? 0, this.#cleared)) return;
    if (!keys.acceptedIds.has(id)) this.holders.noteRevoked(id);
    if (config.salt.rotate_aes_key && this.holders.mayInclude(id)) this.#unfit = state.secret?.seq ?? 0;
  }

  #hasOpenRemoval(): boolean {
    const { config, state } = this.#parts;
    return config.salt.rotate_aes_key && state.revokedAt > Math.max(state.secret?.seq ?? 0, this.#cleared);
  }

  #isUnfitHere(): boolean {
    const { secret } = this.#parts.state;
    return secret !== undefined && (secret.seq <= this.#unfit || (!this.holders.complete && this.#hasOpenRemoval()));
  }

  #isUnfit(): boolean {
    const { state, peers } = this.#parts;
    return this.#isUnfitHere() || peers().some(({ unfit }) => unfit === state.secret?.seq);
  }

  #reason(): string | undefined {
    const { config, state, journalId, clock } = this.#parts;
    const { secret } = state;
    if (secret?.journalId !== journalId) return "the cluster is new";
    if (this.#isUnfit()) return state.revokedAt > secret.seq ? "a key was removed" : "a rotation was asked for";
    const lifetimeMs = config.salt.publish_session * 1000;
    return lifetimeMs > 0 && clock.wall() - secret.madeAt >= lifetimeMs ? "publish_session has passed" : undefined;
  }

  async #rotate(): Promise<void> {
    const { state, journalId, clock, onRotation } = this.#parts;
    let reason: string | undefined;
    const wasFirst = !state.secret;
    const written = await state.write((): SecretEntry | undefined => {
      reason = this.#reason();
      const previous = state.secret?.key;
      return reason ? { kind: "secret", key: newKeyString(), previous, madeAt: clock.wall(), journalId } : undefined;
    });
    if (!written || wasFirst) return;
    this.#parts.log.info({ reason }, "rotated the AES key");
    onRotation();
  }
}
