import pLimit from "p-limit";
import type { Runtime } from "../observability/runtime.js";
import type { PublishPort } from "../transport/publish/port.js";
import type { RequestListener } from "../transport/request/listener.js";
import { BrineError } from "../util/errors.js";
import type { Leadership } from "../util/leadership.js";
import type { Joiner } from "./joiner.js";
import type { JobHolds } from "./membership/job-holds.js";

const AGREE_MS = 3000;
const FINISH_REQUESTS_MS = 10_000;
const SEND_WAITING_JOBS_MS = 8000;
const REVIEW_MS = 250;
/** How long a member stays unsynced before it disconnects its minions. Electing a leader takes NATS up to 9 s. */
const EVICT_AFTER_MS = { cutOff: 2000, connected: 11_000 };

interface Parts extends Pick<Runtime, "config" | "log"> {
  name: string;
  joiner: Joiner;
  publisher: PublishPort;
  leadership: Leadership;
  holds: JobHolds;
  jobs: { readonly waiting: number };
  awaitedSubscribers: number;
}

/** Moves minions to other members when this one drains, stops or loses the cluster, and holds the jobs meanwhile. */
export class DrainCoordinator {
  /** It is draining or stopping. */
  out = false;
  /** The cluster's subscribers when this member was last synced. */
  expectedSubscribers: number;
  /** The subscribers here are about to be dropped, and no longer count. */
  #shedding = false;
  #drained = false;
  #leaving = false;
  readonly #mutex = pLimit(1);
  #unsyncedAt: number | undefined;
  #everSynced = false;
  #evicted = false;
  #listener: Pick<RequestListener, "closeWhenIdle"> | undefined;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.expectedSubscribers = parts.awaitedSubscribers;
  }

  get staying(): number {
    return this.#shedding ? 0 : this.#parts.publisher.subscriberCount;
  }

  start(listener: Pick<RequestListener, "closeWhenIdle">): void {
    this.#listener = listener;
    const { publisher, joiner } = this.#parts;
    publisher.on("fault", () => {
      if (joiner.unreadyReason === undefined) this.#hold(this.expectedSubscribers);
    });
    const timer = setInterval(() => this.review(), REVIEW_MS);
    joiner.closed.signal.addEventListener("abort", () => clearInterval(timer));
  }

  review(): void {
    const { joiner, holds, publisher, leadership } = this.#parts;
    const { session, unreadyReason } = joiner;
    const isSynced = session && unreadyReason === undefined;
    if (isSynced) this.#reviewSynced(session.journal.members.all.length === 0);
    else this.#reviewUnsynced(unreadyReason);
    if (session && holds.review(session.subscribers)) publisher.expectNoMore();
    if (isSynced && !this.#leaving) this.expectedSubscribers = Math.max(session.subscribers, holds.awaited);
    leadership.set((session?.leaderSince ?? 0) > 0 && !this.#evicted);
    joiner.changes.notify();
  }

  drain(force: boolean, failReadiness: () => void): Promise<void> {
    return this.#mutex(async () => {
      const { publisher, joiner } = this.#parts;
      if (this.#drained || this.#leaving) return;
      this.out = true;
      // Waiting for every member's answer reveals one that has just died, or that is draining at the same time.
      const heard = !force && (await joiner.session?.journal.agreed(AGREE_MS));
      const risk = force ? undefined : this.#riskOfDraining(heard === true);
      if (risk) {
        this.resume();
        throw new BrineError("CLUSTER_DRAIN_REFUSED", `not draining: ${risk}`);
      }
      await this.#releaseMinions(failReadiness);
      await Promise.all([
        publisher.dropSubscribers(),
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
    this.#parts.joiner.session?.journal.announce();
  }

  leave(): Promise<void> {
    const { joiner, jobs } = this.#parts;
    this.#leaving = true;
    this.out = true;
    return this.#mutex(async () => {
      if (joiner.unreadyReason !== undefined) return;
      await joiner.changes.until(() => jobs.waiting === 0, SEND_WAITING_JOBS_MS);
      await this.#releaseMinions(() => {});
    });
  }

  /** The jobs wait before readiness fails, since some balancers cut connections as soon as it does. */
  async #releaseMinions(failReadiness: () => void): Promise<void> {
    const { session, changes } = this.#parts.joiner;
    const balancerMs = this.#parts.config.brine.cluster.balancer_seconds * 1000;
    const hasOthers = (session?.journal.members.all.length ?? 0) > 0;
    if (session && this.staying > 0) this.#hold(session.subscribers, balancerMs);
    this.#shedding = true;
    await session?.journal.agreed(AGREE_MS);
    failReadiness();
    if (hasOthers && !this.#drained) await changes.pause(balancerMs);
  }

  #riskOfDraining(heard: boolean): string | undefined {
    const { session, unreadyReason } = this.#parts.joiner;
    if (!session || !heard) return `this member cannot see the others: ${unreadyReason ?? "NATS does not answer"}`;
    const { all, gone } = session.journal.members;
    const out = all.filter(({ report }) => report.out || !report.ready).map(({ report }) => report.name);
    const missing = new Set([...out, ...session.journal.late, ...gone.filter((name) => name !== this.#parts.name)]);
    if (missing.size > 0) return `another member is already out: ${[...missing].join(", ")}`;
    return all.length === 0 ? "there is no other member to take the minions" : undefined;
  }

  #hold(total: number, extraMs = 0): void {
    const { holds, config, joiner } = this.#parts;
    holds.begin(total, config.brine.publish.hold_seconds * 1000 + extraMs);
    joiner.session?.journal.announce();
  }

  #reviewSynced(isAlone: boolean): void {
    const { log } = this.#parts;
    if (this.#unsyncedAt !== undefined && this.#everSynced) {
      log.warn({ awayMs: Math.round(performance.now() - this.#unsyncedAt) }, "in step with the cluster again");
    }
    // If the whole cluster was away, its minions are still on their way back.
    if (this.#evicted || (!this.#everSynced && isAlone)) this.#hold(this.expectedSubscribers);
    this.#unsyncedAt = undefined;
    this.#everSynced = true;
    this.#evicted = false;
  }

  #reviewUnsynced(unreadyReason: string | undefined): void {
    const { log, publisher, joiner } = this.#parts;
    const { session } = joiner;
    if (!this.#everSynced || this.#leaving) return;
    if (this.#unsyncedAt === undefined)
      log.error({ reason: unreadyReason }, "out of step with the cluster, and not ready");
    this.#unsyncedAt ??= performance.now();
    const limitMs = session?.connection.link.connected ? EVICT_AFTER_MS.connected : EVICT_AFTER_MS.cutOff;
    if (this.#evicted || performance.now() - this.#unsyncedAt < limitMs) return;
    this.#evicted = true;
    if (session) session.leaderSince = 0;
    log.warn({ subscribers: this.staying }, "closing the minions' connections, so that they find another member");
    void publisher.dropSubscribers();
    void this.#listener?.closeWhenIdle("unavailable", AbortSignal.abort());
  }
}
