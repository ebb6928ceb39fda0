import { lstatSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { EventBus } from "../events/bus.js";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { writeAtomic } from "../os/atomic-write.js";
import { errorMessage, unlessMissing } from "../util/errors.js";
import { Fields } from "../wire/fields.js";
import { isValidJid } from "./cache.js";

const MAX_WAITING_JOBS = 256;
const RETURN_TAG = /^salt\/job\/([^/]+)\/ret\/(.+)$/s;

/** Which minion published a job, and so may read its returns. Salt keeps this in `<cachedir>/publish_auth`. */
export class PeerJobs {
  readonly #folder: string;
  readonly #warn: ThrottledLog;

  constructor(cachedir: string, log: Logger) {
    this.#folder = join(cachedir, "publish_auth");
    this.#warn = throttled(log);
  }

  /** The job has left by now, so a failure here must not look to the minion like a refusal. */
  record(jid: string, id: string): void {
    try {
      mkdirSync(this.#folder, { recursive: true });
      writeAtomic(join(this.#folder, jid), id);
    } catch (error) {
      this.#warn("write", { id, jid, error: errorMessage(error) }, "cannot record a peer's job; it gets no returns");
    }
  }

  publisherOf(jid: string): string | undefined {
    if (!isValidJid(jid)) return undefined;
    const path = join(this.#folder, jid);
    return unlessMissing(() => (lstatSync(path).isFile() ? readFileSync(path, "utf8") : undefined));
  }
}

/** Gathers the returns of jobs for peers that wait on the master, in place of polling it. */
export class ReturnWaits {
  readonly #waiting = new Map<string, (id: string, event: Buffer) => void>();

  constructor(bus: EventBus) {
    bus.on("event", ({ tag, data }) => {
      if (this.#waiting.size === 0) return;
      const [, jid = "", id = ""] = RETURN_TAG.exec(tag) ?? [];
      this.#waiting.get(jid)?.(id, data);
    });
  }

  get isFull(): boolean {
    return this.#waiting.size >= MAX_WAITING_JOBS;
  }

  /** The return events that came before all of `expected` had answered, or the time was up. */
  collect(jid: string, expected: readonly string[], timeoutMs: number): Promise<Map<string, Fields>> {
    const silent = new Set(expected);
    const returns = new Map<string, Fields>();
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        this.#waiting.delete(jid);
        resolve(returns);
      };
      const timer = setTimeout(finish, Math.max(0, timeoutMs)).unref();
      this.#waiting.set(jid, (id, data) => {
        const event = silent.delete(id) ? Fields.parse(data) : undefined;
        if (event) returns.set(id, event);
        if (silent.size === 0) finish();
      });
    });
  }
}
