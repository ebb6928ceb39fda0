import type { Config } from "../../config/config.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import type { MinionDataCache } from "../../minion-data/cache.js";
import type { Subscriber } from "../../transport/publish/port.js";
import type { Link } from "./changes.js";
import { type DeliveryLog, linkName } from "./log.js";
import type { StandIns } from "./stand-ins.js";

const PAUSE_MS = 2000;
/** A pause ends this long before a job's deadline. */
const MARGIN_MS = 1000;

interface Parts {
  config: Config;
  log: DeliveryLog;
  keys: Pick<MinionKeys, "acceptedIds">;
  data: Pick<MinionDataCache, "saltVersion">;
  standIns: StandIns;
}

/**
 * Decides when a new subscriber starts to get jobs. After a break, minions from 3007.2 on throw their socket away,
 * sign in and subscribe again. If libzmq has reconnected the old socket meanwhile, what is written there is lost.
 */
export class Admissions {
  readonly #pausedUntil = new Map<Subscriber, number>();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  receive(subscribers: readonly Subscriber[]): void {
    for (const each of subscribers) {
      if (this.#mayBeDiscarded(each)) this.#pausedUntil.set(each, performance.now() + PAUSE_MS);
    }
    this.#admit(subscribers.filter((each) => !this.#pausedUntil.has(each)));
  }

  admitDue(): void {
    const due = [...this.#pausedUntil].filter(([each, until]) => until <= performance.now() || this.#isUrgent(each));
    for (const [each] of due) this.#pausedUntil.delete(each);
    this.#admit(due.map(([each]) => each).filter(({ closed }) => !closed));
  }

  describe(subscriber: Subscriber): Link {
    const { log, keys, standIns } = this.#parts;
    const [name, { id }] = [linkName(log, subscriber), subscriber];
    if (id === undefined) return { name };
    return { name, id, isAccepted: keys.acceptedIds.has(id), runsRepeats: standIns.runsRepeats(id) };
  }

  #admit(subscribers: readonly Subscriber[]): void {
    if (subscribers.length > 0) this.#parts.log.admit(subscribers, (each) => this.describe(each));
  }

  #mayBeDiscarded({ id }: Subscriber): boolean {
    const { config, log, keys, data } = this.#parts;
    if (id === undefined || !keys.acceptedIds.has(id) || log.record.minions.get(id)?.hasJustSignedIn) return false;
    if (!config.salt.minion_data_cache) return true;
    const version = data.saltVersion(id);
    const [major = 0, minor = 0] =
      typeof version === "string" ? version.split(".").map((n) => Number.parseInt(n, 10)) : [];
    return major > 3007 || (major === 3007 && minor > 1);
  }

  #isUrgent({ id = "" }: Subscriber): boolean {
    const recipients = this.#parts.log.record.minions.get(id)?.recipients ?? [];
    return recipients.some(({ job }) => job.deadline - Date.now() < MARGIN_MS);
  }
}
