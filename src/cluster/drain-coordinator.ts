import type { Runtime } from "../observability/runtime.js";
import type { PublishPort } from "../transport/publish/port.js";
import type { RequestListener } from "../transport/request/listener.js";
import type { Condition } from "../util/condition.js";
import { BrineError } from "../util/errors.js";
import type { Leadership } from "../util/leadership.js";
import type { JobHolds } from "./membership/job-holds.js";
import type { Membership } from "./session.js";

const AGREE_MS = 3000;
const FINISH_REQUESTS_MS = 10_000;
const SEND_WAITING_JOBS_MS = 8000;
/** How long a member stays out of step before it sends its minions away. Electing a leader takes NATS up to 9 s. */
const PATIENCE_MS = { cutOff: 2000, connected: 11_000 };

interface DrainingMember {
  readonly host: Runtime & { publisher: PublishPort; leadership: Leadership; awaitedSubscribers: number };
  readonly name: string;
  readonly unreadyReason: string | undefined;
  readonly membership: Membership | undefined;
  readonly holds: JobHolds;
  readonly changes: Condition;
  readonly jobs: { readonly waiting: number };
}

/** Gets minions from one member to another, when it drains, stops or loses the cluster, while the jobs wait. */
export class DrainCoordinator {
  /** It is draining or stopping. */
  out = false;
  /** The subscribers here are about to be dropped, and no longer count. */
  #shedding = false;
  #drained = false;
  #leaving = false;
  #busy: Promise<unknown> = Promise.resolve();
  /** The cluster's subscribers when this member was last in step. */
  #lastTotal: number;
  #awayAt: number | undefined;
  #everInStep = false;
  #evicted = false;
  #listener: Pick<RequestListener, "closeWhenIdle"> | undefined;
  readonly #member: DrainingMember;

  constructor(member: DrainingMember) {
    this.#member = member;
    this.#lastTotal = member.host.awaitedSubscribers;
  }

  get staying(): number {
    return this.#shedding ? 0 : this.#member.host.publisher.subscriberCount;
  }

  get expectedSubscribers(): number {
    return this.#lastTotal;
  }

  start(listener: Pick<RequestListener, "closeWhenIdle">): void {
    this.#listener = listener;
    const member = this.#member;
    member.host.publisher.on("fault", () => {
      if (member.unreadyReason === undefined) this.#hold(this.#lastTotal);
    });
  }

  review(): void {
    const { membership, holds, host, unreadyReason } = this.#member;
    if (membership && unreadyReason === undefined) this.#reviewInStep(membership.journal.members.all.length === 0);
    else this.#reviewAway(unreadyReason);
    if (membership && holds.review(membership.subscribers)) host.publisher.expectNoMore();
    if (membership && unreadyReason === undefined && !this.#leaving) {
      this.#lastTotal = Math.max(membership.subscribers, holds.awaited);
    }
    host.leadership.set((membership?.dutySince ?? 0) > 0 && !this.#evicted);
  }

  drain(force: boolean, failReadiness: () => void): Promise<void> {
    return this.#inTurn(async () => {
      const { host, membership } = this.#member;
      if (this.#drained || this.#leaving) return;
      this.out = true;
      // Waiting for every member's answer shows one that has only just died, and one that drains at the same time.
      const heard = !force && (await membership?.journal.agreed(AGREE_MS));
      const risk = force ? undefined : this.#riskOfDraining(heard === true);
      if (risk) {
        this.resume();
        throw new BrineError("CLUSTER_DRAIN_REFUSED", `not draining: ${risk}`);
      }
      await this.#handOver(failReadiness);
      await Promise.all([
        host.publisher.dropSubscribers(),
        this.#listener?.closeWhenIdle("drained", AbortSignal.timeout(FINISH_REQUESTS_MS)),
      ]);
      this.#shedding = false;
      this.#drained = this.out;
    });
  }

  resume(): void {
    if (this.#leaving) return;
    this.out = false;
    this.#drained = false;
    this.#member.membership?.journal.announce();
  }

  leave(): Promise<void> {
    const member = this.#member;
    this.#leaving = true;
    this.out = true;
    return this.#inTurn(async () => {
      if (member.unreadyReason !== undefined) return;
      await member.changes.until(() => member.jobs.waiting === 0, SEND_WAITING_JOBS_MS);
      await this.#handOver(() => {});
    });
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#busy.then(work);
    this.#busy = done.catch(() => {});
    return done;
  }

  /** The jobs wait before readiness fails, since some balancers cut connections as soon as it does. */
  async #handOver(failReadiness: () => void): Promise<void> {
    const { host, membership, changes } = this.#member;
    const balancerMs = host.config.brine.cluster.balancer_seconds * 1000;
    const hasOthers = (membership?.journal.members.all.length ?? 0) > 0;
    if (membership && this.staying > 0) this.#hold(membership.subscribers, balancerMs);
    this.#shedding = true;
    await membership?.journal.agreed(AGREE_MS);
    failReadiness();
    if (hasOthers && !this.#drained) await changes.pause(balancerMs);
  }

  #riskOfDraining(heard: boolean): string | undefined {
    const { membership, unreadyReason } = this.#member;
    if (!membership || !heard) return `this member cannot see the others: ${unreadyReason ?? "NATS does not answer"}`;
    const { all, gone } = membership.journal.members;
    const out = all.filter(({ report }) => report.out || !report.ready).map(({ report }) => report.name);
    const missing = new Set([...out, ...membership.journal.late, ...gone.filter((name) => name !== this.#member.name)]);
    if (missing.size > 0) return `another member is already out: ${[...missing].join(", ")}`;
    return all.length === 0 ? "there is no other member to take the minions" : undefined;
  }

  #hold(total: number, extraMs = 0): void {
    const { holds, host, membership } = this.#member;
    holds.begin(total, host.config.brine.publish.hold_seconds * 1000 + extraMs);
    membership?.journal.announce();
  }

  #reviewInStep(isAlone: boolean): void {
    const { log } = this.#member.host;
    if (this.#awayAt !== undefined && this.#everInStep) {
      log.warn({ awayMs: Math.round(performance.now() - this.#awayAt) }, "in step with the cluster again");
    }
    // If the whole cluster was away, its minions are still on their way back.
    if (this.#evicted || (!this.#everInStep && isAlone)) this.#hold(this.#lastTotal);
    this.#awayAt = undefined;
    this.#everInStep = true;
    this.#evicted = false;
  }

  #reviewAway(unreadyReason: string | undefined): void {
    const { host, membership } = this.#member;
    if (!this.#everInStep || this.#leaving) return;
    if (this.#awayAt === undefined)
      host.log.error({ reason: unreadyReason }, "out of step with the cluster, and not ready");
    this.#awayAt ??= performance.now();
    const patienceMs = membership?.connection.link.connected ? PATIENCE_MS.connected : PATIENCE_MS.cutOff;
    if (this.#evicted || performance.now() - this.#awayAt < patienceMs) return;
    this.#evicted = true;
    if (membership) membership.dutySince = 0;
    host.log.warn({ subscribers: this.staying }, "closing the minions' connections, so that they find another member");
    void host.publisher.dropSubscribers();
    void this.#listener?.closeWhenIdle("unavailable", AbortSignal.abort());
  }
}
