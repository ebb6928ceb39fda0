import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { ConnectionOptions } from "@nats-io/transport-node";
import type { Algorithms } from "../auth/algorithms.js";
import { SessionFiles } from "../auth/session-files.js";
import { newJid } from "../jobs/jid.js";
import type { JobRecord, JobSender, OutgoingJob, PublicationParts, Undelivered } from "../jobs/publication.js";
import { catchUpOnKeys } from "../keys/upkeep.js";
import { throttled } from "../observability/log.js";
import { StateFile } from "../os/state-file.js";
import type { SharedChange } from "../requests/commands.js";
import type { ClusterGate } from "../requests/dispatch.js";
import type { Requester } from "../transport/request/connection.js";
import type { RequestListener } from "../transport/request/listener.js";
import { Condition } from "../util/condition.js";
import { BrineError, errorMessage } from "../util/errors.js";
import type { Packable } from "../wire/codec.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { DrainCoordinator } from "./drain-coordinator.js";
import { reportClusterHealth } from "./health.js";
import { JobHolds } from "./membership/job-holds.js";
import type { MemberContext, SessionHost } from "./session.js";
import { Membership } from "./session.js";
import { connectionOptions, describeFailure, Link } from "./nats/link.js";
import { Vault } from "./nats/vault.js";
import { ClusterJobs } from "./replication/jobs.js";
import type { ReplicatorParts } from "./replication/replicator.js";
import { Replicator } from "./replication/replicator.js";
import { ClusterSecrets } from "./replication/secrets.js";
import { SerialMark } from "./replication/serial-mark.js";

const REJOIN_MS = 1000;
const REVIEW_MS = 250;
const KEYS_SENT_MS = 60_000;
const AGREE_MS = 5000;
const FAREWELL_MS = 2000;
/** How long a reply waits for NATS: below the 5 s after which a minion may ask again. */
const SHARE_MS = 3000;

interface MemberHost extends SessionHost, ReplicatorParts, PublicationParts {
  algorithms: Algorithms;
  /** How many subscribers the cluster had before this start. */
  awaitedSubscribers: number;
}

/** A master that is one of several. It starts without NATS too, and is not ready until it is in step with the rest. */
export class Member implements JobSender, ClusterGate, MemberContext {
  readonly name: string;
  readonly secrets: ClusterSecrets;
  readonly jobs: ClusterJobs;
  readonly replicator: Replicator;
  readonly holds = new JobHolds();
  readonly serials: SerialMark;
  readonly minionsMaySubscribeElsewhere = true;
  membership: Membership | undefined;
  readonly #closed = new AbortController();
  readonly changes = new Condition(this.#closed.signal);
  readonly #drainCoordinator: DrainCoordinator;
  readonly #vault: Vault;
  readonly #options: ConnectionOptions;
  #trouble = "connecting to NATS";
  #stopping = false;
  #nextLook: Promise<unknown> | undefined;

  constructor(readonly host: MemberHost) {
    const { config, keys, known, masterKey, log } = host;
    const { cachedir, ret_port } = config.salt;
    this.name = config.brine.cluster.member ?? `${hostname()}:${ret_port}`;
    this.#options = { ...connectionOptions(config), name: `brine ${this.name}` };
    this.#vault = new Vault(masterKey.privateKey);
    this.secrets = new ClusterSecrets(this.#vault, host.algorithms.cipher, known, () => this.membership?.rotation);
    const whyWaiting = () => this.unreadyReason ?? this.holdReason ?? "jobs came faster than NATS took them";
    this.jobs = new ClusterJobs(host, this.secrets, this.name, whyWaiting);
    this.replicator = new Replicator(host, (news) => this.membership?.exchange.send(news));
    this.serials = new SerialMark(cachedir, log);
    this.#drainCoordinator = new DrainCoordinator(this);

    // Keys from its time alone would know nothing of later removals if this master ran alone again.
    new StateFile(cachedir, "shared-key").remove();
    new SessionFiles(cachedir, 0, host.algorithms.cipher, log).dropAllBut(new Set());
    const outdated = () => known.outdated((id) => keys.accepted(id));
    known.open(keys.loaded ? outdated() : []);
    keys.once("loaded", () => {
      for (const id of outdated()) known.forget(id);
    });
    keys.guard.takesOlderCopies = true;
    keys.on("revoked", ({ id }) => known.forget(id));
  }

  get unreadyReason(): string | undefined {
    return this.membership ? this.membership.unreadyReason : this.#trouble;
  }

  get objection(): string | undefined {
    if (this.#stopping) return "this master is stopping; use another member of the cluster";
    const { unreadyReason } = this;
    return unreadyReason && `this master is not in step with its cluster: ${unreadyReason}`;
  }

  get holdReason(): string | undefined {
    return this.membership?.holdReason ?? this.host.publisher.holdReason;
  }

  get expectedSubscribers(): number {
    return this.#drainCoordinator.expectedSubscribers;
  }

  get out(): boolean {
    return this.#drainCoordinator.out;
  }

  get staying(): number {
    return this.#drainCoordinator.staying;
  }

  /** Rejects for what waiting cannot cure, such as another master key. */
  async start(listener: RequestListener): Promise<void> {
    const { signal } = this.#closed;
    reportClusterHealth(this.host, this);
    this.replicator.start(signal);
    this.#drainCoordinator.start(listener);
    const timer = setInterval(() => this.review(), REVIEW_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
    await new Promise<void>((resolve, reject) => void this.#keepJoining(resolve, reject));
  }

  review(): void {
    this.#drainCoordinator.review();
    this.changes.notify();
  }

  newJid(): string {
    return newJid(this.host.config.salt.unique_jid, this.membership?.number ?? 0);
  }

  send(job: OutgoingJob, record: JobRecord): Promise<Undelivered | undefined> {
    catchUpOnKeys(this.host, this.secrets);
    this.membership?.exchange.send({ kind: "job", job: record });
    const failure = this.jobs.add(job);
    this.membership?.offerJobs();
    return failure;
  }

  shareReturn(jid: string, id: string, event: Buffer): void {
    this.membership?.exchange.send({ kind: "return", jid, id, event });
  }

  awaitSync(peer: Requester): Promise<void> | undefined {
    return this.unreadyReason === undefined ? undefined : this.#waitForStep(peer);
  }

  awaitShared(change: SharedChange, id: string, reply: Packable): Promise<unknown> | undefined {
    if (change === "removed-key") return this.keysInForce([id]);
    if (change === "new-key") return this.membership?.keys.sent([id], SHARE_MS);
    if (change === "token") {
      const token = Fields.parse(pack(reply))?.text("token");
      if (token === undefined) return undefined;
      // Salt 3008 adds a suffix to the name of the file.
      for (const name of [token, `${token}.p`]) this.replicator.folders.tokens.look(name);
    }
    return this.membership?.exchange.feed.flushed(SHARE_MS);
  }

  async keysInForce(ids: string[]): Promise<void> {
    const { membership } = this;
    const mayWait = membership?.connection.link.connected === true;
    if (mayWait && (await membership.keys.sent(ids, this.unreadyReason ? AGREE_MS : KEYS_SENT_MS))) {
      await Promise.race([membership.rotation.settled(), sleep(AGREE_MS, undefined, { ref: false })]);
      if (!membership.keys.trouble && (await membership.journal.agreed(AGREE_MS))) return;
    }
    const why = this.unreadyReason ?? "NATS is slow";
    throw new BrineError("CLUSTER_NOT_IN_STEP", `the keys are changed here, but other members may not know: ${why}`);
  }

  drain(force: boolean, failReadiness: () => void): Promise<void> {
    return this.#drainCoordinator.drain(force, failReadiness);
  }

  resume(): void {
    this.#drainCoordinator.resume();
  }

  async leave(): Promise<void> {
    this.#stopping = true;
    await this.#drainCoordinator.leave();
    this.jobs.portIsClosed = true;
  }

  async close(): Promise<void> {
    const { membership } = this;
    this.jobs.refuseWaiting();
    // The reports of those jobs go out with the rest.
    await sleep(0);
    if (membership?.journal.hasLease) {
      await membership.exchange.feed.flushed(FAREWELL_MS);
      await Promise.race([membership.keys.saveMark(), sleep(FAREWELL_MS, undefined, { ref: false })]);
      membership.left = true;
      await membership.journal.announced(FAREWELL_MS);
    }
    this.serials.save();
    this.#closed.abort();
    await sleep(0);
  }

  /** Thousands of requests may wait, so they share one look at the state for each change. */
  async #waitForStep(peer: Requester): Promise<void> {
    while (this.unreadyReason !== undefined && !peer.closed && !this.#closed.signal.aborted) {
      this.#nextLook ??= this.changes
        .until(() => this.unreadyReason === undefined, REJOIN_MS)
        .finally(() => {
          this.#nextLook = undefined;
        });
      await this.#nextLook;
    }
    if (this.unreadyReason !== undefined) peer.close("unavailable");
  }

  async #keepJoining(firstTried: () => void, refused: (error: BrineError) => void): Promise<void> {
    const logFailure = throttled(this.host.log, "error");
    for (let isFirst = true; !this.#closed.signal.aborted; isFirst = false) {
      try {
        const { trouble } = this.host.keys;
        this.#trouble = trouble?.message ?? (await this.#takePart(firstTried));
        if (!trouble && !this.#closed.signal.aborted)
          this.host.log.error({ reason: this.#trouble }, "joining the cluster anew");
      } catch (error) {
        if (isFirst && error instanceof BrineError) return refused(error);
        const code = error instanceof BrineError ? ` [${error.code}]` : "";
        this.#trouble = `cannot join through NATS: ${describeFailure(error)}${code}`;
        if (!this.#closed.signal.aborted) logFailure(code, { reason: this.#trouble }, "cannot join the cluster");
      }
      firstTried();
      await this.changes.pause(REJOIN_MS);
    }
  }

  /** Resolves, with the reason, when the membership is over. */
  async #takePart(onFound: () => void): Promise<string> {
    const { log } = this.host;
    const link = await Link.open(this.#options, log);
    const end = new AbortController();
    const ended = end.signal;
    setMaxListeners(0, ended);
    const abandon = (reason: string): void => end.abort(reason);
    const onClosed = (): void => abandon("the master is stopping");
    this.#closed.signal.addEventListener("abort", onClosed, { signal: ended });
    if (this.#closed.signal.aborted) onClosed();
    void link.nats.closed().then((error) => abandon(`NATS closed the connection: ${errorMessage(error)}`));
    try {
      this.membership = await Membership.find({ link, vault: this.#vault, log, ended, abandon }, this);
      onFound();
      await this.membership.start();
      await new Condition(ended).until(() => false);
      return String(ended.reason);
    } finally {
      end.abort("it could not start");
      this.membership = undefined;
      this.jobs.giveUpInFlight();
      await link.nats.close();
    }
  }
}
