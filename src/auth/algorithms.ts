import { createPublicKey, type KeyObject } from "node:crypto";
import type { Config } from "../config/config.js";
import { publicPem } from "../keys/key-pair.js";
import { BrineError, errorMessage } from "../util/errors.js";
import {
  type Cipher,
  DEFAULT_ALGORITHMS,
  ENCRYPTION_ALGORITHMS,
  type EncryptionAlgorithm,
  isKeyExchange,
  requireSignsWith,
  SIGNING_ALGORITHMS,
  type SigningAlgorithm,
} from "../wire/algorithms.js";
import { Crypticle, newKeyString } from "../wire/crypticle.js";
import type { Fields } from "../wire/fields.js";
import { KeyOffer } from "../wire/key-exchange.js";
import { decryptOaep, encryptOaep, signX931 } from "../wire/rsa.js";
import { signSync, verify } from "../wire/signatures.js";

/** A master from before Salt 3008.7 lets each minion choose among these. */
const OLDER_SIGNING: readonly SigningAlgorithm[] = ["PKCS1v15-SHA1", "PKCS1v15-SHA224"];
const OLDER_ENCRYPTION: readonly EncryptionAlgorithm[] = ["OAEP-SHA1", "OAEP-SHA224"];
const SAMPLE = Buffer.from("a trial of the algorithms");

export interface Agreement {
  readonly signing: SigningAlgorithm;
  readonly encryption: EncryptionAlgorithm;
}

interface Disagreement {
  /** The reply that Salt gives. */
  readonly ret: "bad sig algo" | "bad enc algo";
  /** Contains no text that the peer sent. */
  readonly detail: string;
}

/** The algorithms that a master uses and admits. Each has been tried with its key, since OpenSSL may forbid any. */
export class Algorithms {
  readonly signing: readonly SigningAlgorithm[];
  readonly encryption: readonly EncryptionAlgorithm[];
  readonly publishSigning: SigningAlgorithm;
  readonly cipher: Cipher;
  /** For the log and for `check`. */
  readonly warnings: string[] = [];

  /** Throws if no minion could sign in or be sent a job. */
  constructor(config: Config, { minionsChooseAlgorithms }: { minionsChooseAlgorithms: boolean }, key: KeyObject) {
    const { signing_algorithm, encryption_algorithm, symmetric_algorithm, sign_pub_messages } = config.salt;
    const isOpen =
      minionsChooseAlgorithms &&
      OLDER_SIGNING.includes(signing_algorithm) &&
      OLDER_ENCRYPTION.includes(encryption_algorithm);
    const signs = (algorithm: SigningAlgorithm) => trySigning(key, algorithm);
    this.signing = this.#working("signing_algorithm", isOpen ? OLDER_SIGNING : [signing_algorithm], signs);
    this.encryption = this.#working("encryption_algorithm", isOpen ? OLDER_ENCRYPTION : [encryption_algorithm], (its) =>
      tryEncryption(key, its, signing_algorithm),
    );
    this.publishSigning = sign_pub_messages ? this.#choosePublishSigning(config) : signing_algorithm;
    if (sign_pub_messages) this.#working("publish_signing_algorithm", [this.publishSigning], signs);
    this.cipher = symmetric_algorithm;
    this.#working("symmetric_algorithm", [this.cipher], tryCipher);
  }

  /** Judges the names in a sign-in or in a request's envelope. */
  agreeWith(fields: Fields): Agreement | Disagreement {
    const signingName = fields.text("sig_algo") ?? DEFAULT_ALGORITHMS.signing_algorithm;
    const encryptionName = fields.text("enc_algo") ?? DEFAULT_ALGORITHMS.encryption_algorithm;
    const signing = this.signing.find((name) => name === signingName);
    const encryption = this.encryption.find((name) => name === encryptionName);
    if (signing && encryption) return { signing, encryption };
    const differences = [
      signing ? [] : difference("signing_algorithm", signingName, SIGNING_ALGORITHMS, this.signing),
      encryption ? [] : difference("encryption_algorithm", encryptionName, ENCRYPTION_ALGORITHMS, this.encryption),
    ];
    return { ret: signing ? "bad enc algo" : "bad sig algo", detail: differences.flat().join("; ") };
  }

  /** A minion takes this algorithm from each job, so the master is free to choose one that its key can do. */
  #choosePublishSigning({ salt, origin }: Config): SigningAlgorithm {
    if (salt.key_type === "rsa" || origin("publish_signing_algorithm")) {
      requireSignsWith(salt.key_type, "publish_signing_algorithm", salt.publish_signing_algorithm);
      return salt.publish_signing_algorithm;
    }
    this.warnings.push(
      `jobs are signed with ${salt.signing_algorithm}; Salt's own master needs publish_signing_algorithm set to that`,
    );
    return salt.signing_algorithm;
  }

  #working<T extends string>(option: string, candidates: readonly T[], attempt: (candidate: T) => void): T[] {
    const faults: string[] = [];
    const working = candidates.filter((candidate) => {
      try {
        attempt(candidate);
        return true;
      } catch (error) {
        faults.push(`${option} ${candidate} does not work on this host (${errorMessage(error)})`);
        return false;
      }
    });
    if (working.length === 0) {
      throw new BrineError("ALGORITHM_UNAVAILABLE", faults.join("; "), {
        remedy:
          "OpenSSL's policy may forbid it, as RHEL 9's does SHA-1 signatures. Allow it there, or choose another: " +
          "see docs/crypto.md, since minions have to agree.",
      });
    }
    this.warnings.push(...faults.map((fault) => `${fault}, so minions that use it are refused`));
    return working;
  }
}

function difference(option: string, name: string, known: readonly string[], admitted: readonly string[]): string {
  return `its ${option} is ${known.includes(name) ? name : "unknown"} and the master's is ${admitted.join(" or ")}`;
}

function trySigning(key: KeyObject, algorithm: SigningAlgorithm): void {
  const holds = verify(createPublicKey(key), SAMPLE, signSync(key, SAMPLE, algorithm), algorithm);
  if (!holds) throw new Error("its signatures do not verify");
}

function tryEncryption(key: KeyObject, encryption: EncryptionAlgorithm, signing: SigningAlgorithm): void {
  if (isKeyExchange(encryption)) {
    new KeyOffer({ encryption, signing, id: "", nonce: SAMPLE, minionPem: publicPem(key) }, key);
    return;
  }
  decryptOaep(key, encryptOaep(createPublicKey(key), Buffer.from(newKeyString()), encryption), encryption);
  signX931(key, SAMPLE);
}

function tryCipher(cipher: Cipher): void {
  const crypticle = new Crypticle(newKeyString(cipher));
  if (!crypticle.open(crypticle.seal(SAMPLE))) throw new Error("what it encrypts does not decrypt");
}
