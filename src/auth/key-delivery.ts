import { createHash } from "node:crypto";
import type { MasterKey } from "../keys/master-key.js";
import type { AcceptedKey, MinionKeys } from "../keys/minion-keys.js";
import type { Refusals } from "../observability/refusals.js";
import { isKeyExchange, type KeyExchange, type Oaep } from "../wire/algorithms.js";
import type { Crypticle } from "../wire/crypticle.js";
import type { Fields } from "../wire/fields.js";
import { answerOffer, type KeyStrings, offerHolds } from "../wire/key-exchange.js";
import { wrapKeys } from "../wire/off-thread.js";
import { signX931 } from "../wire/rsa.js";
import type { Agreement } from "./algorithms.js";
import type { DecryptionFailures } from "./decryption-failures.js";
import type { Secrets } from "./secrets.js";

interface Recipient extends Agreement {
  readonly id: string;
  readonly pem: string;
  readonly nonce: Buffer;
  readonly load: Fields;
  readonly peer: { readonly address: string; readonly closed: boolean };
}

export interface DeliveryParts {
  masterKey: MasterKey;
  keys: MinionKeys;
  secrets: Secrets;
  refusals: Refusals;
  decryptionFailures: DecryptionFailures;
  deliveries: {
    /** Resolves when it is on record that this process of the minion has the shared key. */
    noteSignIn(key: AcceptedKey, token: Buffer | undefined, shared: Crypticle): Promise<void>;
    notePending(id: string): void;
  };
}

type KeyFields = Record<string, Buffer | undefined>;

/** The keys that one sign-in is given. */
interface Grant {
  readonly key: AcceptedKey;
  readonly shared: Crypticle;
  readonly strings: KeyStrings;
}

export interface Delivery {
  readonly fields: KeyFields;
  /** False once the minion's key has been removed or the shared key replaced. */
  isCurrent(): boolean;
}

/** Why a minion cannot be given keys, however often it asks. */
export class IncompatibleMinion extends Error {
  constructor(
    readonly kind: "algorithm" | "proof",
    message: string,
  ) {
    super(message);
  }
}

/** Gives an accepted minion the shared key and its session key, in a form that only it can read. */
export class KeyDelivery {
  readonly #parts: DeliveryParts;
  readonly #keySignatures = new WeakMap<Crypticle, Buffer>();

  constructor(parts: DeliveryParts) {
    this.#parts = parts;
  }

  /** `undefined` if the minion's key is no longer accepted. Throws `IncompatibleMinion`. */
  async deliver(recipient: Recipient): Promise<Delivery | undefined> {
    const { id, pem, encryption } = recipient;
    const key = this.#parts.keys.accepted(id);
    if (key?.pem !== pem) return undefined;
    return isKeyExchange(encryption)
      ? this.#exchange(recipient, key, encryption)
      : this.#encrypt(recipient, key, encryption);
  }

  async #exchange(recipient: Recipient, key: AcceptedKey, encryption: KeyExchange): Promise<Delivery> {
    const { id, pem, nonce, load, signing } = recipient;
    const handshake = { encryption, signing, id, nonce, minionPem: pem };
    const offer = {
      minion_ephemeral: load.bytes("minion_ephemeral") ?? Buffer.alloc(0),
      minion_ephemeral_sig: load.bytes("minion_ephemeral_sig") ?? Buffer.alloc(0),
    };
    if (!key.publicKey || !offerHolds(handshake, offer, key.publicKey)) {
      throw new IncompatibleMinion("proof", "its key exchange is not signed with its accepted key");
    }
    const grant = this.#grant(key);
    const fields = await answerOffer(handshake, offer, this.#parts.masterKey, grant.strings);
    return this.#record(recipient, grant, undefined, fields);
  }

  async #encrypt(recipient: Recipient, key: AcceptedKey, padding: Oaep): Promise<Delivery> {
    const unfit = () => new IncompatibleMinion("algorithm", `its key is no RSA key, or too short for ${padding}`);
    if (!key.publicKey) throw unfit();
    const grant = this.#grant(key);
    const keys = { master: this.#parts.masterKey.privateKey, minion: key.publicKey };
    const sealedToken = recipient.load.bytes("token");
    const { token, wrapped } = await wrapKeys(keys, padding, sealedToken, [
      grant.strings.shared,
      grant.strings.session,
    ]);
    if (sealedToken && !token) this.#noteForeignToken(recipient);
    if (!wrapped) throw unfit();
    const [aes, session, echo] = wrapped;
    return this.#record(recipient, grant, token, { aes, session, sig: this.#signatureOf(grant.shared), token: echo });
  }

  /** Before any wait, so that a removal of the minion meanwhile finds it among the holders, and drops its session. */
  #grant(key: AcceptedKey): Grant {
    const { secrets } = this.#parts;
    const session = secrets.grant(key).keyString;
    return { key, shared: secrets.shared, strings: { shared: secrets.shared.keyString, session } };
  }

  async #record(
    { peer }: Recipient,
    { key, shared }: Grant,
    token: Buffer | undefined,
    fields: KeyFields,
  ): Promise<Delivery> {
    const { keys, secrets, decryptionFailures, deliveries } = this.#parts;
    const isCurrent = () => keys.accepted(key.id) === key && secrets.shared === shared;
    // Keys that are outdated already never leave, so they must not go on record.
    if (!isCurrent()) return { fields: {}, isCurrent: () => false };
    if (!peer.closed) decryptionFailures.noteGrant(key.id, shared.keyString, peer.address);
    await deliveries.noteSignIn(key, token, shared);
    return { fields, isCurrent };
  }

  #signatureOf(shared: Crypticle): Buffer {
    let signature = this.#keySignatures.get(shared);
    if (!signature) {
      const digest = createHash("sha256").update(shared.keyString).digest("hex");
      signature = signX931(this.#parts.masterKey.privateKey, Buffer.from(digest));
      this.#keySignatures.set(shared, signature);
    }
    return signature;
  }

  /** A token made for another master's key is left out of the reply: a minion that can verify the new key goes on. */
  #noteForeignToken({ id, peer: { address } }: Recipient): void {
    const { refusals, decryptionFailures } = this.#parts;
    refusals.refused("foreign-token", "a sign-in does not decrypt: the minion knows another master key", {
      id,
      address,
    });
    decryptionFailures.noteFailure(id, "token", address);
  }
}
