import pLimit from "p-limit";
import type { Runtime } from "../observability/runtime.js";
import type { PublishPort } from "../transport/publish/port.js";
import type { RequestListener } from "../transport/request/listener.js";
import { type Clock, every } from "../util/clock.js";
import { BrineError } from "../util/errors.js";
import type { Leadership } from "../util/leadership.js";
import type { ClusterLog } from "./delivery/log.js";
import type { Joiner } from "./joiner.js";

const AGREE_MS = 3000;
const FINISH_REQUESTS_MS = 10_000;
const SEND_WAITING_JOBS_MS = 8000;
const REVIEW_MS = 250;
/** How long a member stays unsynced before it disconnects its minions. Electing a leader takes NATS up to 9 s. */
const EVICT_AFTER_MS = { cutOff: 2000, connected: 11_000 };
/** While no member is ready, the balancer sends minions to any. They must not stay on one that remains cut off. */
const EVICT_AGAIN_MS = 30_000;
const ASK_PEERS_MS = 1000;

interface Parts extends Pick<Runtime, "config" | "log"> {
  name: string;
  joiner: Joiner;
  clock: Clock;
  publisher: Pick<PublishPort, "subscriberCount" | "dropSubscribers">;
  leadership: Leadership;
  /** Asks the health ports at these addresses. */
  noPeerIsReady?(addresses: (string | undefined)[]): Promise<boolean>;
  jobs: Pick<ClusterLog, "waiting" | "release" | "resume">;
}

/** Moves minions to other members when this one drains, stops or loses the cluster. */
export class DrainCoordinator {
  /** It is draining or stopping. */
  out = false;
  #drained = false;
  #leaving = false;
  readonly #mutex = pLimit(1);
  #unsyncedAt: number | undefined;
  #everSynced = false;
  #nextCheckAt = 0;
  #allUnreadyAt = 0;
  #peerAddresses: (string | undefined)[] = [];
  #listener: Pick<RequestListener, "closeWhenIdle"> | undefined;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  start(listener: Pick<RequestListener, "closeWhenIdle">): void {
    this.#listener = listener;
    const { clock, joiner } = this.#parts;
    every(clock, REVIEW_MS, joiner.closed.signal, () => this.review());
  }

  review(): void {
    const { joiner, leadership } = this.#parts;
    const { session, unreadyReason } = joiner;
    if (unreadyReason === undefined) this.#reviewSynced();
    else this.#reviewUnsynced(unreadyReason);
    leadership.set(session?.claim.leads ?? false, () => !session?.claim.leads);
    joiner.changes.notify();
  }

  drain(force: boolean, failReadiness: () => void): Promise<void> {
    return this.#mutex(async () => {
      const { publisher, joiner, jobs } = this.#parts;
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
      if (!this.#leaving) jobs.resume();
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

  /** Fails readiness, gives the balancer time to notice, and then stops writing jobs to the minions here. */
  async #releaseMinions(failReadiness: () => void): Promise<void> {
    const { session, changes } = this.#parts.joiner;
    const balancerMs = this.#parts.config.brine.cluster.balancer_seconds * 1000;
    const hasOthers = (session?.journal.members.all.length ?? 0) > 0;
    await session?.journal.agreed(AGREE_MS);
    failReadiness();
    if (hasOthers && !this.#drained) await changes.pause(balancerMs);
    await this.#parts.jobs.release();
  }

  #riskOfDraining(heard: boolean): string | undefined {
    const { session, unreadyReason } = this.#parts.joiner;
    if (!session || !heard) return `this member cannot see the others: ${unreadyReason ?? "NATS does not answer"}`;
    const { all, gone } = session.journal.members;
    const out = all.filter(({ report }) => report.out || !report.ready).map(({ report }) => report.name);
    const missing = new Set([...out, ...gone.filter((name) => name !== this.#parts.name)]);
    if (missing.size > 0) return `another member is already out: ${[...missing].join(", ")}`;
    return all.length === 0 ? "there is no other member to take the minions" : undefined;
  }

  #reviewSynced(): void {
    const { log, clock } = this.#parts;
    if (this.#unsyncedAt !== undefined && this.#everSynced) {
      log.warn({ awayMs: Math.round(clock.now() - this.#unsyncedAt) }, "in step with the cluster again");
    }
    this.#unsyncedAt = undefined;
    this.#everSynced = true;
    if (this.#nextCheckAt < Infinity) this.#nextCheckAt = 0;
    this.#peerAddresses = this.#parts.joiner.session?.journal.members.all.map(({ report }) => report.healthAt) ?? [];
  }

  #reviewUnsynced(unreadyReason: string | undefined): void {
    const { log, clock } = this.#parts;
    if (!this.#everSynced || this.#leaving) return;
    if (this.#unsyncedAt === undefined)
      log.error({ reason: unreadyReason }, "out of step with the cluster, and not ready");
    this.#unsyncedAt ??= clock.now();
    if (clock.now() >= this.#nextCheckAt) void this.#evictIfOfUse();
  }

  /** A 3007.17 or 3008 minion whose publish connection closes sends no return until it has signed in again. */
  async #evictIfOfUse(): Promise<void> {
    const { log, clock, publisher, joiner, noPeerIsReady } = this.#parts;
    this.#nextCheckAt = Infinity;
    if (await noPeerIsReady?.(this.#peerAddresses)) this.#allUnreadyAt = clock.now();
    this.#nextCheckAt = clock.now() + ASK_PEERS_MS;
    const { session } = joiner;
    const limitMs = session?.connection.store.connected ? EVICT_AFTER_MS.connected : EVICT_AFTER_MS.cutOff;
    if (this.#leaving || clock.now() - Math.max(this.#unsyncedAt ?? Infinity, this.#allUnreadyAt) < limitMs) return;
    this.#nextCheckAt = clock.now() + EVICT_AGAIN_MS;
    session?.claim.withdraw();
    log.warn(
      { subscribers: publisher.subscriberCount },
      "closing the minions' connections, so that they find another member",
    );
    void publisher.dropSubscribers();
    void this.#listener?.closeWhenIdle("unavailable", AbortSignal.abort());
  }
}
