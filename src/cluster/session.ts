import { randomBytes } from "node:crypto";
import { REPLACING_KEY } from "../auth/secrets.js";
import type { Presence } from "../fleet/presence.js";
import type { OutgoingJob } from "../jobs/publication.js";
import type { MinionKeys } from "../keys/minion-keys.js";
import type { Runtime } from "../observability/runtime.js";
import type { Leadership } from "../util/leadership.js";
import { pickNumber, reviewDuty } from "./membership/claims.js";
import type { JobHolds } from "./membership/job-holds.js";
import { Journal } from "./membership/journal.js";
import type { MemberState } from "./membership/peers.js";
import { placeStream, type StreamPlace, stillStands } from "./nats/layout.js";
import type { NatsSession } from "./nats/stream.js";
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
/** Such a member rotates after every removal, and jobs wait for that. */
const NO_KEY_REPORT = { removing: false, checked: 0, unfit: 0, fetching: false };

type Places = Record<"state" | "journal" | "feed", StreamPlace>;

export interface SessionHost extends Runtime {
  keys: MinionKeys;
  presence: Presence;
  leadership: Leadership;
  onRotation(): void;
}

/** What outlasts a membership. */
export interface MemberContext {
  readonly host: SessionHost;
  readonly name: string;
  readonly secrets: ClusterSecrets;
  readonly jobs: ClusterJobs;
  readonly replicator: Replicator;
  readonly holds: JobHolds;
  readonly serials: SerialMark;
  readonly out: boolean;
  /** The subscribers that will stay on this member. */
  readonly staying: number;
  /** After every beat that is read. */
  review(): void;
}

/** One spell in the cluster, on one set of streams. If NATS loses those, the member starts another. */
export class Membership {
  readonly boot = randomBytes(8).toString("hex");
  readonly state: State;
  readonly keys: SharedKeys;
  readonly rotation: Rotation;
  readonly exchange: Exchange;
  readonly journal: Journal<OutgoingJob>;
  number = 0;
  dutySince = 0;
  left = false;
  #stage: string | undefined = "reading the cluster's keys";
  #feedGoal: { seq: number; dueAt: number } | undefined;
  #wasInStep = false;
  readonly #places: Places;
  readonly #standing: MemberContext;

  static async find(connection: NatsSession, standing: MemberContext): Promise<Membership> {
    const { link, vault } = connection;
    const place = (kind: keyof Places) => placeStream(link, vault, standing.host.config.brine.cluster, kind);
    const places = { state: await place("state"), journal: await place("journal"), feed: await place("feed") };
    return new Membership(connection, places, standing);
  }

  private constructor(
    readonly connection: NatsSession,
    places: Places,
    standing: MemberContext,
  ) {
    this.#places = places;
    this.#standing = standing;
    const { host, jobs, replicator } = standing;
    const { config } = host;
    const { boot } = this;
    const state = new State(connection, places.state);
    this.state = state;
    const announce = (): void => this.journal.announce();
    this.keys = new SharedKeys(connection, state, host.keys, config.salt.pki_dir, announce);
    this.rotation = new Rotation(connection, {
      config,
      state,
      journalId: places.journal.id,
      accepted: () => host.keys.acceptedIds,
      removing: () => this.keys.removing,
      jobsWait: () => jobs.waiting > 0,
      peers: () => this.journal.members.all.map(({ report }) => report.key ?? NO_KEY_REPORT),
      announce,
      onRotation: host.onRotation,
    });
    const members = () => this.journal.members;
    this.exchange = new Exchange(connection, places.feed, { host, replicator, state, boot, members });
    this.journal = new Journal(connection, places.journal, {
      boot,
      state: state.stream,
      feed: this.exchange.feed.stream,
      report: () => this.report,
      takeJobs: () => (this.#mayWriteJobs ? jobs.take() : []),
      settle: (written) => jobs.settle(written),
      receiveJobs: (received, seq, fresh) => {
        standing.serials.note(places.journal, seq);
        this.rotation.noteJob();
        jobs.receive(received, seq, fresh);
      },
      review: () => this.#review(),
    });
  }

  /** Why this member cannot be sure that it knows what the others know, if it cannot. */
  get unreadyReason(): string | undefined {
    const { journal, exchange } = this;
    if (this.#standing.host.keys.trouble) return this.keys.trouble;
    if (this.#stage || !journal.hasLease) {
      if (!this.connection.link.connected) return "cut off from NATS: no server of brine.cluster.nats answers";
      const { trouble } = this.#stage ? this.state.stream : journal.stream;
      return trouble ? `JetStream does not answer (${trouble})` : (this.#stage ?? "behind the cluster's journal");
    }
    if (!journal.introduced || this.number === 0) return "meeting the other members";
    const goal = this.#feedGoal;
    if (!goal || (exchange.feed.stream.cursor < goal.seq && performance.now() >= goal.dueAt)) {
      return `behind the cluster's feed by ${exchange.feed.stream.known - exchange.feed.stream.cursor} entries`;
    }
    return exchange.hasData ? this.keys.trouble : "copying the minion data from another member";
  }

  get holdReason(): string | undefined {
    const { awaited } = this.#standing.holds;
    if (awaited > 0) return `${this.subscribers} of the cluster's ${awaited} subscribers are back`;
    const { late } = this.journal;
    if (late.length > 0) return `waiting for word from ${late.join(", ")}`;
    return this.rotation.holdsJobs ? REPLACING_KEY : undefined;
  }

  /** On all members. */
  get subscribers(): number {
    return this.journal.members.all.reduce((sum, { report }) => sum + report.subscribers, this.#standing.staying);
  }

  get report(): MemberState {
    const { name, host, out, staying, holds } = this.#standing;
    const { number, dutySince, left } = this;
    const own = {
      name,
      number,
      dutySince,
      left,
      out,
      subscribers: staying,
      holds: holds.active,
      key: this.rotation.report,
    };
    return { ...own, inStep: !this.unreadyReason, ready: host.checks.readiness().ok, hasData: this.exchange.hasData };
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
    const distrustKey = this.#standing.serials.isBeyond(this.#places.journal);
    await this.rotation.start({ distrustKey });
    if (ended.aborted) return;
    if (distrustKey) this.#standing.serials.note(this.#places.journal, 0);
    const adopt = (): void => this.#standing.secrets.adopt(state.secret as SecretEntry);
    state.on("secret", adopt);
    adopt();
    journal.members.on("joined", ({ report }) => log.info({ member: report.name }, "a member is there"));
    journal.members.on("gone", ({ report: { name, left, subscribers } }) => {
      this.rotation.noteMemberGone();
      if (left) log.info({ member: name }, "a member has left");
      else log.warn({ member: name, subscribers }, "a member has fallen silent; its minions miss jobs until they move");
    });
    exchange.start(this.keys);
    journal.start();
    this.#stage = undefined;
  }

  /** Writes a beat now if that would send jobs on their way. */
  offerJobs(): void {
    if (!this.#stage) this.rotation.review();
    if (this.#standing.jobs.unwritten && this.#mayWriteJobs) this.journal.announce();
  }

  get #mayWriteJobs(): boolean {
    return !this.unreadyReason && !this.holdReason;
  }

  #review(): void {
    const [journal, exchange, standing] = [this.journal, this.exchange, this.#standing];
    const peers = journal.members.all;
    for (const { report } of peers) standing.holds.adopt(report.holds);
    if (!journal.introduced) return;
    exchange.review(peers);
    this.#followFeed();
    const before = { number: this.number, dutySince: this.dutySince };
    const self = () => {
      const { number, dutySince } = this;
      return { boot: this.boot, report: { number, dutySince, inStep: !this.unreadyReason, out: standing.out } };
    };
    this.number = pickNumber(self(), peers);
    this.dutySince = reviewDuty(self(), peers, journal.stream.cursor + 1);
    standing.review();
    const inStep = !this.unreadyReason;
    if (inStep && !this.#wasInStep) exchange.retellPresence();
    if (this.number !== before.number || this.dutySince !== before.dutySince || inStep !== this.#wasInStep) {
      journal.announce();
    }
    this.#wasInStep = inStep;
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
        const stands = await stillStands(link, place, cursor).catch(() => true);
        if (!stands) abandon(`the NATS stream ${place.name} is gone, or has lost entries`);
      }
    }
  }
}
