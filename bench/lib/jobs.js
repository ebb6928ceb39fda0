import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { eventually } from "../../harness/eventually.js";
import { ID_PREFIX } from "./content.js";

const JOB_TAG = /^salt\/job\/(\d+)\/(?:ret\/(.+)|undelivered)$/;

/** Publishes pings, and follows their returns on the event bus. */
export class Pinger {
  #site;
  #jobs = new Map();

  static async connect(site) {
    const pinger = new Pinger(site);
    await site.listen({ onEvent: (event) => pinger.#note(event) });
    return pinger;
  }

  constructor(site) {
    this.#site = site;
  }

  /**
   * Resolves when every forecast minion has answered, the master has reported the job undelivered, or time is up.
   * `answered` holds the ids whose function succeeded.
   */
  async ping({ timeoutMs = 180_000, ...target } = {}) {
    const startedAt = performance.now();
    const { jid, minions } = await this.#site.publish({ tgt: `${ID_PREFIX}*`, ...target });
    const replyMs = performance.now() - startedAt;
    const job = this.#job(jid);
    await new Promise((resolve) => {
      const timer = setTimeout(resolve, timeoutMs);
      job.check = () => {
        if (job.answered.size < minions.length && !job.undelivered) return;
        clearTimeout(timer);
        resolve();
      };
      job.check();
    });
    this.#jobs.delete(jid);
    const { answered, undelivered } = job;
    return { jid, expected: minions.length, answered, undelivered, replyMs, totalMs: performance.now() - startedAt };
  }

  /** Pings the fleet, and checks that each return reached the bus, was acknowledged and is stored. */
  async pingAndCheck(fleet, job = {}) {
    const { jid, answered } = await this.ping(job);
    assert.equal(answered.size, fleet.size, "returns on the event bus");
    const allAcknowledged = async () => (await fleet.call("unacknowledged", { jid })).every((count) => count === 0);
    await eventually(allAcknowledged, { what: "every return to be acknowledged", intervalMs: 20 });
    const hash = createHash("sha256").update(jid).digest("hex");
    const jobDir = join(this.#site.cacheDir, "jobs", hash.slice(0, 2), hash.slice(2));
    const stored = () => readdirSync(jobDir).filter((name) => name.startsWith(ID_PREFIX)).length;
    await eventually(() => stored() === fleet.size, { what: "every return to be stored" });
    return fleet.call("takeLatencies", { jid });
  }

  /** Nothing tells a subscriber when its subscription is live, so a measurement starts after a ping reached all. */
  async untilAllAnswer(fleet) {
    const allAnswer = async () => (await this.ping({ timeoutMs: 5000 + fleet.size * 20 })).answered.size === fleet.size;
    await eventually(allAnswer, { what: "a ping to reach all minions", timeoutMs: 300_000 });
  }

  #job(jid) {
    if (!this.#jobs.has(jid)) this.#jobs.set(jid, { answered: new Set() });
    return this.#jobs.get(jid);
  }

  #note(event) {
    const [, jid, id] = JOB_TAG.exec(event.tag) ?? [];
    if (jid === undefined) return;
    const job = this.#job(jid);
    if (id === undefined) job.undelivered = event.data.reason;
    else if (event.data.success === true) job.answered.add(id);
    job.check?.();
  }
}
