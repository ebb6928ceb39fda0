import { RotationPacer } from "../auth/secrets.js";
import type { Config } from "../config/config.js";
import { newKeyString } from "../wire/crypticle.js";
import type { SecretEntry, State } from "./state.js";
import type { Connection } from "./stream.js";

const EXPIRY_CHECK_MS = 1000;
/** salt-key asks for a rotation just after the removal that has already caused one. */
const ECHO_MS = 2000;

interface Parts {
  config: Config;
  state: State;
  journalId: string;
  /** This member was the one to rotate. */
  onRotation(): void;
}

/** Replaces the cluster's AES key. Every member watches for the need, and the first to write does it for all. */
export class Rotation {
  readonly #pacer: RotationPacer;
  /** A key from this entry or before has been asked to go. */
  #askedAt = 0;
  #removalAnsweredAt = Number.NEGATIVE_INFINITY;
  #secretSeq = 0;
  #current: Promise<void> = Promise.resolve();

  constructor(
    private readonly connection: Connection,
    private readonly parts: Parts,
  ) {
    this.#pacer = new RotationPacer(parts.config.brine.keys.rotation_gap_seconds, () => {
      this.#current = this.#rotate();
    });
  }

  /** Resolves when the cluster has a key that is fit for use. */
  async start({ distrustKey }: { distrustKey: boolean }): Promise<void> {
    const { state } = this.parts;
    const { ended } = this.connection;
    if (distrustKey) this.#askedAt = state.stream.cursor;
    await this.#rotate();
    if (ended.aborted) return;
    this.#secretSeq = state.secret?.seq ?? 0;
    state.on("key", () => this.#review());
    state.on("secret", () => {
      if (state.revokedAt > this.#secretSeq) this.#removalAnsweredAt = performance.now();
      this.#secretSeq = state.secret?.seq ?? 0;
      this.#pacer.noteRotation();
    });
    const timer = setInterval(() => this.#review(), EXPIRY_CHECK_MS);
    ended.addEventListener("abort", () => {
      clearInterval(timer);
      this.#pacer.stop();
    });
  }

  request(): void {
    if (performance.now() - this.#removalAnsweredAt < ECHO_MS) return;
    this.#askedAt = this.parts.state.stream.cursor;
    this.#review();
  }

  /** Resolves when a rotation that is under way is over. */
  settled(): Promise<void> {
    return this.#current;
  }

  #review(): void {
    if (this.#reason()) this.#pacer.request();
  }

  #reason(): string | undefined {
    const { config, state, journalId } = this.parts;
    const { secret } = state;
    if (secret?.journalId !== journalId) return "the cluster is new";
    if (secret.seq <= this.#askedAt) return "a rotation was asked for";
    if (config.salt.rotate_aes_key && state.revokedAt > secret.seq) return "a key was removed";
    const lifetimeMs = config.salt.publish_session * 1000;
    return lifetimeMs > 0 && Date.now() - secret.madeAt >= lifetimeMs ? "publish_session has passed" : undefined;
  }

  async #rotate(): Promise<void> {
    const { state, journalId, onRotation } = this.parts;
    let reason: string | undefined;
    const wasFirst = !state.secret;
    const written = await state.write((): SecretEntry | undefined => {
      reason = this.#reason();
      const previous = state.secret?.key;
      return reason ? { kind: "secret", key: newKeyString(), previous, madeAt: Date.now(), journalId } : undefined;
    });
    if (!written || wasFirst) return;
    this.connection.log.info({ reason }, "rotated the AES key");
    onRotation();
  }
}
