import { createHash, type KeyObject, webcrypto } from "node:crypto";
import type { MasterKey } from "../keys/master-key.js";
import type { AcceptedKey, MinionKeys } from "../keys/minion-keys.js";
import type { Refusals } from "../observability/refusals.js";
import { isKeyExchange, type KeyExchange, type Oaep } from "../wire/algorithms.js";
import type { Crypticle } from "../wire/crypticle.js";
import type { Fields } from "../wire/fields.js";
import { answerOffer, type KeyStrings, offerHolds } from "../wire/key-exchange.js";
import { decryptOaep, encryptOaep, isQuickKey, signX931 } from "../wire/rsa.js";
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
  #poolKey: Promise<webcrypto.CryptoKey> | undefined;

  constructor(parts: DeliveryParts) {
    this.#parts = parts;
  }

  /** The reply's fields, or `undefined` if the minion's key is no longer accepted. Throws `IncompatibleMinion`. */
  fieldsFor(recipient: Recipient): Promise<KeyFields | undefined> {
    const { encryption } = recipient;
    return isKeyExchange(encryption) ? this.#exchange(recipient, encryption) : this.#encrypt(recipient, encryption);
  }

  async #exchange(recipient: Recipient, encryption: KeyExchange): Promise<KeyFields | undefined> {
    const { id, pem, nonce, load, signing } = recipient;
    const key = this.#acceptedKey(recipient);
    if (!key) return undefined;
    const handshake = { encryption, signing, id, nonce, minionPem: pem };
    const offer = {
      minion_ephemeral: load.bytes("minion_ephemeral") ?? Buffer.alloc(0),
      minion_ephemeral_sig: load.bytes("minion_ephemeral_sig") ?? Buffer.alloc(0),
    };
    if (!key.publicKey || !offerHolds(handshake, offer, key.publicKey)) {
      throw new IncompatibleMinion("proof", "its key exchange is not signed with its accepted key");
    }
    return answerOffer(handshake, offer, this.#parts.masterKey, (await this.#grant(key, recipient, undefined)).strings);
  }

  async #encrypt(recipient: Recipient, padding: Oaep): Promise<KeyFields | undefined> {
    const token = await this.#openToken(recipient, padding);
    const key = this.#acceptedKey(recipient);
    if (!key) return undefined;
    const encrypt = (secret: Buffer | string): Buffer => {
      try {
        return encryptOaep(key.publicKey as KeyObject, Buffer.from(secret), padding);
      } catch {
        throw new IncompatibleMinion("algorithm", `its key is no RSA key, or too short for ${padding}`);
      }
    };
    const { strings, shared } = await this.#grant(key, recipient, token);
    const sig = this.#signatureOf(shared);
    return { aes: encrypt(strings.shared), session: encrypt(strings.session), sig, token: token && encrypt(token) };
  }

  #acceptedKey({ id, pem }: Recipient): AcceptedKey | undefined {
    const key = this.#parts.keys.accepted(id);
    return key?.pem === pem ? key : undefined;
  }

  async #grant(key: AcceptedKey, { peer }: Recipient, token: Buffer | undefined) {
    const { secrets, decryptionFailures, deliveries } = this.#parts;
    const session = secrets.grant(key).keyString;
    const { shared } = secrets;
    if (!peer.closed) decryptionFailures.noteGrant(key.id, shared.keyString, peer.address);
    await deliveries.noteSignIn(key, token, shared);
    return { shared, strings: { shared: shared.keyString, session } satisfies KeyStrings };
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
  async #openToken({ id, load, peer }: Recipient, padding: Oaep): Promise<Buffer | undefined> {
    const token = load.bytes("token");
    if (!token) return undefined;
    const { masterKey, refusals, decryptionFailures } = this.#parts;
    const { privateKey } = masterKey;
    try {
      // WebCrypto decrypts on the thread pool, but knows no SHA-224. A master admits only one other padding.
      if (isQuickKey(privateKey) || padding === "OAEP-SHA224") return decryptOaep(privateKey, token, padding);
      this.#poolKey ??= importForDecryption(privateKey, padding);
      return Buffer.from(await webcrypto.subtle.decrypt("RSA-OAEP", await this.#poolKey, token));
    } catch {
      const facts = { id, address: peer.address };
      refusals.refused("foreign-token", "a sign-in does not decrypt: the minion knows another master key", facts);
      decryptionFailures.noteFailure(id, "token", peer.address);
      return undefined;
    }
  }
}

function importForDecryption(privateKey: KeyObject, padding: Oaep): Promise<webcrypto.CryptoKey> {
  const der = privateKey.export({ type: "pkcs8", format: "der" });
  const hash = padding.replace("OAEP-SHA", "SHA-");
  return webcrypto.subtle.importKey("pkcs8", der, { name: "RSA-OAEP", hash }, false, ["decrypt"]);
}
