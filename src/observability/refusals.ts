import type { Config } from "../config/config.js";
import type { BrineError } from "../util/errors.js";
import { type Logger, type ThrottledLog, throttled } from "./log.js";
import type { Counter, Metrics } from "./metrics.js";

export type LimitName = keyof Config["brine"]["limits"] | "decoded_values";

/** The one place where input that the master turns away is counted and logged. */
export class Refusals {
  readonly #warn: ThrottledLog;
  readonly #limits: Counter;
  readonly #requests: Counter;

  constructor(log: Logger, metrics: Metrics) {
    this.#warn = throttled(log);
    this.#limits = metrics.counter("brine_limit_refusals_total", "Input refused for being past a limit.", ["limit"]);
    this.#requests = metrics.counter("brine_refused_requests_total", "Requests refused by a check.", ["reason"]);
  }

  /** Returns a sentence that names the limit, for the reply. */
  pastLimit(limit: LimitName, what: string, facts: object = {}): string {
    const message = `${what} (limit: ${limit === "decoded_values" ? limit : `brine.limits.${limit}`})`;
    this.#limits.labels(limit).inc();
    this.#warn(`limit ${limit}`, { ...facts, limit }, message);
    return message;
  }

  /** `reason` comes from a fixed set; text from the peer goes in `facts`. */
  refused(reason: string, message: string, facts: object = {}): void {
    this.count(reason);
    this.#warn(reason, { ...facts, reason }, message);
  }

  /** For a target that could not be resolved. Returns a sentence for the reply. */
  target({ code, message }: BrineError, whose: string, facts: object): string {
    if (code === "TARGET_TOO_SLOW") return this.pastLimit("regex_ms", message, facts);
    this.refused("target", `refused ${whose}: ${message}`, facts);
    return message;
  }

  count(reason: string): void {
    this.#requests.labels(reason).inc();
  }
}

/** Text from a peer, cut to a length that a log line can bear. */
export function clipped(text: string | undefined): string | undefined {
  return text !== undefined && text.length > 255 ? `${text.slice(0, 255)}...` : text;
}
