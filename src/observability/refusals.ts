import type { Config } from "../config/config.js";
import type { BrineError } from "../util/errors.js";
import type { AuditEntry, AuditLog } from "./audit.js";
import { type Logger, type ThrottledLog, throttled } from "./log.js";
import type { Counter, Metrics } from "./metrics.js";

export type LimitName = keyof Config["brine"]["limits"] | "decoded_values";

/** Text from a peer goes here, clipped, and never into a message or a reason. */
export interface RefusalFacts {
  user?: string | undefined;
  address?: string | undefined;
  id?: string | undefined;
  fun?: string | undefined;
  target?: string | undefined;
  [fact: string]: unknown;
}

/** The one place where input that the master turns away is counted, logged and audited. */
export class Refusals {
  readonly #warn: ThrottledLog;
  readonly #audit: AuditLog;
  readonly #limits: Counter;
  readonly #requests: Counter;

  constructor(log: Logger, metrics: Metrics, audit: AuditLog) {
    this.#audit = audit;
    this.#warn = throttled(log);
    this.#limits = metrics.counter("brine_limit_refusals_total", "Input refused for being past a limit.", ["limit"]);
    this.#requests = metrics.counter("brine_refused_requests_total", "Requests refused by a check.", ["reason"]);
  }

  /** Returns a sentence that names the limit, for the reply. */
  pastLimit(limit: LimitName, what: string, facts: RefusalFacts = {}): string {
    const message = `${what} (limit: ${limit === "decoded_values" ? limit : `brine.limits.${limit}`})`;
    this.#limits.labels(limit).inc();
    this.#warn(`limit ${limit}`, { ...facts, limit }, message);
    this.#audit.recordLimited(limit, entryOf(limit, message, facts));
    return message;
  }

  /** `reason` comes from a fixed set. */
  refused(reason: string, message: string, facts: RefusalFacts = {}): void {
    this.count(reason);
    this.#warn(reason, { ...facts, reason }, message);
    this.#audit.recordLimited(reason, entryOf(reason, message, facts));
  }

  /** For a user who has proved who they are. The audit log leaves none of these out. */
  refusedUser(reason: string, message: string, facts: RefusalFacts & { user: string }): void {
    this.count(reason);
    this.#warn(reason, { ...facts, reason }, message);
    this.#audit.record(entryOf(reason, message, facts));
  }

  /** For a target that could not be resolved. Returns a sentence for the reply. */
  target({ code, message }: BrineError, whose: string, facts: RefusalFacts): string {
    if (code === "TARGET_TOO_SLOW") return this.pastLimit("regex_ms", message, facts);
    this.refused("target", `refused ${whose}: ${message}`, facts);
    return message;
  }

  count(reason: string): void {
    this.#requests.labels(reason).inc();
  }
}

function entryOf(reason: string, message: string, { user, address, id, fun, target }: RefusalFacts): AuditEntry {
  const actor = { user: clipped(user) ?? null, source: address ?? clipped(id) ?? null };
  return { event: "refusal", ...actor, target, fun, minion: clipped(id), reason, message: clipped(message) };
}

/** Text from a peer, cut to a length that a log line can bear. */
export function clipped(text: string | undefined): string | undefined {
  return text !== undefined && text.length > 255 ? `${text.slice(0, 255)}...` : text;
}
