import { createHash, createPublicKey, type KeyObject, randomBytes } from "node:crypto";
import { pyRepr } from "../python-compat/builtins.js";
import { BrineError } from "../util/errors.js";
import { type AlgorithmOptions, DEFAULT_ALGORITHMS, isKeyExchange, type Oaep } from "../wire/algorithms.js";
import { type Packable, pack, unpack } from "../wire/codec.js";
import { isKeyString, newKeyString } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";
import { KeyOffer, type KeyStrings } from "../wire/key-exchange.js";
import { decryptOaep, encryptOaep, verifyX931 } from "../wire/rsa.js";
import { signToken, verify } from "../wire/signatures.js";

export type Protocol = 2 | 3;

/** A minion's key pair. Many minions may share one. */
export class MinionIdentity {
  readonly publicPem: string;
  /** The proof of identity in every request. It never changes. */
  readonly tok: Buffer;

  constructor(readonly privateKey: KeyObject) {
    this.publicPem = createPublicKey(privateKey).export({ type: "spki", format: "pem" }).toString().trimEnd();
    this.tok = signToken(privateKey);
  }
}

export interface Identity {
  id: string;
  keys: MinionIdentity;
  protocol: Protocol;
  algorithms: AlgorithmOptions;
}

export interface Admission {
  state: "accepted";
  masterKey: KeyObject;
  sharedKey: string;
  sessionKey: string | undefined;
  publishPort: number;
}

export type SignInOutcome = Admission | { state: "pending" | "refused" | "full" };

export function newNonce(): string {
  return randomBytes(16).toString("hex");
}

/** The algorithms, as a protocol 3 minion names them. */
export function algorithmFields({ protocol, algorithms }: Identity): Record<string, string> {
  const { encryption_algorithm: enc_algo, signing_algorithm: sig_algo } = algorithms;
  const isDefault =
    enc_algo === DEFAULT_ALGORITHMS.encryption_algorithm && sig_algo === DEFAULT_ALGORITHMS.signing_algorithm;
  return protocol === 2 && isDefault ? {} : { enc_algo, sig_algo };
}

export const newToken = (): Buffer => Buffer.from(newKeyString());

/** One `_auth` request, and the checks of its reply. `masterKey` is the key that the minion already trusts. */
export class SignIn {
  readonly #nonce = newNonce();
  readonly #token: Buffer;
  #offer: KeyOffer | undefined;
  readonly #identity: Identity;
  readonly #masterKey: KeyObject | undefined;

  constructor(identity: Identity, masterKey: KeyObject | undefined, token = newToken()) {
    this.#identity = identity;
    this.#token = token;
    this.#masterKey = masterKey;
  }

  request(extraFields: Record<string, Packable | undefined>): Buffer {
    const { id, keys, protocol } = this.#identity;
    const challenge = { ...this.#challenge(), ...algorithmFields(this.#identity) };
    const load = { cmd: "_auth", id, nonce: this.#nonce, pub: keys.publicPem, ...challenge };
    return pack({ enc: "clear", load: { ...load, ...extraFields }, version: protocol });
  }

  outcome(reply: Buffer): SignInOutcome {
    const envelope = Fields.parse(reply);
    const [signed, signature] = [envelope?.bytes("load"), envelope?.bytes("sig")];
    const body = signed && Fields.parse(signed);
    if (!body || !signature) {
      throw new BrineError("SIGN_IN_FAILED", `the master answered the sign-in with ${pyRepr(unpack(reply))}`);
    }
    if (body.text("nonce") !== this.#nonce) throw untrusted("it answers another request");
    const masterPem = body.text("pub_key");
    const masterKey = this.#masterKey ?? (masterPem === undefined ? undefined : createPublicKey(masterPem));
    if (masterKey && !verify(masterKey, signed, signature, this.#identity.algorithms.signing_algorithm)) {
      throw untrusted("it is not signed with the master's key");
    }
    const verdict = body.value("ret");
    if (verdict !== undefined) return { state: verdict === "full" ? "full" : verdict ? "pending" : "refused" };
    const publishPort = body.integer("publish_port");
    if (!masterKey || publishPort === undefined) throw untrusted("it lacks the master's key or port");
    const { protocol, algorithms } = this.#identity;
    const { encryption_algorithm, symmetric_algorithm } = algorithms;
    const { shared, session } = isKeyExchange(encryption_algorithm)
      ? this.#exchangedKeys(body, masterKey)
      : this.#decryptedKeys(body, masterKey, encryption_algorithm);
    if (!isKeyString(shared, symmetric_algorithm)) {
      throw new BrineError("SIGN_IN_FAILED", `the master's symmetric_algorithm is not ${symmetric_algorithm}`, {
        remedy: "Set the same on both.",
      });
    }
    const sessionKey = protocol === 3 ? session : undefined;
    return { state: "accepted", masterKey, publishPort, sharedKey: shared, sessionKey };
  }

  /** Fields that only the holder of the master's key can answer. */
  #challenge(): Record<string, Buffer | undefined> {
    const { id, keys, algorithms } = this.#identity;
    const { encryption_algorithm: encryption, signing_algorithm: signing } = algorithms;
    if (!isKeyExchange(encryption))
      return { token: this.#masterKey && encryptOaep(this.#masterKey, this.#token, encryption) };
    const handshake = { encryption, signing, id, nonce: Buffer.from(this.#nonce), minionPem: keys.publicPem };
    this.#offer = new KeyOffer(handshake, keys.privateKey);
    return this.#offer.fields;
  }

  #exchangedKeys(body: Fields, publicKey: KeyObject): KeyStrings {
    const answer = {
      master_ephemeral: required(body, "master_ephemeral"),
      master_ephemeral_sig: required(body, "master_ephemeral_sig"),
      aes_wrap: required(body, "aes_wrap"),
      session_wrap: required(body, "session_wrap"),
    };
    const opened = this.#offer?.open(answer, { publicKey, publicPem: body.text("pub_key") ?? "" });
    if (!opened) throw untrusted("its key exchange does not hold");
    return opened;
  }

  #decryptedKeys(body: Fields, masterKey: KeyObject, padding: Oaep): { shared: string; session: string | undefined } {
    const { keys, protocol } = this.#identity;
    const decrypted = (name: string): Buffer => decryptOaep(keys.privateKey, required(body, name), padding);
    if (this.#masterKey && !decrypted("token").equals(this.#token)) throw untrusted("its token is wrong");
    const shared = decrypted("aes");
    const digest = Buffer.from(createHash("sha256").update(shared).digest("hex"));
    if (!verifyX931(masterKey, digest, required(body, "sig"))) throw untrusted("its key is not signed");
    return { shared: shared.toString(), session: protocol === 3 ? decrypted("session").toString() : undefined };
  }
}

function required(body: Fields, name: string): Buffer {
  const bytes = body.bytes(name);
  if (!bytes) throw untrusted(`it has no ${name}`);
  return bytes;
}

export function untrusted(reason: string): BrineError {
  return new BrineError("MASTER_NOT_TRUSTED", `the master's reply cannot be trusted: ${reason}`);
}
