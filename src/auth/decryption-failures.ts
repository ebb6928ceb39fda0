import type { EventBus } from "../events/bus.js";
import type { Presence } from "../fleet/presence.js";
import type { CheckResult } from "../observability/checks.js";
import type { Runtime } from "../observability/runtime.js";
import { Fields } from "../wire/fields.js";

/** A replaced key costs a minion one failure, or a burst of them if it runs several jobs. Neither is a fault. */
const PERSISTENT = { failures: 3, ms: 5000 };
/** A minion that is kept out tries again every ten seconds, unless its site has it back off. */
const STREAK_GAP_MS = 180_000;
/** Some minions never try again, so a failure is remembered long enough for an alert to fire. */
const REMEMBER_MS = 900_000;
/** A working minion answers these at once. */
const PINGS = new Set(["test.ping", "saltutil.find_job"]);
const PING_WAIT_MS = 10_000;

/** If a minion shows several causes, the first in this list is reported, since it tends to explain the others. */
const CAUSES = {
  algorithm: "its algorithms or its key do not fit the master's",
  proof: "its key exchange is not signed with its accepted key",
  token: "its sign-ins are encrypted for another master's key; compare its minion_master.pub with master.pub",
  request: "its requests do not decrypt with the keys that it was given",
  unused: "it signed in and does not use the keys; check its symmetric_algorithm, and that it trusts the master's key",
};
const RANKED = Object.keys(CAUSES);

type Cause = keyof typeof CAUSES;

interface Streak {
  cause: Cause;
  failures: number;
  readonly firstAt: number;
  lastAt: number;
  lasting: boolean;
}

interface Grant {
  readonly sharedKey: string;
  readonly address: string;
  readonly at: number;
}

interface Parts extends Pick<Runtime, "checks" | "metrics" | "refusals"> {
  bus: EventBus;
  presence: Presence;
}

/**
 * The accepted minions that cannot get one request through, because the two sides have no usable key in common.
 * Anyone can fail in a minion's name, so this is a warning and never costs readiness.
 */
export class DecryptionFailures {
  readonly #streaks = new Map<string, Streak>();
  /** What each minion that is not connected was last given, and has not used yet. */
  readonly #unused = new Map<string, Grant>();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    const { bus, checks, metrics } = parts;
    bus.on("event", ({ tag, data }) => {
      if (this.#unused.size > 0 && tag.endsWith("/new") && tag.startsWith("salt/job/")) this.#noteJob(data);
    });
    checks.add({ name: "decryption", affects: "nothing", read: () => this.#judge() });
    metrics.sampleGauge(
      "brine_minions_failing_decryption",
      "Accepted minions whose sign-ins or requests keep failing to decrypt.",
      () => this.#lasting().length,
    );
  }

  /** A request has got through, or the minion's key is gone. */
  clear(id: string): void {
    if (this.#streaks.size > 0) this.#streaks.delete(id);
    if (this.#unused.size > 0) this.#unused.delete(id);
  }

  /** For a refusal that another try cannot cure. The caller has logged it. */
  noteRefusal(id: string, cause: "algorithm" | "proof"): void {
    this.#extend(id, cause).lasting = true;
  }

  noteFailure(id: string, cause: Cause, address: string): void {
    const streak = this.#extend(id, cause);
    const goesOn = streak.failures >= PERSISTENT.failures && streak.lastAt - streak.firstAt >= PERSISTENT.ms;
    if (goesOn) this.#report(id, streak, address);
  }

  /** A minion with another cipher fails on its own side. All that the master sees is a sign-in, and then no request. */
  noteGrant(id: string, sharedKey: string, address: string): void {
    if (this.#parts.presence.isConnected(id)) return;
    const isRepeat = this.#unused.get(id)?.sharedKey === sharedKey;
    this.#unused.set(id, { sharedKey, address, at: performance.now() });
    if (isRepeat) this.noteFailure(id, "unused", address);
    // An idle minion fetches each new key, and may have no use for it.
    else if (this.#streaks.get(id)?.cause === "unused") this.#streaks.delete(id);
  }

  /** Most such minions sign in only once, and look like idle ones until they are asked for an answer. */
  #noteJob(event: Buffer): void {
    const since = performance.now() - REMEMBER_MS;
    for (const [id, { at }] of this.#unused) if (at < since) this.#unused.delete(id);
    const job = Fields.parse(event);
    const minions = PINGS.has(job?.text("fun") ?? "") ? job?.value("minions") : undefined;
    if (!Array.isArray(minions)) return;
    const asked = minions.map(String).filter((id) => this.#unused.has(id));
    if (asked.length > 0) setTimeout(() => this.#reportSilent(asked), PING_WAIT_MS).unref();
  }

  #reportSilent(ids: string[]): void {
    for (const id of ids) {
      const grant = this.#unused.get(id);
      if (grant && !this.#parts.presence.isConnected(id)) this.#report(id, this.#extend(id, "unused"), grant.address);
    }
  }

  #report(id: string, streak: Streak, address: string): void {
    streak.lasting = true;
    const detail = CAUSES[streak.cause];
    this.#parts.presence.noteRefusal(id, { reason: "decryption", detail });
    this.#parts.refusals.refused("decryption", `a minion is kept out: ${detail}`, { id, address });
  }

  #extend(id: string, cause: Cause): Streak {
    const now = performance.now();
    let streak = this.#streaks.get(id);
    if (!streak || (!streak.lasting && now - streak.lastAt > STREAK_GAP_MS)) {
      streak = { cause, failures: 0, firstAt: now, lastAt: now, lasting: false };
      this.#streaks.set(id, streak);
    }
    if (RANKED.indexOf(cause) < RANKED.indexOf(streak.cause)) streak.cause = cause;
    streak.failures++;
    streak.lastAt = now;
    return streak;
  }

  #lasting(): Streak[] {
    const since = performance.now() - REMEMBER_MS;
    for (const [id, { lastAt }] of this.#streaks) if (lastAt < since) this.#streaks.delete(id);
    return [...this.#streaks.values()].filter(({ lasting }) => lasting);
  }

  #judge(): CheckResult {
    const streaks = this.#lasting();
    if (streaks.length === 0) return { ok: true, detail: "no minion keeps failing to sign in or to be decrypted" };
    const counted = Object.entries(CAUSES).flatMap(([cause, text]) => {
      const count = streaks.filter((streak) => streak.cause === cause).length;
      return count > 0 ? `${count} ${count === 1 ? "minion" : "minions, each"} kept out: ${text}` : [];
    });
    return { ok: false, detail: `${counted.join(". ")}. The log and "brine-run manage.why" name them` };
  }
}
