import type { AccessKeys } from "../auth/access-keys.js";
import type { KnownMinions } from "../auth/known-minions.js";
import { LocalSecrets } from "../auth/local-secrets.js";
import { REPLACING_KEY } from "../auth/secrets.js";
import type { EventBus } from "../events/bus.js";
import type { ServiceEvents } from "../events/start-services.js";
import { LocalLog } from "../jobs/delivery/local-log.js";
import { newJid } from "../jobs/jid.js";
import type { PublicationParts } from "../jobs/publication.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { Role } from "./role.js";

interface Parts extends PublicationParts {
  bus: EventBus;
  keys: MinionKeys;
  known: KnownMinions;
  accessKeys: AccessKeys;
  onRotation(): void;
}

/** A master that shares nothing, and so never has to wait for another. */
export class Lone implements Role {
  readonly secrets: LocalSecrets;
  readonly delivery: LocalLog;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.secrets = new LocalSecrets(parts);
    this.delivery = new LocalLog({ ...parts, secrets: this.secrets });
  }

  get holdReason(): string | undefined {
    return this.secrets.holdsJobs ? REPLACING_KEY : this.#parts.publisher.unreadyReason;
  }

  get refusalReason(): string | undefined {
    const { loaded, fault } = this.#parts.keys;
    return loaded ? undefined : `this master does not know its minions: ${fault?.message}`;
  }

  newJid(): string {
    return newJid(this.#parts.config.salt.unique_jid);
  }

  feedServices(services: ServiceEvents): void {
    this.#parts.bus.on("event", (event) => services.add(event));
  }

  async drain(_force: boolean, failReadiness: () => void): Promise<void> {
    failReadiness();
  }

  async close(): Promise<void> {
    this.delivery.close();
    this.secrets.stop();
  }

  awaitSync(): undefined {}
  awaitShared(): undefined {}
  shareReturn(): void {}
  watchDrift(): void {}
  resume(): void {}
  async start(): Promise<void> {}
  async keysInForce(): Promise<void> {}
  async leave(): Promise<void> {}
}
