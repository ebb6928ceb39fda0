// A simulated minion that costs as little as it can: it signs in, subscribes, asks for its pillar and answers pings.
// The master does all the work that a real one causes. The timers are Salt's defaults.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { algorithmFields, newNonce, newToken, SignIn } from "../../dist/minion/sign-in.js";
import { minionMatches } from "../../dist/targeting/match.js";
import { DEFAULT_ALGORITHMS } from "../../dist/wire/algorithms.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { Crypticle } from "../../dist/wire/crypticle.js";
import { Fields } from "../../dist/wire/fields.js";
import { decryptOaep } from "../../dist/wire/rsa.js";
import { Cursor } from "../../dist/wire/scan.js";
import { BareRequester, subscribe } from "./bare-sockets.js";
import { grainsOf, ID_PREFIX } from "./content.js";

const between = (least, most) => least + Math.random() * (most - least);
/** auth_timeout, request_channel_timeout, return_retry_timer and its maximum, recon_default and recon_max. */
const TIMERS = {
  signIn: 5000,
  request: 60_000,
  return: () => between(5000, 10_000),
  reconnect: () => between(1000, 11_000),
};
const RETURN_TRIES = 3;
/** After auth_tries, a minion rests for acceptance_wait_time and starts over. Here it does so only a few times. */
const SIGN_IN = { tries: 7, restMs: 10_000, rounds: 5 };
/** One sign-in in so many gets all of a real minion's checks, which cost three private RSA operations. */
const CHECKED_ONE_IN = 100;
const MATCHING = { nodegroups: new Map(), delimiter: ":" };

/** By the master's signature of each, which is the same for all minions. */
const sharedKeys = new Map();
/** All minions get the same bytes, so the process opens each publication once. */
const recentPublications = [];

function publicationOf(message) {
  let publication = recentPublications.find(({ bytes }) => bytes.equals(message));
  if (!publication) {
    const bytes = Buffer.from(message);
    const envelope = Fields.parse(bytes);
    publication = {
      bytes,
      blob: envelope?.text("enc") === "aes" ? envelope.bytes("load") : undefined,
      jobs: new Map(),
    };
    if (recentPublications.unshift(publication) > 16) recentPublications.pop();
  }
  return publication;
}

function jobIn({ blob, jobs }, shared) {
  if (!jobs.has(shared)) {
    const plain = shared.open(blob);
    jobs.set(shared, plain && unpack(plain));
  }
  return jobs.get(shared);
}

export class LeanMinion {
  /** How many `_auth` requests it has sent. */
  signIns = 0;
  #number;
  #identity;
  #fleet;
  #route;
  #requester;
  #token = newToken();
  #shared;
  #sealedSession;
  #session;
  #jids = [];
  #work = Promise.resolve();

  /** `fleet` holds what all have in common: `masterKey`, `ports`, `signInTimeoutMs`, `onJob`, `onReturned`, `onError`. */
  constructor(number, keys, host, fleet) {
    this.id = ID_PREFIX + number;
    this.#number = number;
    this.#identity = { id: this.id, keys, protocol: 3, algorithms: DEFAULT_ALGORITHMS };
    this.#fleet = fleet;
    // An address of its own, as on a real host. One address has ports for only 28,000 connections.
    this.#route = {
      host,
      localAddress: `127.${1 + Math.floor(number / 62_500)}.${Math.floor(number / 250) % 250}.${1 + (number % 250)}`,
    };
    this.#requester = new BareRequester({ ...this.#route, port: fleet.ports.request });
  }

  /** Made at each use, since they would be most of the generator's memory. */
  get grains() {
    return unpack(pack({ id: this.id, ...grainsOf(this.#number) }));
  }

  async signIn() {
    for (let tries = 1; tries <= SIGN_IN.tries * SIGN_IN.rounds; tries++) {
      const signIn = new SignIn(this.#identity, this.#fleet.masterKey, this.#token);
      this.signIns += 1;
      const reply = await this.#requester.exchange(signIn.request({}), this.#fleet.signInTimeoutMs ?? TIMERS.signIn);
      if (reply) return this.#takeKeys(signIn, reply);
      if (tries % SIGN_IN.tries === 0) await sleep(SIGN_IN.restMs);
    }
    throw new Error(`no sign-in of ${this.id} was answered`);
  }

  /** Put off until it is needed, so that a storm leaves the cores to the master, as minions on their own hosts do. */
  openSession() {
    const { keys, algorithms } = this.#identity;
    this.#session ??= new Crypticle(
      decryptOaep(
        keys.privateKey,
        Buffer.from(this.#sealedSession, "latin1"),
        algorithms.encryption_algorithm,
      ).toString(),
    );
    return this.#session;
  }

  subscribe() {
    return subscribe({ ...this.#route, port: this.#fleet.ports.publish }, this.id, TIMERS.reconnect(), (message) => {
      const publication = publicationOf(message);
      if (!publication.blob) return;
      this.#work = this.#work.then(() => this.#run(publication)).catch((error) => this.#fleet.onError(this.id, error));
    });
  }

  /** Gives the master the grains to target by. The pillar itself is left sealed. */
  async askForPillar() {
    const load = { cmd: "_pillar", grains: this.grains, saltenv: null, pillarenv: null, ver: "2" };
    const reply = await this.#send(load, newNonce(), TIMERS.request);
    assert.ok(reply && Fields.parse(reply)?.has("pillar"), `the pillar of ${this.id}`);
  }

  #takeKeys(signIn, reply) {
    const body = Fields.parse(Fields.parse(reply)?.bytes("load") ?? pack({}));
    const keyName = body.bytes("sig")?.toString("latin1");
    if (!sharedKeys.has(keyName) || this.#number % CHECKED_ONE_IN === 0) {
      const { state, sharedKey } = signIn.outcome(reply);
      assert.equal(state, "accepted", `the sign-in of ${this.id}`);
      if (!sharedKeys.has(keyName)) sharedKeys.set(keyName, new Crypticle(sharedKey));
    }
    this.#shared = sharedKeys.get(keyName);
    this.#sealedSession = body.bytes("session").toString("latin1");
    this.#session = undefined;
  }

  #send(load, nonce, timeoutMs) {
    const { id, keys } = this.#identity;
    const sealed = this.openSession().seal(
      pack({ ...load, id, tok: keys.tok, ts: Math.floor(Date.now() / 1000), nonce }),
    );
    const envelope = { enc: "aes", load: sealed, version: 3, id, ...algorithmFields(this.#identity) };
    return this.#requester.exchange(pack(envelope), timeoutMs);
  }

  async #run(publication) {
    if (!jobIn(publication, this.#shared)) await this.signIn();
    const job = jobIn(publication, this.#shared);
    assert.ok(job, "a publication opens with the master's key");
    const [jid, fun] = [job.get("jid"), job.get("fun")];
    if (this.#jids.includes(jid) || !this.#isTargetOf(job)) return;
    this.#jids.push(jid);
    this.#fleet.onJob(this.id, jid);
    const result = { return: fun === "test.ping" ? true : {}, retcode: 0, success: true };
    await this.#return({ cmd: "_return", jid, fun, fun_args: job.get("arg"), user: job.get("user"), ...result });
    this.#fleet.onReturned(this.id, jid);
  }

  #isTargetOf(job) {
    const type = job.get("tgt_type");
    const grains = type === "glob" || type === "list" ? new Map() : this.grains;
    return minionMatches({ id: this.id, grains, pillar: new Map() }, job.get("tgt"), type, MATCHING);
  }

  async #return(load) {
    for (let tries = 0; tries < RETURN_TRIES; tries++) {
      const nonce = newNonce();
      const reply = await this.#send(load, nonce, TIMERS.return());
      if (!reply) continue;
      const cursor = new Cursor(reply);
      cursor.step();
      if (this.openSession().open(reply.subarray(cursor.contentAt), Buffer.from(nonce))) return;
      await this.signIn();
    }
    throw new Error(`no return was acknowledged in ${RETURN_TRIES} tries`);
  }
}
