import { LocalSecrets } from "../auth/local-secrets.js";
import { newJid } from "../jobs/jid.js";
import type { Master } from "./context.js";
import { announceRotation, awaitedSubscribers } from "./features/upkeep.js";
import { reportUndelivered, sendToSubscribers } from "./publication.js";
import type { OutgoingJob, Role, Undelivered } from "./role.js";

/** A master that shares nothing, and so never has to wait for another. */
export class Lone implements Role {
  readonly secrets: LocalSecrets;
  readonly awaitedAtStart: number;
  readonly objection = undefined;

  constructor(private readonly master: Master) {
    this.secrets = new LocalSecrets({ ...master, onRotation: () => announceRotation(master) });
    this.awaitedAtStart = awaitedSubscribers(master);
  }

  get expectedSubscribers(): number {
    return this.master.publisher.expectedSubscribers;
  }

  get holdReason(): string | undefined {
    return this.master.publisher.holdReason;
  }

  newJid(): string {
    return newJid(this.master.config.salt.unique_jid);
  }

  async send(job: OutgoingJob): Promise<Undelivered | undefined> {
    const delivery = await sendToSubscribers(this.master, job, () => this.secrets.nextSerial());
    if (delivery.sent) return undefined;
    reportUndelivered(this.master, job.jid, delivery);
    return delivery;
  }

  async drain(_force: boolean, failReadiness: () => void): Promise<void> {
    failReadiness();
  }

  async close(): Promise<void> {
    this.secrets.stop();
  }

  awaitStep(): undefined {}
  shareReturn(): void {}
  resume(): void {}
  async start(): Promise<void> {}
  async keysInForce(): Promise<void> {}
  async leave(): Promise<void> {}
}
