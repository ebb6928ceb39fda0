import { setTimeout as sleep } from "node:timers/promises";
import type { ServiceEvents } from "../../events/start-services.js";
import type { Presence } from "../../fleet/presence.js";
import { type Attempt, attempting } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import type { Leadership } from "../../util/leadership.js";
import type { PeerMember, PeerMembers } from "../membership/peers.js";
import type { StreamPlace } from "../nats/store.js";
import type { NatsSession } from "../nats/stream.js";
import type { Drift, DriftItem } from "./drift.js";
import { Feed, type ParcelSource, type Source } from "./feed.js";
import { Handover } from "./handover.js";
import { dropCounter, type Outbox, type Parcel, STALE_MS } from "./outbox.js";
import {
  contentBytes,
  type Fact,
  isFact,
  isReplaceable,
  type Replicator,
  subjectOf,
  type Update,
} from "./replicator.js";
import { type PresenceItem, SharedPresence } from "./shared-presence.js";
import type { State } from "./state.js";

/** A minion may have moved to another member in this time, and sent newer data there. */
const LATE_MS = 2000;
const COPY_STEP = { facts: 200, bytes: 4 * 1024 * 1024 };
const COPY_RETRY_MS = 5000;
const COPY_FLUSH_MS = 30_000;
/** In place of a boot: the member that founded the cluster gives all others what it knows. */
const EVERYONE = "*";

type Item =
  // Brine 0.1 wrote its updates as items.
  | Update
  | DriftItem
  | PresenceItem
  | { kind: "want"; from: string }
  | { kind: "copy"; for: string; fact: Fact }
  | { kind: "copied"; for: string };

interface Parts extends NatsSession, Pick<Runtime, "config" | "metrics"> {
  presence: Presence;
  leadership: Leadership;
  replicator: Replicator;
  outbox: Outbox<Update>;
  drift: Pick<Drift, "receive">;
  services(): ServiceEvents | undefined;
  name: string;
  state: State;
  boot: string;
  members(): PeerMembers;
}

/** This member's end of the feed: updates, presence, and copies of the minion data for a member that lacks them. */
export class Exchange {
  readonly feed: Feed<Item>;
  readonly presence: SharedPresence;
  hasData = false;
  /** While a copy is awaited: who was asked, and the facts that have changed since, of which the copy may be older. */
  #wanting: { donor?: string; changed: Set<string> } | undefined;
  /** The end of a feed that NATS has cut short. It may have lost the leader's word that it took the events before. */
  #doubtedUntil = 0;
  readonly #handover: Handover;
  readonly #tryApply: Attempt;
  readonly #parts: Parts;

  constructor(parts: Parts, place: StreamPlace) {
    this.#parts = parts;
    this.#handover = new Handover(parts);
    this.presence = new SharedPresence(parts);
    this.#tryApply = attempting(parts.log, "could not take in what another member sent");
    this.feed = new Feed<Item>(place, {
      ...parts,
      state: parts.state.stream,
      handover: this.#handover,
      receive: (item, from) => this.#tryApply(() => this.#receive(item, from)),
      receiveParcel: (parcel, from) => this.#receiveParcel(parcel, from),
      missedSome: () => this.#noteGap(),
    });
  }

  get fault(): string | undefined {
    return this.feed.fault;
  }

  start({ founded, isRolledBack }: { founded: boolean; isRolledBack: boolean }): void {
    if (isRolledBack || this.feed.hasLostEnd) this.#doubtedUntil = this.feed.stream.place.lastSeq;
    this.hasData = true;
    if (!this.feed.start()) this.#wantCopy();
    void this.feed.keepMark(() => this.hasData);
    if (founded) void this.#giveCopy(EVERYONE);
    else this.#parts.replicator.resendSightings();
    this.presence.start((item) => this.feed.send(item, (item.came.length + item.went.length) * 32));
  }

  /** A copy that is on its way may be older than this. */
  noteChange(update: Update): void {
    if (this.#wanting && isFact(update)) this.#wanting.changed.add(subjectOf(update));
  }

  /** Asks a member for the data if that is due. If no member has it, this member goes on with its own. */
  review(peers: readonly PeerMember[]): void {
    this.feed.noteMembersKnown();
    this.#handover.review();
    const wanting = this.#wanting;
    const { cursor, place } = this.feed.stream;
    if (!wanting || cursor < place.lastSeq || peers.some(({ boot }) => boot === wanting.donor)) return;
    wanting.donor = peers.find(({ report }) => report.hasData)?.boot;
    wanting.changed.clear();
    if (wanting.donor) this.feed.send({ kind: "want", from: wanting.donor });
    else this.#gotData();
  }

  #noteGap(): void {
    const { log, metrics } = this.#parts;
    dropCounter(metrics).inc();
    log.error("NATS has discarded returns and events that this member had not read (brine.cluster.history_bytes)");
    this.#handover.forget();
    this.#wantCopy();
  }

  #wantCopy(): void {
    this.hasData = false;
    this.#wanting = { changed: new Set() };
  }

  #gotData(): void {
    this.hasData = true;
    this.#wanting = undefined;
  }

  #receive(item: Item, from: Source): void {
    const { boot, replicator, drift } = this.#parts;
    if (item.kind === "presence") {
      if (from.live) this.presence.receive(item, from.boot);
    } else if (item.kind === "want") {
      if (item.from === boot) void this.#giveCopy(from.boot);
    } else if (item.kind === "copy") {
      const wanted = item.for === boot && this.#wanting?.changed.has(subjectOf(item.fact)) === false;
      if (wanted || item.for === EVERYONE) replicator.apply(item.fact, false);
    } else if (item.kind === "copied") {
      if (item.for === boot && from.boot === this.#wanting?.donor) this.#gotData();
    } else if (item.kind === "digests" || item.kind === "manifest") {
      if (from.live) drift.receive(item, from.boot, boot);
    } else {
      this.noteChange(item);
      replicator.apply(item, from.live);
    }
  }

  async #receiveParcel(parcel: Parcel, from: ParcelSource): Promise<void> {
    const { boot, outbox, replicator, codec } = this.#parts;
    const isOwn = parcel.writer === outbox.writer;
    const isRecent = from.live || from.boot === boot;
    // With no services anywhere nobody takes events, and a reactor that is added later must not find them.
    const isForServices = this.#handover.hasServices && (isRecent || from.hasServices);
    // Its facts were applied here as they came, in this run or an earlier one.
    const isSentHere = from.boot === boot;
    const isLate = isSentHere && this.hasData && Date.now() - parcel.at > LATE_MS;
    if (isOwn && !isForServices && !isLate) return;
    const admitted = codec
      .fromBytes<Update[]>(parcel.updates)
      .filter((each) => replicator.admits(each, parcel.isStale === true));
    for (const fact of isLate ? admitted.filter(isReplaceable) : [])
      this.#tryApply(() => replicator.resendIfReplaced(fact));
    const updates = isSentHere ? admitted.filter((update) => !isReplaceable(update)) : admitted;
    if (!isOwn) {
      for (const update of updates) this.noteChange(update);
      const live = from.live && !parcel.isStale;
      // The data first, so that it is there for whoever hears of it.
      for (const update of await replicator.applyData(updates)) {
        this.#tryApply(() => replicator.apply(update, live, parcel.fromLeader));
      }
    }
    const events = isForServices
      ? updates.flatMap((update) => this.#tryApply(() => replicator.eventOf(update)) ?? [])
      : [];
    if (events.length === 0) return;
    const isVoid = parcel.isStale === true || from.seq <= this.#doubtedUntil;
    const staleAt = isVoid ? 0 : (isRecent ? Date.now() : parcel.at) + STALE_MS;
    this.#handover.add({ seq: from.seq, events, bytes: parcel.updates.length, staleAt });
  }

  async #giveCopy(to: string): Promise<void> {
    const { ended, log } = this.#parts;
    let step = { facts: 0, bytes: 0 };
    try {
      for (const fact of this.#parts.replicator.facts()) {
        const bytes = contentBytes(fact);
        // That the founder knows nothing of a minion is no reason for another to forget it.
        if (to === EVERYONE && fact.kind === "data" && bytes === 0) continue;
        this.feed.send({ kind: "copy", for: to, fact }, bytes);
        step = { facts: step.facts + 1, bytes: step.bytes + bytes };
        if (step.facts < COPY_STEP.facts && step.bytes < COPY_STEP.bytes) continue;
        while (!(await this.feed.flushed(COPY_FLUSH_MS))) if (ended.aborted) return;
        step = { facts: 0, bytes: 0 };
      }
    } catch (error) {
      log.error({ err: error }, "could not give another member all of the minion data");
      // The other member stays unready meanwhile, so that it does not take unreadable data for absent.
      await sleep(COPY_RETRY_MS, undefined, { ref: false });
      if (ended.aborted) return;
      if (this.#parts.members().has(to)) return this.#giveCopy(to);
    }
    this.feed.send({ kind: "copied", for: to });
  }
}
