import { REPLACING_KEY } from "../auth/secrets.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { Runtime } from "../observability/runtime.js";
import type { Clock } from "../util/clock.js";
import { type Checkpoint, readCheckpoint } from "./delivery/checkpoints.js";
import type { Batch } from "./delivery/entries.js";
import type { ClusterLog } from "./delivery/log.js";
import { DeliverySession } from "./delivery/session.js";
import { LeaderClaim, pickNumber } from "./membership/claims.js";
import { Journal } from "./membership/journal.js";
import type { MemberState, PeerMembers } from "./membership/peers.js";
import type { ReadPosition, Stored, StreamKind, StreamPlace } from "./nats/store.js";
import type { NatsSession } from "./nats/stream.js";
import type { Exchange } from "./replication/exchange.js";
import type { KeyDisk } from "./replication/key-disk.js";
import type { KeyHistory } from "./replication/key-history.js";
import { Rotation } from "./replication/rotation.js";
import type { ClusterSecrets } from "./replication/secrets.js";
import type { SerialMark } from "./replication/serial-mark.js";
import { SharedKeys } from "./replication/shared-keys.js";
import { type SecretEntry, State } from "./replication/state.js";

/** A member is behind if it has not read what the feed held this long ago. */
const FEED_LAG_MS = 10_000;
const VERIFY_MS = 3000;
const LEAVE_MS = 2000;
const AGREE_MS = 5000;
const KEYS_SENT_MS = 60_000;

type Places = Record<StreamKind, StreamPlace>;

export interface SessionHost extends Runtime {
  keys: MinionKeys;
  onRotation(): void;
}

/** The parts of a member that outlast a session. */
export interface MemberParts extends SessionHost {
  name: string;
  healthAt?: string | undefined;
  clock: Clock;
  vault: NatsSession["vault"];
  codec: NatsSession["codec"];
  keyDisk: KeyDisk;
  keyHistory: KeyHistory;
  secrets: Pick<ClusterSecrets, "adopt">;
  jobs: ClusterLog;
  serials: SerialMark;
  publisher: { readonly subscriberCount: number };
  drain: { readonly out: boolean; review(): void };
  newBoot(): string;
  openExchange(
    session: NatsSession & { state: State; boot: string; members(): PeerMembers },
    feed: StreamPlace,
  ): Exchange;
}

/** A member's time in the cluster, from joining until it stops or NATS loses the streams. It then starts another. */
export class ClusterSession {
  /** Names this session to the other members. */
  readonly boot: string;
  readonly state: State;
  readonly keys: SharedKeys;
  readonly rotation: Rotation;
  readonly exchange: Exchange;
  readonly journal: Journal<Batch>;
  readonly claim: LeaderClaim;
  number = 0;
  #left = false;
  #stage: string | undefined = "reading the cluster's keys";
  #feedGoal: { seq: number; dueAt: number } | undefined;
  #wasSynced = false;
  #checkpoint: Checkpoint | undefined;
  readonly #isRolledBack: boolean;
  readonly #delivery: DeliverySession;
  readonly #member: MemberParts;

  static async open(connection: NatsSession, member: MemberParts): Promise<ClusterSession> {
    const { store } = connection;
    const [state, record] = [await store.open("state"), await store.open("record")];
    // Before the journal, which then reaches at least as far.
    const checkpoint = await readCheckpoint(connection, record);
    const places = { state, record, journal: await store.open("journal"), feed: await store.open("feed") };
    const session = new ClusterSession(connection, places, member, await member.serials.isLost(store, places.journal));
    session.#checkpoint = checkpoint;
    return session;
  }

  private constructor(
    readonly connection: NatsSession,
    places: Places,
    member: MemberParts,
    isRolledBack: boolean,
  ) {
    this.#isRolledBack = isRolledBack;
    this.#member = member;
    const { jobs, serials, keyDisk } = member;
    const boot = member.newBoot();
    this.boot = boot;
    const state = new State(connection, places.state, boot);
    this.state = state;
    const announce = (): void => this.journal.announce();
    const members = () => this.journal.members;
    const parts = { ...member, ...connection, state, boot, announce, members };
    this.keys = new SharedKeys(parts);
    this.rotation = new Rotation({
      ...parts,
      journalId: places.journal.id,
      sharedKeys: this.keys,
      peers: () =>
        members()
          .all.map(({ report }) => report.key)
          .filter((key) => key !== undefined),
    });
    this.exchange = member.openExchange(parts, places.feed);
    this.journal = new Journal(places.journal, {
      ...connection,
      boot,
      isNewCluster: places.journal.lastSeq === 0 && keyDisk.mark.read() === "missing",
      state: state.stream,
      feed: this.exchange.feed.stream,
      report: () => this.report,
      takeBatch: () => jobs.take(),
      receiveBatch: (batch, origin) => {
        jobs.receive(batch, origin);
        const isNews = origin.seq > places.journal.lastSeq && jobs.replica.isKnown;
        if (isNews) serials.note(places.journal, this.journal.stream.last as Stored);
      },
      receiveOlderBeat: () => jobs.receiveOlderBeat(),
      loseBatch: () => jobs.lost(),
      review: () => this.#review(),
    });
    this.claim = new LeaderClaim(this.journal);
    const { journal, claim, rotation } = this;
    const isSynced = () => !this.unreadyReason;
    this.#delivery = new DeliverySession({
      ...connection,
      boot,
      jobs,
      journal,
      claim,
      rotation,
      isSynced,
      place: places.record,
    });
  }

  /** Why this member is not synced with the others, if it is not. */
  get unreadyReason(): string | undefined {
    const { journal, exchange } = this;
    if (this.#member.keys.fault) return this.keys.fault;
    if (this.#stage || !journal.hasLease) {
      if (!this.connection.store.connected) return "cut off from NATS: no server of brine.cluster.nats answers";
      const { lastFailure } = this.#stage ? this.state.stream : journal.stream;
      return lastFailure
        ? `JetStream does not answer (${lastFailure})`
        : (this.#stage ?? "behind the cluster's journal");
    }
    if (!journal.introduced || this.number === 0) return "meeting the other members";
    const { olderMember } = this.#delivery;
    if (olderMember !== undefined) return `waiting for ${olderMember}, which runs Brine 0.1, to stop`;
    if (!this.#member.jobs.replica.isKnown) return "starting a new delivery record";
    const goal = this.#feedGoal;
    if (!goal || (exchange.feed.stream.cursor < goal.seq && this.connection.clock.now() >= goal.dueAt)) {
      return `behind the cluster's feed by ${exchange.feed.stream.known - exchange.feed.stream.cursor} entries`;
    }
    return exchange.hasData ? (this.keys.fault ?? exchange.fault) : "copying the minion data from another member";
  }

  get holdReason(): string | undefined {
    return this.rotation.holdsJobs ? REPLACING_KEY : undefined;
  }

  /** The names `inStep` and `dutySince` are those of format 1. */
  get report(): MemberState {
    const { name, healthAt, checks, drain, publisher } = this.#member;
    const { number, exchange } = this;
    const health = { inStep: !this.unreadyReason, ready: checks.readiness().ok, hasData: exchange.hasData };
    const delivery = { out: drain.out, subscribers: publisher.subscriberCount, holds: [], key: this.rotation.report };
    return {
      name,
      healthAt,
      number,
      left: this.#left,
      dutySince: this.claim.since,
      keepsRecord: true,
      ...health,
      ...delivery,
    };
  }

  /** `feedRead` is how far an earlier session got. */
  async start(feedRead: ReadPosition | undefined): Promise<void> {
    const { state, journal, exchange } = this;
    const { ended, log } = this.connection;
    void this.#verifyStreams();
    await exchange.feed.open(feedRead);
    await state.read();
    if (ended.aborted) return;
    this.#stage = "bringing the key folders and the cluster into step";
    await this.keys.start();
    if (ended.aborted) return;
    await this.rotation.start({ distrustKey: this.#isRolledBack });
    if (ended.aborted) return;
    const adopt = (): void => this.#member.secrets.adopt(state.secret as SecretEntry);
    state.on("secret", adopt);
    adopt();
    journal.members.on("joined", ({ report }) => log.info({ member: report.name }, "a member has joined"));
    journal.members.on("gone", ({ report: { name, left, subscribers } }) => {
      // That member can no longer say which minions it gave the AES key.
      this.rotation.holders.complete = false;
      if (left) log.info({ member: name }, "a member has left");
      else log.warn({ member: name, subscribers }, "a member has fallen silent");
    });
    exchange.start({ founded: this.keys.founded, isRolledBack: this.#isRolledBack });
    this.#delivery.start(this.#checkpoint, this.#isRolledBack);
    this.#checkpoint = undefined;
    this.#stage = undefined;
  }

  /** Resolves with whether every member that is ready acts on what the folders here say of these ids. */
  async keysInForce(ids: string[]): Promise<boolean> {
    const { keys, rotation, journal } = this;
    if (!this.connection.store.connected || !(await keys.sent(ids, this.unreadyReason ? AGREE_MS : KEYS_SENT_MS)))
      return false;
    await this.#within(AGREE_MS, rotation.running);
    await this.#within(AGREE_MS, keys.saveMark());
    return !keys.fault && journal.agreed(AGREE_MS);
  }

  /** Tells the others that this member is going, so that they need not wait for its lease to end. */
  async leave(): Promise<void> {
    if (!this.journal.hasLease) return;
    await this.exchange.feed.flushed(LEAVE_MS);
    await this.#within(LEAVE_MS, this.keys.saveMark());
    this.#left = true;
    this.claim.withdraw();
    await this.journal.announced(LEAVE_MS);
  }

  #review(): void {
    const [journal, exchange, member] = [this.journal, this.exchange, this.#member];
    const peers = journal.members.all;
    if (!journal.introduced || this.#left) return;
    exchange.review(peers);
    this.#followFeed();
    const [number, claimedSince] = [this.number, this.claim.since];
    this.number = pickNumber(this.boot, number, peers);
    const synced = !this.unreadyReason;
    this.claim.review({ number: this.number, synced, out: member.drain.out });
    member.drain.review();
    if (synced && !this.#wasSynced) exchange.presence.resend();
    if (this.number !== number || this.claim.since !== claimedSince || synced !== this.#wasSynced) journal.announce();
    this.#wasSynced = synced;
    this.rotation.review();
    this.#delivery.review();
  }

  /** The first goal is due at once: a member that starts is not ready before it has read all that it missed. */
  #followFeed(): void {
    const { cursor, known } = this.exchange.feed.stream;
    this.#feedGoal ??= { seq: known, dueAt: 0 };
    if (cursor >= this.#feedGoal.seq) this.#feedGoal = { seq: known, dueAt: this.connection.clock.now() + FEED_LAG_MS };
  }

  async #within(ms: number, work: Promise<void> | undefined): Promise<void> {
    let cancel!: () => void;
    const timeUp = new Promise<void>((resolve) => {
      cancel = this.connection.clock.after(ms, resolve);
    });
    await Promise.race([work, timeUp]).finally(cancel);
  }

  async #verifyStreams(): Promise<void> {
    const { store, ended, abandon } = this.connection;
    while (!ended.aborted) {
      await this.journal.changes.pause(VERIFY_MS);
      const [state, journal, feed] = [this.state.stream, this.journal.stream, this.exchange.feed.stream];
      const ends = [
        [state.place, state.known],
        [journal.place, journal.known],
        [feed.place, feed.cursor],
      ] as const;
      for (const [place, seq] of ends) {
        if (ended.aborted || !store.connected) break;
        const intact = await store.isIntact(place, seq).catch(() => true);
        if (!intact) abandon(`the NATS stream ${place.name} is gone, or has lost entries`);
      }
      if (ended.aborted || !store.connected) continue;
      if (!(await state.hasLastEntry().catch(() => true))) abandon(`NATS has lost entries of ${state.place.name}`);
    }
  }
}
