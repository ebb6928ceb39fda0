import { createHash, createPublicKey, type KeyObject, randomBytes } from "node:crypto";
import { BrineError } from "../errors.js";
import { type Packable, pack, unpack } from "../wire/codec.js";
import { newKeyString } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";
import { pyRepr } from "../wire/python.js";
import { decryptOaep, encryptOaep, type Hash, signX931, verify, verifyX931 } from "../wire/rsa.js";

export type Protocol = 2 | 3;

/** A minion's key pair. Many minions may share one. */
export class MinionKeys {
  readonly publicPem: string;
  /** The proof of identity in every request. It never changes. */
  readonly tok: Buffer;

  constructor(readonly privateKey: KeyObject) {
    this.publicPem = createPublicKey(privateKey).export({ type: "spki", format: "pem" }).toString().trimEnd();
    this.tok = signX931(privateKey, Buffer.from("salt"));
  }
}

export interface Identity {
  id: string;
  keys: MinionKeys;
  protocol: Protocol;
  hash: Hash;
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
export function algorithmFields({ protocol, hash }: Identity): Record<string, string> {
  if (protocol === 2 && hash === "sha1") return {};
  return { enc_algo: `OAEP-${hash.toUpperCase()}`, sig_algo: `PKCS1v15-${hash.toUpperCase()}` };
}

/** One `_auth` request, and the checks of its reply. `masterKey` is the key that the minion already trusts. */
export class SignIn {
  private readonly nonce = newNonce();
  private readonly token = Buffer.from(newKeyString());

  constructor(
    private readonly identity: Identity,
    private readonly masterKey: KeyObject | undefined,
  ) {}

  request(extraFields: Record<string, Packable | undefined>): Buffer {
    const { id, keys, protocol, hash } = this.identity;
    const token = this.masterKey && encryptOaep(this.masterKey, this.token, hash);
    const load = { cmd: "_auth", id, nonce: this.nonce, pub: keys.publicPem, token, ...algorithmFields(this.identity) };
    return pack({ enc: "clear", load: { ...load, ...extraFields }, version: protocol });
  }

  outcome(reply: Buffer): SignInOutcome {
    const envelope = Fields.parse(reply);
    const [signed, signature] = [envelope?.bytes("load"), envelope?.bytes("sig")];
    const body = signed && Fields.parse(signed);
    if (!body || !signature) {
      throw new BrineError("SIGN_IN_FAILED", `the master answered the sign-in with ${pyRepr(unpack(reply))}`, {
        remedy: "The master's log has the reason.",
      });
    }
    if (body.text("nonce") !== this.nonce) throw untrusted("it answers another request");
    const masterPem = body.text("pub_key");
    const masterKey = this.masterKey ?? (masterPem === undefined ? undefined : createPublicKey(masterPem));
    if (masterKey && !verify(masterKey, signed, signature, this.identity.hash)) {
      throw untrusted("it is not signed with the master's key");
    }
    const verdict = body.value("ret");
    if (verdict !== undefined) return { state: verdict === "full" ? "full" : verdict ? "pending" : "refused" };
    const publishPort = body.integer("publish_port");
    if (!masterKey || publishPort === undefined) throw untrusted("it lacks the master's key or port");
    return { state: "accepted", masterKey, publishPort, ...this.secrets(body, masterKey) };
  }

  private secrets(body: Fields, masterKey: KeyObject): Pick<Admission, "sharedKey" | "sessionKey"> {
    const { keys, hash, protocol } = this.identity;
    const decrypted = (name: string): Buffer => {
      const ciphertext = body.bytes(name);
      if (!ciphertext) throw untrusted(`it has no ${name}`);
      return decryptOaep(keys.privateKey, ciphertext, hash);
    };
    if (this.masterKey && !decrypted("token").equals(this.token)) throw untrusted("its token is wrong");
    const sharedKey = decrypted("aes");
    const digest = Buffer.from(createHash("sha256").update(sharedKey).digest("hex"));
    if (!verifyX931(masterKey, digest, body.bytes("sig") ?? Buffer.alloc(0))) throw untrusted("its key is not signed");
    return {
      sharedKey: sharedKey.toString(),
      sessionKey: protocol === 3 ? decrypted("session").toString() : undefined,
    };
  }
}

export function untrusted(reason: string): BrineError {
  return new BrineError("MASTER_NOT_TRUSTED", `the master's reply cannot be trusted: ${reason}`, {
    remedy: "If the master's key was replaced on purpose, delete minion_master.pub in the minion's pki_dir.",
  });
}
