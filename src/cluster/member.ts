import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Algorithms } from "../auth/algorithms.js";
import { SessionFiles } from "../auth/session-files.js";
import type { WholeData } from "../events/bus.js";
import type { ServiceEvents } from "../events/start-services.js";
import type { Presence } from "../fleet/presence.js";
import { newJid } from "../jobs/jid.js";
import { type JobSender, type PublicationParts, publicationOf } from "../jobs/publication.js";
import { catchUpOnKeys } from "../keys/upkeep.js";
import { StateFile } from "../os/state-file.js";
import type { SharedChange } from "../requests/commands.js";
import type { ClusterGate } from "../requests/dispatch.js";
import type { Requester } from "../transport/request/connection.js";
import type { RequestListener } from "../transport/request/listener.js";
import { systemClock as clock } from "../util/clock.js";
import { BrineError } from "../util/errors.js";
import type { Leadership } from "../util/leadership.js";
import { type Packable, pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { ClusterLog } from "./delivery/log.js";
import { dropLoneRecord } from "./delivery/lone-record.js";
import { DrainCoordinator } from "./drain-coordinator.js";
import { reportClusterHealth } from "./health.js";
import { Joiner } from "./joiner.js";
import { healthAddress, noPeerIsReady } from "./membership/peer-health.js";
import { connectionOptions, Link } from "./nats/link.js";
import { msgpack } from "./nats/messages.js";
import { Vault } from "./nats/vault.js";
import { Drift } from "./replication/drift.js";
import { Exchange } from "./replication/exchange.js";
import { KeyDisk } from "./replication/key-disk.js";
import { KeyHistory } from "./replication/key-history.js";
import type { RootDigests } from "./replication/manifests.js";
import { Outbox } from "./replication/outbox.js";
import { contentBytes, Replicator, type ReplicatorParts, type Update } from "./replication/replicator.js";
import { ClusterSecrets } from "./replication/secrets.js";
import { SerialMark } from "./replication/serial-mark.js";
import type { MemberParts, SessionHost } from "./session.js";

/** How often a request that waits for the cluster checks whether its connection has closed. */
const RECHECK_MS = 1000;
/** How long a reply waits for NATS: below the 5 s after which a minion may ask again. */
const SHARE_MS = 3000;

const newBoot = (): string => randomBytes(8).toString("hex");

interface MemberHost extends SessionHost, ReplicatorParts, PublicationParts {
  algorithms: Algorithms;
  presence: Presence;
  leadership: Leadership;
}

/** A master that is one of several. It starts without NATS too, and is not ready until it is synced with the others. */
export class Member implements JobSender, ClusterGate {
  readonly secrets: ClusterSecrets;
  readonly delivery: ClusterLog;
  readonly #joiner: Joiner;
  readonly #parts: MemberHost &
    MemberParts & { drain: DrainCoordinator; replicator: Replicator; outbox: Outbox<Update>; drift: Drift };
  readonly #send: (update: Update) => void;
  #services: ServiceEvents | undefined;
  #stopping = false;
  readonly #nextChecks: Partial<Record<"sync" | "room", Promise<unknown>>> = {};

  constructor(host: MemberHost) {
    const { config, keys, known, masterKey, algorithms, log } = host;
    const { cachedir, ret_port } = config.salt;
    const name = config.brine.cluster.member ?? `${hostname()}:${ret_port}`;
    const vault = new Vault(masterKey.privateKey);
    const options = { ...connectionOptions(config), name: `brine ${name}` };
    const joiner = new Joiner(() => Link.connect(options, { config, log, vault }), clock);
    this.#joiner = joiner;
    const rotation = () => joiner.session?.rotation;
    const secrets = new ClusterSecrets({ vault, known, cipher: algorithms.cipher, rotation });
    const whySlow = () =>
      joiner.session?.journal.reconnection.isAnswered
        ? "jobs came faster than NATS took them"
        : "a member has not answered since this one reconnected to NATS";
    const whyWaiting = () => joiner.unreadyReason ?? this.holdReason ?? whySlow();
    const isOutOfSync = () => joiner.unreadyReason !== undefined;
    const outbox = new Outbox<Update>({ ...host, isOutOfSync });
    const send = (update: Update): void => {
      if ((update.kind === "return" || update.kind === "event") && isOutOfSync()) update.isUnchecked = true;
      joiner.session?.exchange.noteChange(update);
      outbox.add(update, contentBytes(update));
    };
    this.#send = send;
    const drift = new Drift({
      ...{ ...host, name },
      send: (item, bytes) => isOutOfSync() || joiner.session?.exchange.feed.send(item, bytes),
      isPresent: (boot) => joiner.session?.journal.members.has(boot) === true,
    });
    const jobs = new ClusterLog({
      ...{ ...host, clock, secrets, whyWaiting },
      publicationOf: (job, nextSerial) => publicationOf(host, job, secrets, nextSerial),
      prepareJob(job) {
        catchUpOnKeys(host, secrets);
        send({ kind: "job", job });
      },
      shareOutcome: (jid, line) => send({ kind: "outcome", jid, line }),
    });
    this.delivery = jobs.once("opened", () => dropLoneRecord(host));
    host.presence.subscribedElsewhere = jobs.subscribedElsewhere;
    const parts = { ...host, name, clock, vault, codec: msgpack, secrets, jobs, keyDisk: new KeyDisk(keys) };
    const serials = new SerialMark(new StateFile(cachedir, "cluster-serial"), parts);
    const replicator = new Replicator({ ...host, send });
    const openExchange: MemberParts["openExchange"] = (session, feed) =>
      new Exchange({ ...host, ...session, name, replicator, outbox, drift, services: () => this.#services }, feed);
    const healthAt = healthAddress(config);
    this.#parts = {
      ...parts,
      healthAt,
      serials,
      keyHistory: new KeyHistory(parts),
      replicator,
      outbox,
      drift,
      openExchange,
      newBoot,
      drain: new DrainCoordinator({ ...parts, joiner, noPeerIsReady: (peers) => noPeerIsReady(peers, healthAt) }),
    };
    this.secrets = secrets;
    const isLive = (other: string) => joiner.session?.journal.members.all.some(({ report }) => report.name === other);
    host.fleet.members = { own: name, isLive: (other) => isLive(other) === true };

    // Keys left from running alone must not be used if this master runs alone again: they miss all later removals.
    new StateFile(cachedir, "shared-key").remove();
    new SessionFiles(host).dropAllBut(new Set());
    known.open(known.outdated(keys));
    keys.once("loaded", () => {
      for (const id of known.outdated(keys)) known.forget(id);
    });
    keys.guard.takesOlderCopies = true;
    keys.on("revoked", ({ id }) => known.forget(id));
  }

  get refusalReason(): string | undefined {
    if (this.#stopping) return "this master is stopping; use another member of the cluster";
    const { unreadyReason } = this.#joiner;
    return unreadyReason && `this master is not in step with its cluster: ${unreadyReason}`;
  }

  get holdReason(): string | undefined {
    return this.#joiner.session?.holdReason;
  }

  /** Rejects for what waiting cannot cure, such as another master key. */
  async start(listener: RequestListener): Promise<void> {
    const [parts, joiner] = [this.#parts, this.#joiner];
    reportClusterHealth(parts, joiner);
    parts.replicator.start(joiner.closed.signal);
    parts.drain.start(listener);
    await new Promise<void>((resolve, reject) => void joiner.run(parts, resolve).catch(reject));
  }

  newJid(): string {
    return newJid(this.#parts.config.salt.unique_jid, this.#joiner.session?.number ?? 0);
  }

  shareReturn(jid: string, id: string, event: WholeData, syndic?: string): void {
    this.#send({ kind: "return", jid, id, event: event.bytes(), syndic });
  }

  feedServices(services: ServiceEvents): void {
    this.#services = services;
  }

  watchDrift(roots: RootDigests): void {
    this.#parts.drift.start(roots);
  }

  awaitSync(peer: Requester, isForOutbox?: () => boolean): Promise<void> | undefined {
    const { outbox, keys } = this.#parts;
    if (this.#joiner.unreadyReason === undefined && outbox.hasRoom) return undefined;
    if (isForOutbox?.() && !keys.fault) return outbox.hasRoom ? undefined : this.#waitFor(peer, "room");
    return this.#joiner.unreadyReason === undefined ? undefined : this.#waitFor(peer, "sync");
  }

  awaitShared(change: SharedChange, id: string, reply: Packable, peer: Requester): Promise<unknown> | undefined {
    if (change === "removed-key") return this.keysInForce([id]);
    if (change === "new-key") {
      return Promise.all([this.#joiner.session?.keys.sent([id], SHARE_MS), this.delivery.signInRecorded(id)]);
    }
    if (change === "token") {
      const token = Fields.parse(pack(reply))?.text("token");
      if (token === undefined) return undefined;
      // Salt 3008 adds a suffix to the name of the file.
      for (const name of [token, `${token}.p`]) this.#parts.replicator.folders.tokens.check(name);
    }
    // Any reply would pass for an acknowledgement. Without one, the minion asks again.
    return this.#parts.outbox.secured()?.then((isSafe) => isSafe || peer.close("unavailable"));
  }

  async keysInForce(ids: string[]): Promise<void> {
    if (await this.#joiner.session?.keysInForce(ids)) return;
    const why = this.#joiner.unreadyReason ?? "NATS is slow";
    throw new BrineError("CLUSTER_NOT_IN_STEP", `the keys are changed here, but other members may not know: ${why}`);
  }

  drain(force: boolean, failReadiness: () => void): Promise<void> {
    return this.#parts.drain.drain(force, failReadiness);
  }

  resume(): void {
    this.#parts.drain.resume();
  }

  async leave(): Promise<void> {
    this.#stopping = true;
    await this.#parts.drain.leave();
  }

  async close(): Promise<void> {
    this.#parts.jobs.refuseWaiting();
    // Lets the events that report those jobs reach the feed before it is flushed.
    await sleep(0);
    await this.#joiner.session?.leave();
    this.#parts.serials.save();
    this.#joiner.closed.abort();
    await this.#parts.outbox.close();
    // It waits for the keys to be flushed, which takes long after a whole fleet's were written.
    await Promise.race([this.#parts.keyHistory.save(), sleep(SHARE_MS, undefined, { ref: false })]);
    await sleep(0);
  }

  /** Thousands of requests may wait, so they share one check of the state for each change. */
  async #waitFor(peer: Requester, what: "sync" | "room"): Promise<void> {
    const { changes, closed } = this.#joiner;
    const isMet = () => (what === "room" ? this.#parts.outbox.hasRoom : this.#joiner.unreadyReason === undefined);
    while (!isMet() && !peer.closed && !closed.signal.aborted) {
      this.#nextChecks[what] ??= changes.until(isMet, RECHECK_MS).finally(() => delete this.#nextChecks[what]);
      await this.#nextChecks[what];
    }
    if (!isMet()) peer.close("unavailable");
  }
}
