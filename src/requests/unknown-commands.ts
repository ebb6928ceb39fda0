import type { Logger } from "../observability/log.js";
import type { Counter, Metrics } from "../observability/metrics.js";
import { clipped } from "../observability/refusals.js";

const LOG_INTERVAL_MS = 60_000;
/** Anyone can send a clear request, so those cannot use up the lines of the minions. */
const MAX_LINES_PER_INTERVAL = { clear: 10, aes: 20 };
/** The grain is the minion's own text, so no more than this of it becomes a label. */
const RELEASE = /^\d{4}\.\d{1,2}(?!\d)/;
const MAX_RELEASES = 200;

/** Makes it visible when minions ask for something that Brine lacks, as those of a newer Salt may. */
export class UnknownCommands {
  readonly #log: Logger;
  readonly #total: Counter;
  readonly #releases = new Set<string>();
  readonly #saltVersionOf: (id: string) => unknown;
  #logged = { since: 0, subjects: new Set<string>() };

  constructor({ log, metrics }: { log: Logger; metrics: Metrics }, saltVersionOf: (id: string) => unknown) {
    this.#log = log;
    this.#saltVersionOf = saltVersionOf;
    const help = "Requests for a command that Brine does not know, by the Salt release of the minion.";
    this.#total = metrics.counter("brine_unknown_commands_total", help, ["release"]);
  }

  /** The id of a clear request is only a claim. */
  note({
    cmd,
    id,
    enc,
    address,
  }: {
    cmd: string;
    id: string | undefined;
    enc: "aes" | "clear";
    address: string;
  }): void {
    const version = id === undefined ? undefined : this.#saltVersionOf(id);
    const release = (typeof version === "string" && RELEASE.exec(version)?.[0]) || "unknown";
    if (this.#releases.size < MAX_RELEASES) this.#releases.add(release);
    this.#total.labels(this.#releases.has(release) ? release : "other").inc();

    const now = performance.now();
    if (now - this.#logged.since > LOG_INTERVAL_MS) this.#logged = { since: now, subjects: new Set() };
    const { subjects } = this.#logged;
    const subject = `${enc} ${release} ${clipped(cmd)}`;
    if (subjects.has(subject) || subjects.size >= MAX_LINES_PER_INTERVAL[enc]) return;
    subjects.add(subject);
    const facts = { cmd: clipped(cmd), enc, id: clipped(id), release, address };
    this.#log.warn(facts, "a request names a command that Brine does not know; a newer Brine may know it");
  }
}
