import { randomBytes } from "node:crypto";
import { REPLACING_KEY } from "../auth/secrets.js";
import type { Presence } from "../fleet/presence.js";
import type { OutgoingJob } from "../jobs/publication.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { Runtime } from "../observability/runtime.js";
import type { Leadership } from "../util/leadership.js";
import { pickNumber, reviewLeadership, toClaimant } from "./membership/claims.js";
import type { JobHolds } from "./membership/job-holds.js";
import { Journal } from "./membership/journal.js";
import type { MemberState } from "./membership/peers.js";
import { isIntact, placeStream, type StreamPlace } from "./nats/layout.js";
import type { NatsSession } from "./nats/stream.js";
import type { Vault } from "./nats/vault.js";
import { Exchange } from "./replication/exchange.js";
import type { ClusterJobs } from "./replication/jobs.js";
import type { Replicator } from "./replication/replicator.js";
import { Rotation } from "./replication/rotation.js";
import type { ClusterSecrets } from "./replication/secrets.js";
import type { SerialMark } from "./replication/serial-mark.js";
import { SharedKeys } from "./replication/shared-keys.js";
import { type SecretEntry, State } from "./replication/state.js";

/** A member is behind if it has not read what the feed held this long ago. */
const FEED_LAG_MS = 10_000;
const VERIFY_MS = 3000;
/** For a member of Brine 0.1, which sends no report. It rotates after every removal, and jobs wait for that. */
const NO_KEY_REPORT = { removing: false, checked: 0, unfit: 0, fetching: false };

type Places = Record<"state" | "journal" | "feed", StreamPlace>;

export interface SessionHost extends Runtime {
  keys: MinionKeys;
  presence: Presence;
  leadership: Leadership;
  onRotation(): void;
}

/** The parts of a member that outlast a session. */
export interface MemberParts extends SessionHost {
  name: string;
  vault: Vault;
  secrets: ClusterSecrets;
  jobs: ClusterJobs;
  replicator: Replicator;
  holds: JobHolds;
  serials: SerialMark;
  drain: { readonly out: boolean; readonly staying: number; review(): void };
}

/** A member's time in the cluster, from joining until it stops or NATS loses the streams. It then starts another. */
export class ClusterSession {
  /** Names this session to the other members. */
  readonly boot = randomBytes(8).toString("hex");
  readonly state: State;
  readonly keys: SharedKeys;
  readonly rotation: Rotation;
  readonly exchange: Exchange;
  readonly journal: Journal<OutgoingJob>;
  number = 0;
  leaderSince = 0;
  left = false;
  #stage: string | undefined = "reading the cluster's keys";
  #feedGoal: { seq: number; dueAt: number } | undefined;
  #wasSynced = false;
  readonly #places: Places;
  readonly #member: MemberParts;

  static async open(connection: NatsSession, member: MemberParts): Promise<ClusterSession> {
    const { link, vault } = connection;
    const place = (kind: keyof Places) => placeStream(link, vault, member.config.brine.cluster, kind);
    const places = { state: await place("state"), journal: await place("journal"), feed: await place("feed") };
    return new ClusterSession(connection, places, member);
  }

  private constructor(
    readonly connection: NatsSession,
    places: Places,
    member: MemberParts,
  ) {
    this.#places = places;
    this.#member = member;
    const { jobs, serials } = member;
    const { boot } = this;
    const state = new State(connection, places.state);
    this.state = state;
    const announce = (): void => this.journal.announce();
    const members = () => this.journal.members;
    const parts = { ...member, ...connection, state, boot, announce, members };
    this.keys = new SharedKeys(parts);
    this.rotation = new Rotation({
      ...parts,
      journalId: places.journal.id,
      sharedKeys: this.keys,
      peers: () => members().all.map(({ report }) => report.key ?? NO_KEY_REPORT),
    });
    this.exchange = new Exchange(parts, places.feed);
    this.journal = new Journal(places.journal, {
      ...connection,
      boot,
      state: state.stream,
      feed: this.exchange.feed.stream,
      report: () => this.report,
      takeJobs: () => (this.#mayWriteJobs ? jobs.take() : []),
      settle: (written) => jobs.settle(written),
      receiveJobs: (received, seq, fresh) => {
        serials.note(places.journal, seq);
        this.rotation.holders.noteJob();
        jobs.receive(received, seq, fresh);
      },
      review: () => this.#review(),
    });
  }

  /** Why this member is not synced with the others, if it is not. */
  get unreadyReason(): string | undefined {
    const { journal, exchange } = this;
    if (this.#member.keys.fault) return this.keys.fault;
    if (this.#stage || !journal.hasLease) {
      if (!this.connection.link.connected) return "cut off from NATS: no server of brine.cluster.nats answers";
      const { lastFailure } = this.#stage ? this.state.stream : journal.stream;
      return lastFailure
        ? `JetStream does not answer (${lastFailure})`
        : (this.#stage ?? "behind the cluster's journal");
    }
    if (!journal.introduced || this.number === 0) return "meeting the other members";
    const goal = this.#feedGoal;
    if (!goal || (exchange.feed.stream.cursor < goal.seq && performance.now() >= goal.dueAt)) {
      return `behind the cluster's feed by ${exchange.feed.stream.known - exchange.feed.stream.cursor} entries`;
    }
    return exchange.hasData ? this.keys.fault : "copying the minion data from another member";
  }

  get holdReason(): string | undefined {
    const { awaited } = this.#member.holds;
    if (awaited > 0) return `${this.subscribers} of the cluster's ${awaited} subscribers are back`;
    const { late } = this.journal;
    if (late.length > 0) return `waiting for word from ${late.join(", ")}`;
    return this.rotation.holdsJobs ? REPLACING_KEY : undefined;
  }

  /** The subscribers of all members. */
  get subscribers(): number {
    return this.journal.members.all.reduce((sum, { report }) => sum + report.subscribers, this.#member.drain.staying);
  }

  /** The names `inStep` and `dutySince` are those of format 1. */
  get report(): MemberState {
    const { name, checks, drain, holds } = this.#member;
    const { number, left, exchange } = this;
    const health = { inStep: !this.unreadyReason, ready: checks.readiness().ok, hasData: exchange.hasData };
    const delivery = { out: drain.out, subscribers: drain.staying, holds: holds.active, key: this.rotation.report };
    return { name, number, left, dutySince: this.leaderSince, ...health, ...delivery };
  }

  async start(): Promise<void> {
    const { state, journal, exchange } = this;
    const { ended, log } = this.connection;
    void this.#verifyStreams();
    state.stream.follow(0);
    if (!(await state.stream.reach(state.stream.place.lastSeq))) return;
    this.#stage = "bringing the key folders and the cluster into step";
    await this.keys.start();
    if (ended.aborted) return;
    const distrustKey = this.#member.serials.isBeyond(this.#places.journal);
    await this.rotation.start({ distrustKey });
    if (ended.aborted) return;
    if (distrustKey) this.#member.serials.note(this.#places.journal, 0);
    const adopt = (): void => this.#member.secrets.adopt(state.secret as SecretEntry);
    state.on("secret", adopt);
    adopt();
    journal.members.on("joined", ({ report }) => log.info({ member: report.name }, "a member has joined"));
    journal.members.on("gone", ({ report: { name, left, subscribers } }) => {
      // That member can no longer say which minions it gave the AES key.
      this.rotation.holders.complete = false;
      if (left) log.info({ member: name }, "a member has left");
      else log.warn({ member: name, subscribers }, "a member has fallen silent; its minions miss jobs until they move");
    });
    exchange.start(this.keys);
    journal.start();
    this.#stage = undefined;
  }

  /** Writes a beat now if it could carry waiting jobs. */
  offerJobs(): void {
    if (!this.#stage) this.rotation.review();
    if (this.#member.jobs.unwritten && this.#mayWriteJobs) this.journal.announce();
  }

  get #mayWriteJobs(): boolean {
    return !this.unreadyReason && !this.holdReason;
  }

  #review(): void {
    const [journal, exchange, member] = [this.journal, this.exchange, this.#member];
    const peers = journal.members.all;
    for (const { report } of peers) member.holds.adopt(report.holds);
    if (!journal.introduced) return;
    exchange.review(peers);
    this.#followFeed();
    const { boot, number, leaderSince } = this;
    const others = peers.map(toClaimant);
    const self = { boot, number, leaderSince, out: member.drain.out };
    this.number = pickNumber(self, others);
    const claimant = { ...self, number: this.number, synced: !this.unreadyReason };
    this.leaderSince = reviewLeadership(claimant, others, journal.stream.cursor + 1);
    member.drain.review();
    const synced = !this.unreadyReason;
    if (synced && !this.#wasSynced) exchange.resendPresence();
    if (this.number !== number || this.leaderSince !== leaderSince || synced !== this.#wasSynced) journal.announce();
    this.#wasSynced = synced;
    this.offerJobs();
  }

  /** The first goal is due at once: a member that starts is not ready before it has read all that it missed. */
  #followFeed(): void {
    const { cursor, known } = this.exchange.feed.stream;
    this.#feedGoal ??= { seq: known, dueAt: 0 };
    if (cursor >= this.#feedGoal.seq) this.#feedGoal = { seq: known, dueAt: performance.now() + FEED_LAG_MS };
  }

  async #verifyStreams(): Promise<void> {
    const { link, ended, abandon } = this.connection;
    while (!ended.aborted) {
      await this.journal.changes.pause(VERIFY_MS);
      for (const { place, cursor } of [this.state.stream, this.journal.stream, this.exchange.feed.stream]) {
        if (ended.aborted || !link.connected) break;
        const intact = await isIntact(link, place, cursor).catch(() => true);
        if (!intact) abandon(`the NATS stream ${place.name} is gone, or has lost entries`);
      }
    }
  }
}
