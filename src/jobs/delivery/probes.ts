import type { Config } from "../../config/config.js";
import { pack } from "../../wire/codec.js";
import type { DeliveryLog } from "./log.js";

const JID_SUFFIX = "_brine_probe";
/** Each minion is sent the whole list. */
const IDS_PER_PROBE = 100;
const RETRY = { firstMs: 10_000, mostMs: 3_600_000 };
const JIDS_KEPT = 16;

/** The return of a probe is no job's: it is neither stored nor announced. */
export function isProbe(jid: string): boolean {
  return jid.endsWith(JID_SUFFIX);
}

interface Parts {
  config: Config;
  log: DeliveryLog;
  newJid(): string;
  masterUser: string;
}

/**
 * Pings a minion before it is written a job that waits. A connection is no proof of life: its name is only a claim,
 * and a job's process can keep it open after its minion was killed.
 */
export class Probes {
  /** The probes that each minion was sent since its links last changed. */
  readonly #sent = new Map<string, { jids: string[]; retryAt: number; pauseMs: number }>();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** Probes those of `ids` that need it and have no probe on its way. */
  review(ids: readonly string[]): void {
    this.#send(ids.filter((id) => !this.#sent.has(id) && this.#parts.log.record.needsProbe(id)));
  }

  retryDue(): void {
    const { record } = this.#parts.log;
    const due = [...this.#sent].filter(([, { retryAt }]) => retryAt <= performance.now()).map(([id]) => id);
    for (const id of due) if (!record.needsProbe(id)) this.#sent.delete(id);
    this.#send(due.filter((id) => this.#sent.has(id)));
  }

  /** An answer to an earlier probe says nothing of the links that the minion has now. */
  forget(id: string): void {
    this.#sent.delete(id);
  }

  /** Whether this answer proves the minion's links. */
  takeAnswer(jid: string, id: string): boolean {
    return this.#sent.get(id)?.jids.includes(jid) === true && this.#sent.delete(id);
  }

  #send(all: readonly string[]): void {
    const { config, log, newJid, masterUser: user } = this.#parts;
    for (let from = 0; from < all.length; from += IDS_PER_PROBE) {
      const [ids, jid] = [all.slice(from, from + IDS_PER_PROBE), newJid() + JID_SUFFIX];
      for (const id of ids) {
        const { jids = [], pauseMs = RETRY.firstMs } = this.#sent.get(id) ?? {};
        const next = { retryAt: performance.now() + pauseMs, pauseMs: Math.min(2 * pauseMs, RETRY.mostMs) };
        this.#sent.set(id, { jids: [...jids, jid].slice(-JIDS_KEPT), ...next });
      }
      const master_id = config.salt.master_id ?? undefined;
      const load = { fun: "test.ping", arg: [], tgt: ids, tgt_type: "list", jid, ret: "", user, master_id };
      const onlyFor = config.salt.zmq_filtering ? ids : undefined;
      log.probe({ jid, load: pack({ ...load, resource_owners: {} }), onlyFor }, ids);
    }
  }
}
