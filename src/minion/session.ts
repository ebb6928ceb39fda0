import type { KeyObject } from "node:crypto";
import { pyRepr } from "../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { isKeyExchange } from "../wire/algorithms.js";
import { type Packable, pack, unpack } from "../wire/codec.js";
import { Crypticle } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";
import { decryptOaep } from "../wire/rsa.js";
import { Cursor, Kind } from "../wire/scan.js";
import { verify } from "../wire/signatures.js";
import type { RequestSocket } from "./request-socket.js";
import {
  algorithmFields,
  type Identity,
  newNonce,
  newToken,
  SignIn,
  type SignInOutcome,
  untrusted,
} from "./sign-in.js";

/** A request's fields. They override those that the session adds, and `undefined` leaves one out. */
export type Load = Record<string, Packable | undefined>;

export interface SessionOptions {
  masterKey?: KeyObject;
  signInTimeoutMs?: number;
  requestTimeoutMs?: number;
  /** More fields for `_auth`, such as `autosign_grains`. */
  signInFields?: Load;
}

// Salt's auth_timeout and request_channel_timeout.
const SIGN_IN_TIMEOUT_MS = 5000;
const REQUEST_TIMEOUT_MS = 60_000;

/** The master would not take a request, even after a new sign-in. */
class RequestRefused extends Error {
  override readonly name = "RequestRefused";
}

/** The keys that a sign-in gave, and the encrypted requests made with them. */
export class MinionSession {
  masterKey: KeyObject | undefined;
  /** Opens publications. It stays the same object until the master rotates the key. */
  shared: Crypticle | undefined;
  /** How many `_auth` requests were sent. */
  signIns = 0;
  /** The same in every sign-in, as in Salt, by which the master tells a reconnect from a restart. */
  readonly #token = newToken();
  #own: Crypticle | undefined;
  #signingIn: Promise<SignInOutcome> | undefined;
  readonly #options: SessionOptions;

  constructor(
    readonly identity: Identity,
    readonly socket: RequestSocket,
    options: SessionOptions,
  ) {
    this.#options = options;
    this.masterKey = options.masterKey;
  }

  /** Sends one sign-in request. Concurrent callers share it. */
  signIn(): Promise<SignInOutcome> {
    this.#signingIn ??= this.#askToSignIn().finally(() => {
      this.#signingIn = undefined;
    });
    return this.#signingIn;
  }

  /** Resolves with the msgpack of the reply. */
  request(load: Load, timeoutMs?: number): Promise<Buffer> {
    return this.#exchange(load, timeoutMs, (reply, nonce, crypticle) => {
      // Not `unpack`, which would first try a megabyte of ciphertext as text.
      const cursor = new Cursor(reply);
      cursor.step();
      const isBlob = cursor.kind === Kind.str || cursor.kind === Kind.bin;
      return isBlob ? crypticle.open(reply.subarray(cursor.contentAt), Buffer.from(nonce)) : undefined;
    });
  }

  pillar(load: Load, timeoutMs?: number): Promise<Dict> {
    const defaults = { saltenv: null, pillarenv: null, pillar_override: {}, extra_minion_data: {}, ver: "2" };
    return this.#exchange({ cmd: "_pillar", ...defaults, ...load }, timeoutMs, (reply, nonce, crypticle) =>
      this.#openPillar(reply, nonce, crypticle),
    );
  }

  /** An encrypted request as it goes on the wire, before packing. */
  envelope(load: Load, nonce = newNonce()): Load {
    const { id, keys, protocol } = this.identity;
    const ts = protocol === 3 ? Math.floor(Date.now() / 1000) : undefined;
    const sealed = this.#requestKey().seal(pack({ cmd: load.cmd, id, tok: keys.tok, ts, ...load, nonce }));
    const sender = protocol === 3 ? id : undefined;
    return { enc: "aes", load: sealed, version: protocol, id: sender, ...algorithmFields(this.identity) };
  }

  #requestKey(): Crypticle {
    const crypticle = this.#own ?? this.shared;
    if (!crypticle) throw new RequestRefused("the minion has not signed in");
    return crypticle;
  }

  /** A reply that does not open is the master's way to say "sign in again". */
  async #exchange<T>(
    load: Load,
    timeoutMs: number | undefined,
    open: (reply: Buffer, nonce: string, crypticle: Crypticle) => T | undefined,
  ): Promise<T> {
    for (let signedInAgain = false; ; signedInAgain = true) {
      const [nonce, crypticle] = [newNonce(), this.#requestKey()];
      const waitMs = timeoutMs ?? this.#options.requestTimeoutMs ?? REQUEST_TIMEOUT_MS;
      const reply = await this.socket.exchange(pack(this.envelope(load, nonce)), waitMs);
      const opened = open(reply, nonce, crypticle);
      if (opened !== undefined) return opened;
      if (signedInAgain || (await this.signIn()).state !== "accepted") {
        throw new RequestRefused(`the master answered ${load.cmd} with ${pyRepr(unpack(reply)).slice(0, 200)}`);
      }
    }
  }

  async #askToSignIn(): Promise<SignInOutcome> {
    const { signInFields = {}, signInTimeoutMs = SIGN_IN_TIMEOUT_MS } = this.#options;
    const signIn = new SignIn(this.identity, this.masterKey, this.#token);
    this.signIns += 1;
    const outcome = signIn.outcome(await this.socket.exchange(signIn.request(signInFields), signInTimeoutMs));
    if (outcome.state === "accepted") {
      this.masterKey = outcome.masterKey;
      if (this.shared?.keyString !== outcome.sharedKey) this.shared = new Crypticle(outcome.sharedKey);
      this.#own = outcome.sessionKey === undefined ? undefined : new Crypticle(outcome.sessionKey);
    }
    return outcome;
  }

  #openPillar(reply: Buffer, nonce: string, crypticle: Crypticle): Dict | undefined {
    const { keys, algorithms } = this.identity;
    const { encryption_algorithm: encryption, signing_algorithm: signing } = algorithms;
    const outer = Fields.parse(reply);
    const [key, blob] = [outer?.bytes("key"), outer?.bytes("pillar")];
    if (!key || !blob || !this.masterKey) return undefined;
    const secret = isKeyExchange(encryption) ? crypticle.decrypt(key) : decryptOaep(keys.privateKey, key, encryption);
    const plain = secret && new Crypticle(secret.toString()).open(blob);
    const signed = plain && Fields.parse(plain);
    const [data, signature] = [signed?.bytes("data"), signed?.bytes("sig")];
    if (!data || !signature || !verify(this.masterKey, data, signature, signing)) {
      throw untrusted("the pillar is not signed");
    }
    const body = Fields.parse(data);
    if (body?.text("nonce") !== nonce || !body.bytes("key")?.equals(key)) throw untrusted("it answers another request");
    const pillar: Value | undefined = body.value("pillar");
    if (!isDict(pillar)) throw untrusted("the pillar is not a map");
    return pillar;
  }
}
