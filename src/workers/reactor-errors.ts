import type { CheckResult } from "../observability/checks.js";
import type { Runtime } from "../observability/runtime.js";
import { Fields } from "../wire/fields.js";

/** Salt's reactor reports a reaction that cannot be found, rendered or started only in its log. */
const LOGGERS = ["salt.utils.reactor", "brine_salt.reactions"];
const RESULT_TAG = /^salt\/(run|wheel)\/[^/]+\/ret$/;
const SHOWN_MS = 600_000;

/** Reactions that went wrong. The reactor itself goes on running after each. */
export class ReactorErrors {
  #count = 0;
  #last: { at: Date; error: string } | undefined;

  constructor({ metrics, checks, addStatus }: Pick<Runtime, "metrics" | "checks" | "addStatus">) {
    metrics.sampleCounter(
      "brine_reactor_errors_total",
      "Reactions that failed to render or to run.",
      () => this.#count,
    );
    checks.add({ name: "reactor", affects: "nothing", read: () => this.#check() });
    addStatus(
      "reactor",
      () => this.#last && { errors: this.#count, last_error_at: this.#last.at, last_error: this.#last.error },
    );
  }

  noteLogged(logger: string, message: string): void {
    if (LOGGERS.includes(logger)) this.#note(message.split("\n", 1)[0] as string);
  }

  /** The reactor starts runner and wheel functions, and never looks at their results. */
  noteEvent(tag: string, data: Buffer): void {
    const event = RESULT_TAG.test(tag) ? Fields.parse(data) : undefined;
    if (event?.text("user") === "Reactor" && event.value("success") === false) {
      this.#note(`${event.text("fun")} failed in job ${event.text("jid")}`);
    }
  }

  #note(error: string): void {
    this.#count++;
    this.#last = { at: new Date(), error };
  }

  /** An error may quote an event's tag, which can name a minion. */
  #check(): CheckResult {
    const at = this.#last && Date.now() - this.#last.at.getTime() < SHOWN_MS ? this.#last.at.toISOString() : undefined;
    return at
      ? { ok: false, detail: `a reaction failed at ${at}; "brine-master status" says which` }
      : { ok: true, detail: "no reaction has failed in 10 minutes" };
  }
}
