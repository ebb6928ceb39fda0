import type { Algorithms } from "../auth/algorithms.js";
import type { EventBus } from "../events/bus.js";
import { isWholeTag } from "../events/minion-tags.js";
import type { Outcomes } from "../fleet/outcomes.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { Counter } from "../observability/metrics.js";
import { clipped } from "../observability/refusals.js";
import type { Runtime } from "../observability/runtime.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import type { MinionRequest } from "../transport/request/request.js";
import { type Packable, pack, repack } from "../wire/codec.js";
import type { Fields } from "../wire/fields.js";
import { verify } from "../wire/signatures.js";
import { isValidJid } from "./cache-layout.js";
import { isProbe } from "./delivery/probes.js";
import type { ExternalJobCache } from "./external-job-cache.js";
import { fireFailedStates } from "./failed-states.js";
import type { JobSender } from "./publication.js";
import type { Arrival, ReturnStore } from "./return-store.js";

/** Newer releases sign the load as it is sent; older ones sign before the transport adds these fields. */
const UNSIGNED_FIELDS = [["sig"], ["sig", "_stamp", "ts"]];

interface Parts extends Runtime {
  role: Pick<JobSender, "newJid" | "shareReturn">;
  bus: EventBus;
  keys: Pick<MinionKeys, "accepted">;
  algorithms: Pick<Algorithms, "signing">;
  returnStore: ReturnStore;
  outcomes: Pick<Outcomes, "noteReturn">;
  externalJobCache: ExternalJobCache | undefined;
  managerOf(id: string): string | undefined;
}

/** Checks, announces and stores the returns that reach this master. */
export class Returns {
  readonly #received: Counter;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#received = parts.metrics.counter("brine_returns_total", "Returns received.");
  }

  /** Answers `_return`. */
  receive({ id, load }: MinionRequest): Packable | Promise<Packable> {
    const { config, refusals, managerOf } = this.#parts;
    if (config.salt.require_minion_sign_messages && !load.has("sig")) {
      refusals.refused("unsigned-return", "dropped a return: require_minion_sign_messages is on", { id });
      return false;
    }
    if (load.has("sig") && !this.#isSignedBy(id, load)) {
      const dropped = config.salt.drop_messages_signature_fail;
      refusals.refused("bad-signature", "the signature of a return is wrong", { id, dropped });
      if (dropped) return false;
    }
    const from = load.has("resource_id") ? (load.text("resource_id") ?? "") : id;
    // The name becomes part of a tag.
    if (from !== id && !(managerOf(from) === id && isWholeTag(from))) {
      refusals.refused("foreign-resource", "dropped a return for another's resource", { id, resource: clipped(from) });
      return false;
    }
    load.delete("resource_id");
    const arrival = this.#arrival(from, load, id);
    if (!arrival) return null;
    return this.#parts.returnStore.withDraft(arrival, (draft) => this.#take(arrival, { draft }));
  }

  /** Checks the `sig` of `minion_sign_messages`, which covers the load encoded again in msgpack's newer form. */
  #isSignedBy(id: string, load: Fields): boolean {
    const [signature, publicKey] = [load.bytes("sig"), this.#parts.keys.accepted(id)?.publicKey];
    if (!signature || !publicKey) return false;
    const entries = load.toMap();
    return UNSIGNED_FIELDS.some((unsigned) => {
      for (const name of unsigned) entries.delete(name);
      const signed = repack(pack(entries));
      return this.#parts.algorithms.signing.some((algorithm) => verify(publicKey, signed, signature, algorithm));
    });
  }

  /** `id` is a minion that the syndic has been found to speak for. */
  acceptRelayed(id: string, load: Fields, syndic: string): void {
    const arrival = this.#arrival(id, load, id);
    if (arrival) this.#take(arrival, { syndic });
  }

  /** `undefined` for what is no job's return, which is then dealt with. */
  #arrival(id: string, load: Fields, sender: string): Arrival | undefined {
    const { role, returnStore, refusals } = this.#parts;
    if (!load.has("return") || !load.has("jid")) return;
    const claimedJid = load.text("jid") ?? pyStr(load.value("jid") ?? null);
    if (!isValidJid(claimedJid)) {
      refusals.refused("invalid-jid", "dropped a return: its jid is not valid", { id, jid: clipped(claimedJid) });
      return;
    }
    if (isProbe(claimedJid)) {
      if (id !== sender) return;
      role.shareReturn(claimedJid, id, { wasTrimmed: false, bytes: () => pack({}) });
      return void returnStore.emit("probe", claimedJid, id);
    }
    // `salt-call` and schedules have no job yet, and ask for one.
    const asksForJob = claimedJid === "req";
    const isUnwanted = asksForJob && pyTruthy(load.value("nocache"));
    return { jid: asksForJob ? role.newJid() : claimedJid, id, sender, load, isUnwanted };
  }

  #take(arrival: Arrival, { syndic, draft }: { syndic?: string; draft?: string | undefined }): void {
    const { bus, role, returnStore, externalJobCache } = this.#parts;
    const { jid, id, sender, load } = arrival;
    const event = load.toMap().set("id", id).set("jid", jid);
    if (load.text("jid") === "req") {
      event
        .set("arg", load.raw("arg") ?? load.raw("fun_args") ?? [])
        .set("tgt_type", "glob")
        .set("tgt", id);
    }
    const data = bus.fire(`salt/job/${jid}/ret/${id}`, event, "local", sender);
    role.shareReturn(jid, id, data, syndic);
    this.#received.inc();
    this.#parts.outcomes.noteReturn(jid, id, load);
    returnStore.store(arrival, { event: data, asJob: () => pack(event), draft });
    externalJobCache?.saveReturn(sender, pack(event));
    fireFailedStates(bus, load, jid, id, syndic ?? sender);
  }
}
