import { LocalSecrets } from "../auth/local-secrets.js";
import { REPLACING_KEY } from "../auth/secrets.js";
import { newJid } from "../jobs/jid.js";
import { reportUndelivered, sendToSubscribers } from "../jobs/publication.js";
import { announceRotation, awaitedSubscribers, catchUpOnKeys } from "../keys/upkeep.js";
import type { Master } from "./context.js";
import type { OutgoingJob, Role, Undelivered } from "./role.js";

/** A master that shares nothing, and so never has to wait for another. */
export class Lone implements Role {
  readonly secrets: LocalSecrets;
  readonly awaitedAtStart: number;

  constructor(private readonly master: Master) {
    this.secrets = new LocalSecrets({ ...master, onRotation: () => announceRotation(master) });
    this.awaitedAtStart = awaitedSubscribers(master);
  }

  get expectedSubscribers(): number {
    return this.master.publisher.expectedSubscribers;
  }

  get holdReason(): string | undefined {
    return this.secrets.holdsJobs ? REPLACING_KEY : this.master.publisher.holdReason;
  }

  get objection(): string | undefined {
    const { loaded, trouble } = this.master.keys;
    return loaded ? undefined : `this master does not know its minions: ${trouble?.message}`;
  }

  newJid(): string {
    return newJid(this.master.config.salt.unique_jid);
  }

  async send(job: OutgoingJob): Promise<Undelivered | undefined> {
    catchUpOnKeys(this.master);
    const send = () => sendToSubscribers(this.master, job, () => this.secrets.nextSerial());
    const delivery = await this.secrets.whenFitForJob(send);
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
