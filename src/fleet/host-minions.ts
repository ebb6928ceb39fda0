import { networkInterfaces } from "node:os";
import type { Config } from "../config/config.js";
import { attempting, type Logger } from "../observability/log.js";
import { StateFile } from "../os/state-file.js";
import type { PublishPort } from "../transport/publish/port.js";
import { Condition } from "../util/condition.js";
import { unmapped } from "../util/hosts.js";

/** After a longer stop, nothing is waiting for the start to end. */
const RESTART_MS = 60_000;
const RETURN_MS = 15_000;

interface Parts {
  config: Config;
  log: Logger;
  publisher: Pick<PublishPort, "subscribers" | "subscribersNamed" | "on">;
  keys: { readonly acceptedIds: ReadonlySet<string> };
}

/**
 * The minions on the master's own host. One of them may be restarting the master, through a state's `watch`, and sends
 * its return as soon as systemd calls the start done. Salt 3008.7 drops a return while it reconnects, so the start
 * must not be done before that minion is back.
 */
export class HostMinions {
  readonly #file: StateFile<{ ids: string[]; stoppedAt: number }>;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#file = new StateFile(parts.config.salt.cachedir, "host-minions");
  }

  noteForNextStart(): void {
    const { publisher, keys, log } = this.#parts;
    const attempt = attempting(log, "the next start will not wait for this host's minion", "warn");
    attempt(() => {
      const own = new Set(Object.values(networkInterfaces()).flatMap((all = []) => all.map(({ address }) => address)));
      const here = [...publisher.subscribers].filter(({ address }) => own.has(unmapped(address)));
      const ids = here.flatMap(({ id }) => (id !== undefined && keys.acceptedIds.has(id) ? [id] : []));
      if (ids.length > 0) this.#file.write({ ids, stoppedAt: Date.now() });
    });
  }

  async awaitReturn(): Promise<void> {
    const { publisher, log } = this.#parts;
    const attempt = attempting(log, "this start does not wait for this host's minion", "warn");
    const noted = attempt(() => this.#file.read());
    attempt(() => this.#file.remove());
    if (typeof noted !== "object" || Date.now() - noted.stoppedAt > RESTART_MS) return;
    const { ids } = noted;
    const changed = new Condition();
    publisher.on("subscribed", () => changed.notify());
    await changed.until(() => ids.every((id) => publisher.subscribersNamed(id).length > 0), RETURN_MS);
  }
}
