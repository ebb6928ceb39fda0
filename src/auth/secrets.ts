import type { AcceptedKey } from "../keys/minion-keys.js";
import type { Crypticle } from "../wire/crypticle.js";

/** Why a job waits. */
export const REPLACING_KEY = "the AES key is being replaced after the removal of a minion";

/** The symmetric keys: one master keeps them on its disk, a cluster in its shared log. */
export interface Secrets {
  /** The key of publications, and of requests under protocol 2. */
  readonly shared: Crypticle;
  /** Hands the keys to a minion that is signing in, and returns its session key. */
  grant(key: AcceptedKey): Crypticle;
  /** The session keys that this minion's requests may use now. */
  sessionsOf(key: AcceptedKey): readonly Crypticle[];
  /** Asks for a new shared key, before the next job at the latest. */
  requestRotation(): void;
}
