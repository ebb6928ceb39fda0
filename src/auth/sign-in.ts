import type { EventBus } from "../events/bus.js";
import { cleanPem } from "../keys/pem.js";
import type { Counter } from "../observability/metrics.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import { BAD_LOAD, type ClearRequest } from "../transport/request/request.js";
import { TimeSlice } from "../util/time-slices.js";
import { type Packable, pack } from "../wire/codec.js";
import { signOffThread } from "../wire/off-thread.js";
import { type AdmissionParts, admit, type Outcome } from "./admission.js";
import type { Agreement, Algorithms } from "./algorithms.js";
import { Autosign } from "./autosign.js";
import { type DeliveryParts, IncompatibleMinion, KeyDelivery } from "./key-delivery.js";
import type { KnownMinions } from "./known-minions.js";
import { SignInQueue } from "./sign-in-queue.js";

/** A real request is a key, a token and a few grains. It waits in a queue, and its nonce is signed. */
const MAX_REQUEST_BYTES = 16 * 1024;
const MAX_NONCE_BYTES = 64;
/** How long sign-ins yield to new connections at most, so that a flood of those cannot stop them. */
const YIELD_MS = 500;

/** `true` makes a minion ask again later, and `false` makes it exit. */
const RET_OF: Record<Exclude<Outcome, "accept">, boolean | "full"> = {
  pend: true,
  full: "full",
  reject: false,
  denied: false,
  invalid: false,
};

interface SignIn extends ClearRequest, Agreement {
  id: string;
  pem: string;
  nonce: Buffer;
}

interface Verdict {
  readonly body: Record<string, Packable | undefined>;
  /** Only for a body with keys. */
  isCurrent?(): boolean;
}

interface Parts extends Runtime, AdmissionParts, Omit<DeliveryParts, "refusals"> {
  algorithms: Algorithms;
  known: Pick<KnownMinions, "usedProtocol3">;
  bus: Pick<EventBus, "fire">;
  /** How many connections the request port has accepted since the start. */
  connectionsAccepted(): number;
}

/** Answers `_auth`. */
export class SignInService {
  readonly #queue: SignInQueue;
  readonly #autosign: Autosign;
  readonly #results: Counter;
  readonly #delivery: KeyDelivery;
  #yielding: Promise<void> | undefined;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    const { config, metrics } = parts;
    this.#queue = new SignInQueue(config.brine.limits.sign_in_queue);
    this.#delivery = new KeyDelivery(parts);
    parts.keys.on("revoked", ({ id }) => parts.decryptionFailures.clear(id));
    this.#autosign = new Autosign(parts);
    this.#results = metrics.counter("brine_sign_ins_total", "Sign-in requests, by outcome.", ["result"]);
    metrics.sampleGauge("brine_sign_in_queue", "Sign-ins waiting for their turn.", () => this.#queue.length);
  }

  async receive(request: ClearRequest): Promise<Packable> {
    const { load, peer, version } = request;
    const { refusals, presence, known, algorithms } = this.#parts;
    const [id, pub, nonce] = [load.text("id"), load.text("pub"), load.bytes("nonce")];
    const facts = { id: clipped(id), address: peer.address };
    const isSmall = nonce && nonce.length <= MAX_NONCE_BYTES && load.byteLength <= MAX_REQUEST_BYTES;
    if (id === undefined || pub === undefined || !isSmall) {
      refusals.refused("malformed", "refused a sign-in: it lacks an id, a key or a nonce, or is too large", facts);
      return BAD_LOAD;
    }
    const pem = cleanPem(pub);
    const agreed = algorithms.agreeWith(load);
    if ("ret" in agreed) {
      this.#refuseIncompatible({ id, pem, peer }, new IncompatibleMinion("algorithm", agreed.detail));
      return { enc: "clear", load: { ret: agreed.ret } };
    }
    const signIn = { load, version, peer, id, pem, nonce, ...agreed };
    if (version < 3 && known.usedProtocol3(id) && this.#parts.keys.accepted(id)?.pem === signIn.pem) {
      presence.noteRefusal(id, { reason: "protocol-downgrade", version });
      refusals.refused("protocol-downgrade", "refused a sign-in: the id has used protocol 3 before", facts);
      return BAD_LOAD;
    }

    const isAbandoned = () => peer.closed;
    const reply = await this.#queue.run(isAbandoned, () => this.#answer(signIn));
    if (reply === "abandoned") this.#results.labels("abandoned").inc();
    if (reply === "full") {
      refusals.pastLimit("sign_in_queue", "too many sign-ins are waiting", facts);
      // With no reply a minion tries again after its time-out, where any reply would bring it back at once or end it.
      peer.close("overloaded");
    }
    return reply;
  }

  /**
   * Lets other requests in between two batches of sign-ins. Node accepts one connection in each turn of its loop, so
   * while connections wait, turns must be short, or a caller would queue behind the whole fleet.
   */
  async #yieldToRequests(): Promise<void> {
    const { connectionsAccepted } = this.#parts;
    const until = performance.now() + YIELD_MS;
    const slice = new TimeSlice();
    for (let accepted = -1; accepted !== connectionsAccepted() && performance.now() < until; ) {
      accepted = connectionsAccepted();
      await slice.next();
    }
    this.#yielding = undefined;
  }

  async #answer(signIn: SignIn): Promise<Packable> {
    const [parts, autosign] = [this.#parts, this.#autosign];
    this.#yielding ??= this.#yieldToRequests();
    await this.#yielding;
    const { config, keys, presence, refusals } = parts;
    const { load, id, pem, peer } = signIn;
    const grains = load.fields("autosign_grains");
    let outcome = admit({ id, pem, grains, address: peer.address }, { config, keys, presence, refusals, autosign });
    let verdict: Verdict = outcome === "accept" ? await this.#acceptance(signIn) : { body: { ret: RET_OF[outcome] } };
    if (outcome === "accept" && verdict.body.ret === false) outcome = "invalid";
    this.#results.labels(outcome).inc();
    if (outcome === "pend") parts.deliveries.notePending(id);
    if (outcome !== "invalid" && config.salt.auth_events) {
      const withGrains = config.salt.auth_events_autosign_grains.includes(outcome);
      parts.bus.fire("salt/auth", {
        result: outcome === "accept" || outcome === "pend",
        act: outcome,
        id,
        pub: pem,
        autosign_grains: withGrains && grains ? load.raw("autosign_grains") : undefined,
      });
    }
    for (; !peer.closed; verdict = await this.#acceptance(signIn)) {
      const signed = pack(Object.assign(verdict.body, { nonce: load.raw("nonce") }));
      const sig = await signOffThread(parts.masterKey.privateKey, signed, signIn.signing);
      // The minion's key may have been removed, or the shared key replaced, while the threads worked.
      if (verdict.isCurrent?.() ?? true) return { enc: "clear", load: signed, sig };
    }
    return BAD_LOAD;
  }

  async #acceptance(signIn: SignIn): Promise<Verdict> {
    const { masterKey, config } = this.#parts;
    try {
      const delivery = await this.#delivery.deliver(signIn);
      // The key has been removed or replaced meanwhile. The next try learns which.
      if (!delivery) return { body: { ret: true } };
      const body = {
        enc: "pub",
        pub_key: masterKey.publicPem,
        publish_port: config.salt.publish_port,
        ...delivery.fields,
        pub_sig: await masterKey.publicPemSignature(signIn.signing),
      };
      return { body, isCurrent: delivery.isCurrent };
    } catch (error) {
      if (!(error instanceof IncompatibleMinion)) throw error;
      this.#refuseIncompatible(signIn, error);
      return { body: { ret: false } };
    }
  }

  #refuseIncompatible(
    { id, pem, peer }: Pick<SignIn, "id" | "pem" | "peer">,
    { kind, message }: IncompatibleMinion,
  ): void {
    const { presence, refusals, keys, decryptionFailures } = this.#parts;
    const reason = kind === "algorithm" ? "algorithm" : "decryption";
    presence.noteRefusal(id, { reason, detail: message });
    refusals.refused(reason, `refused a sign-in: ${message}`, { id: clipped(id), address: peer.address });
    if (keys.accepted(id)?.pem === pem) decryptionFailures.noteRefusal(id, kind);
  }
}
