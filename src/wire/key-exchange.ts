// Hands a minion its symmetric keys under a one-time secret, where `encryption_algorithm` is no OAEP padding.
import crypto, { createHash, createPublicKey, type KeyObject } from "node:crypto";
import { hashOf, type KeyExchange, type SigningAlgorithm } from "./algorithms.js";
import { decryptGcm, encryptGcm } from "./crypticle.js";
import { signOffThread } from "./off-thread.js";
import { signSync, verify } from "./signatures.js";

/** Node has these from 24.7, and the typings are those of Node 20. */
const kem = crypto as unknown as {
  encapsulate(publicKey: KeyObject): { sharedKey: Buffer; ciphertext: Buffer };
  decapsulate(privateKey: KeyObject, ciphertext: Buffer): Buffer;
};

/** One way to agree on a secret: the minion offers a raw public key, and the master answers. */
interface Mechanism {
  readonly type: string;
  /** What stands before the raw key in its SPKI form, in hex. */
  readonly spkiStart: string;
  readonly offerBytes: number;
  readonly answerBytes: number;
}

const X25519: Mechanism = { type: "x25519", spkiStart: "302a300506032b656e032100", offerBytes: 32, answerBytes: 32 };
const ML_KEM_768: Mechanism = {
  type: "ml-kem-768",
  spkiStart: "308204b2300b0609608648016503040402038204a100",
  offerBytes: 1184,
  answerBytes: 1088,
};
const ML_KEM_1024: Mechanism = {
  type: "ml-kem-1024",
  spkiStart: "30820632300b06096086480165030404030382062100",
  offerBytes: 1568,
  answerBytes: 1568,
};

/** A hybrid joins the offers, the answers and the secrets of its two, in this order. */
const MECHANISMS: Record<KeyExchange, readonly Mechanism[]> = {
  "X25519-HKDF-SHA256": [X25519],
  "X25519-MLKEM768-HKDF-SHA256": [X25519, ML_KEM_768],
  "MLKEM768-HKDF-SHA256": [ML_KEM_768],
  "MLKEM1024-HKDF-SHA384": [ML_KEM_1024],
};
const SEPARATOR = Buffer.from("||");
const WRAPPING_KEY_BYTES = 32;

/** What one exchange is bound to. */
export interface Handshake {
  readonly encryption: KeyExchange;
  readonly signing: SigningAlgorithm;
  readonly id: string;
  readonly nonce: Buffer;
  readonly minionPem: string;
}

export type Offer = Record<"minion_ephemeral" | "minion_ephemeral_sig", Buffer>;
export type Answer = Record<"master_ephemeral" | "master_ephemeral_sig" | "aes_wrap" | "session_wrap", Buffer>;
export type KeyStrings = Record<"shared" | "session", string>;

/** The minion's side of one exchange. */
export class KeyOffer {
  readonly fields: Offer;
  readonly #handshake: Handshake;
  readonly #privateKeys: KeyObject[];

  constructor(handshake: Handshake, minionKey: KeyObject) {
    const pairs = MECHANISMS[handshake.encryption].map(newPair);
    const offer = Buffer.concat(pairs.map(({ raw }) => raw));
    const signature = signSync(minionKey, transcript(handshake, offer), handshake.signing);
    this.fields = { minion_ephemeral: offer, minion_ephemeral_sig: signature };
    this.#handshake = handshake;
    this.#privateKeys = pairs.map(({ privateKey }) => privateKey);
  }

  /** `undefined` unless this master made the answer for this offer. */
  open(answer: Answer, master: { publicKey: KeyObject; publicPem: string }): KeyStrings | undefined {
    const handshake = this.#handshake;
    const { master_ephemeral, master_ephemeral_sig, aes_wrap, session_wrap } = answer;
    const signed = signedAnswer(handshake, master_ephemeral, [aes_wrap, session_wrap]);
    if (!verify(master.publicKey, signed, master_ephemeral_sig, handshake.signing)) return undefined;
    const secrets = split(handshake, master_ephemeral, "answerBytes").map(([mechanism, part], index) => {
      const privateKey = this.#privateKeys[index] as KeyObject;
      if (mechanism !== X25519) return kem.decapsulate(privateKey, part);
      return crypto.diffieHellman({ privateKey, publicKey: importRaw(mechanism, part) });
    });
    const { key, context } = wrapping(handshake, master.publicPem, master_ephemeral, secrets);
    const [shared, session] = [aes_wrap, session_wrap].map((wrap) => decryptGcm(key, wrap, context)?.toString());
    return shared && session ? { shared, session } : undefined;
  }
}

/** Whether the holder of the minion's key made this offer. */
export function offerHolds(handshake: Handshake, offer: Offer, minionKey: KeyObject): boolean {
  const { minion_ephemeral, minion_ephemeral_sig } = offer;
  const length = MECHANISMS[handshake.encryption].reduce((sum, { offerBytes }) => sum + offerBytes, 0);
  if (minion_ephemeral.length !== length) return false;
  return verify(minionKey, transcript(handshake, minion_ephemeral), minion_ephemeral_sig, handshake.signing);
}

/** The master's side, for an offer that holds. */
export async function answerOffer(
  handshake: Handshake,
  offer: Offer,
  master: { privateKey: KeyObject; publicPem: string },
  { shared, session }: KeyStrings,
): Promise<Answer> {
  const agreed = split(handshake, offer.minion_ephemeral, "offerBytes").map(([mechanism, part]) => {
    const publicKey = importRaw(mechanism, part);
    if (mechanism !== X25519) return kem.encapsulate(publicKey);
    const { privateKey, raw } = newPair(mechanism);
    return { sharedKey: crypto.diffieHellman({ privateKey, publicKey }), ciphertext: raw };
  });
  const master_ephemeral = Buffer.concat(agreed.map(({ ciphertext }) => ciphertext));
  const secrets = agreed.map(({ sharedKey }) => sharedKey);
  const { key, context } = wrapping(handshake, master.publicPem, master_ephemeral, secrets);
  const wrap = (keyString: string): Buffer => Buffer.concat(encryptGcm(key, [Buffer.from(keyString)], context));
  const [aes_wrap, session_wrap] = [wrap(shared), wrap(session)];
  const signed = signedAnswer(handshake, master_ephemeral, [aes_wrap, session_wrap]);
  const master_ephemeral_sig = await signOffThread(master.privateKey, signed, handshake.signing);
  return { master_ephemeral, master_ephemeral_sig, aes_wrap, session_wrap };
}

function newPair({ type, offerBytes }: Mechanism): { privateKey: KeyObject; raw: Buffer } {
  const { privateKey, publicKey } = crypto.generateKeyPairSync(type as "x25519");
  return { privateKey, raw: publicKey.export({ type: "spki", format: "der" }).subarray(-offerBytes) };
}

function importRaw({ spkiStart }: Mechanism, raw: Buffer): KeyObject {
  return createPublicKey({ key: Buffer.concat([Buffer.from(spkiStart, "hex"), raw]), format: "der", type: "spki" });
}

function split({ encryption }: Handshake, bytes: Buffer, size: "offerBytes" | "answerBytes"): [Mechanism, Buffer][] {
  let end = 0;
  return MECHANISMS[encryption].map((mechanism) => {
    end += mechanism[size];
    return [mechanism, bytes.subarray(end - mechanism[size], end)];
  });
}

function joined(...parts: (Buffer | string)[]): Buffer {
  return Buffer.concat(parts.flatMap((part) => [SEPARATOR, Buffer.from(part)]).slice(1));
}

function digest({ encryption }: Handshake, data: Buffer | string): Buffer {
  return createHash(hashOf(encryption) as string)
    .update(data)
    .digest();
}

function transcript({ encryption, id, nonce }: Handshake, ...material: Buffer[]): Buffer {
  return joined(encryption, id, nonce, ...material);
}

/** A hybrid's ML-KEM ciphertext, which Salt binds a second time. */
function hybridPart({ encryption }: Handshake, answer: Buffer): Buffer[] {
  return MECHANISMS[encryption].length > 1 ? [answer.subarray(X25519.answerBytes)] : [];
}

function signedAnswer(handshake: Handshake, answer: Buffer, wraps: Buffer[]): Buffer {
  const digests = wraps.map((wrap) => digest(handshake, wrap));
  return transcript(handshake, answer, ...hybridPart(handshake, answer), ...digests);
}

function wrapping(handshake: Handshake, masterPem: string, answer: Buffer, secrets: Buffer[]) {
  const { encryption, id, nonce, minionPem } = handshake;
  const hybrid = hybridPart(handshake, answer);
  const digests = [masterPem, minionPem, ...hybrid].map((part) => digest(handshake, part));
  const info = joined(`salt-auth ${encryption} v1`, id, nonce, ...digests);
  const key = crypto.hkdfSync(hashOf(encryption) as string, Buffer.concat(secrets), "", info, WRAPPING_KEY_BYTES);
  return { key: crypto.createSecretKey(Buffer.from(key)), context: transcript(handshake, answer, ...hybrid) };
}
