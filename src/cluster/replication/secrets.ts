import type { KnownMinions } from "../../auth/known-minions.js";
import type { Secrets } from "../../auth/secrets.js";
import type { AcceptedKey } from "../../keys/minion-keys.js";
import type { Cipher } from "../../wire/algorithms.js";
import { Crypticle, isKeyString, newKeyString } from "../../wire/crypticle.js";
import type { Vault } from "../nats/vault.js";
import type { Rotation } from "./rotation.js";
import type { SecretEntry } from "./state.js";

type Parts = { vault: Vault; cipher: Cipher; known: KnownMinions; rotation(): Rotation | undefined };

/** A member's symmetric keys. Session keys are derived, so a sign-in writes nothing to NATS and holds on any member. */
export class ClusterSecrets implements Secrets {
  /** Until the cluster's key is known, a random one that no minion holds. */
  shared = new Crypticle(newKeyString());
  #generations = [this.shared.keyString];
  #sessions = new WeakMap<AcceptedKey, Crypticle[]>();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  requestRotation(): void {
    this.#parts.rotation()?.request();
  }

  adopt({ key, previous }: SecretEntry): void {
    if (key === this.#generations[0]) return;
    const { vault, cipher } = this.#parts;
    // NATS holds one form of key whatever the cipher, so members can change theirs one by one.
    this.shared = isKeyString(key, cipher) ? new Crypticle(key) : vault.derive(cipher, "shared", key);
    // Sessions outlive one rotation, so that it fails no request in flight.
    this.#generations = previous === undefined ? [key] : [key, previous];
    this.#sessions = new WeakMap();
  }

  grant(key: AcceptedKey): Crypticle {
    this.#parts.known.noteSignIn(key);
    this.#parts.rotation()?.holders.noteGrant(key.id);
    return this.sessionsOf(key)[0] as Crypticle;
  }

  sessionsOf(key: AcceptedKey): Crypticle[] {
    let sessions = this.#sessions.get(key);
    if (!sessions) {
      const { vault, cipher } = this.#parts;
      sessions = this.#generations.map((secret) => vault.derive(cipher, "session", secret, key.id, key.digest));
      this.#sessions.set(key, sessions);
    }
    return sessions;
  }
}
