// One schedule: three members, random work and faults, then calm, with the checks that must hold throughout.
import { CHECKS } from "./checks.js";
import { Fleet } from "./fleet.js";
import { Host } from "./host.js";
import { Nats } from "./nats.js";
import { Timeline } from "./time.js";

const STEPS = 14;
const CALM_MS = 60_000;
const REJOIN_MS = 6000;
const IDS = ["a", "b", "c"];

/** Mulberry32. */
export function seeded(seed) {
  let state = Math.imul(seed, 0x9e3779b1);
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

/** What can happen, and how often. Each gets the world, a member, and how long a fault lasts. */
const EVENTS = [
  [5, "publishes a job", (world, host) => world.fleet.publish(host)],
  [1, "gives a job up", (world, host) => world.fleet.giveUp(host)],
  [1, "retries a job", (world, host) => world.fleet.retry(host)],
  [0.5, "has its publish port stalled", (_world, host, ms) => host.port.stall(ms)],
  [2, "sees a minion drop", (world, _host, ms) => world.pick(world.fleet.minions).drop(ms / 2)],
  [1, "sees a minion restart", (world, _host, ms) => world.pick(world.fleet.minions).restart(ms / 4)],
  [3, "accepts a key", (world, host) => world.accept(host, world.pick(IDS))],
  [3, "deletes a key", (world, host) => world.delete(host, world.pick([...host.keys.acceptedIds]))],
  [
    1,
    "crashes",
    (world, host, ms) => {
      if (!host.isUp) return;
      host.kill();
      world.later(ms, () => host.start());
    },
  ],
  [
    1,
    "is restarted",
    async (world, host, ms) => {
      if (!host.isReady || !host.isRunning) return;
      if (world.random() < 0.5) await host.drain.drain(false, () => {}).catch(() => {});
      await host.stop();
      world.later(ms / 4, () => host.start());
    },
  ],
  [
    1,
    "is paused",
    (world, { process }, ms) => {
      process.pause();
      world.later(ms, () => process.resume(world.random() < 0.5));
    },
  ],
  [
    1,
    "is cut off",
    (world, host, ms) => {
      host.cutOff(true);
      world.later(ms, () => host.cutOff(false));
    },
  ],
  [
    1,
    "has its clock set",
    (world, host) => {
      world.hasSetClock = true;
      host.wallOffset += world.pick([-1, 1]) * world.pick([2000, 3_600_000, 172_800_000]);
    },
  ],
  [
    0.5,
    "sees NATS hold an election",
    ({ nats, later }, _host, ms) => {
      nats.hasLeader = false;
      later(ms, () => Object.assign(nats, { hasLeader: true }));
    },
  ],
  [0.2, "sees NATS lose everything", (world) => world.loseData(() => world.nats.wipe())],
  [
    0.2,
    "sees NATS lose its latest entries",
    (world, _host, ms) => {
      const restore = world.nats.backUp();
      world.later(ms / 2, () => world.loseData(restore));
      world.rollbacks.push({ until: world.timeline.now + ms / 2 + REJOIN_MS, witnesses: world.hosts });
    },
  ],
];
const WEIGHTED_EVENTS = EVENTS.flatMap((event) => Array(event[0] * 10).fill(event));

export class World {
  timeline = new Timeline();
  /** By its text, each key that was accepted, and how far its deletion has got. */
  #keys = new Map();
  hasLostData = false;
  hasSetClock = false;
  rollbacks = [];
  #faultsOpen = 0;
  #failure;
  #trace;

  constructor(random, trace) {
    this.#trace = trace;
    this.random = random;
    this.nats = new Nats(this.timeline, this.random);
    this.hosts = ["m1", "m2", "m3"].map((name) => new Host(this, name));
    this.fleet = new Fleet(this);
  }

  pick = (items) => items[Math.floor(this.random() * items.length)];

  /** Ends a fault. */
  later = (ms, run) => {
    this.#faultsOpen += 1;
    this.timeline.at(this.timeline.now + ms, () => {
      this.#faultsOpen -= 1;
      run();
    });
  };

  note(name, message, facts) {
    this.#trace?.(
      `${this.timeline.now.toFixed(0).padStart(6)} ${name} ${message} ${facts ? JSON.stringify(facts) : ""}`,
    );
    if (facts?.err) this.fail(CHECKS.noError, facts.err.stack);
  }

  fail(check, detail) {
    this.#failure ??= Object.assign(new Error(detail), { check });
  }

  /** Only a member that has read the lost entries can tell that NATS has gone back. Without one, jobs are in doubt. */
  get hasUnseenRollback() {
    return this.rollbacks.some(({ witnesses }) => witnesses.length === 0);
  }

  loseData(lose) {
    this.note("NATS", "loses data");
    this.hasLostData = true;
    lose();
  }

  /** As `salt-key` does it, so also on a member that is stopped or cut off. */
  accept(host, id) {
    if (host.keys.accepted(id) || (host.isUp && !host.isRunning)) return;
    const pem = `${id}${this.#keys.size}`;
    this.note(host.name, "accepts", { pem });
    // Of two keys for one id, only one can stay.
    const rivals = [...this.#keys.values()].filter((key) => key.id === id && !key.isGone);
    for (const rival of rivals) rival.hasRival = true;
    const hasForerunner = [...this.#keys.values()].some((key) => key.id === id);
    this.#keys.set(pem, { id, hasRival: rivals.length > 0, hasForerunner });
    host.keys.write(id, undefined, { key: { state: "accepted", pem } });
  }

  /** A member that had not yet seen the removal of an id's last key cannot overrule it, but must keep a copy. */
  noteSetAside(pem) {
    const key = this.#keys.get(pem);
    key.hasRival ||= key.hasForerunner;
  }

  /** As `brine-key` does it, which reports whether the cluster has the change. Most hold even if it has not. */
  async delete(host, id, how) {
    if (id === undefined || (host.isUp && !host.isRunning)) return;
    const { pem } = host.keys.accepted(id);
    const key = Object.assign(this.#keys.get(pem), { wasDeleted: true });
    key.isDoomed ||= host.keys.noticed.has(host.keys.accepted(id));
    this.note(host.name, "deletes", { pem });
    const state = how ?? this.pick(["deleted", "rejected"]);
    host.keys.write(id, undefined, { key: state === "deleted" ? undefined : { state, pem } });
    if (!host.isUp || !(await host.joiner.session?.keysInForce([id]))) return;
    this.note(host.name, "confirms the deletion", { pem });
    key.isGone = true;
  }

  async play() {
    await this.begin();
    for (let step = 0; step < STEPS; step++) {
      const [, what, happen] = this.pick(WEIGHTED_EVENTS);
      const host = this.pick(this.hosts);
      this.note(host.name, `>> ${what}`);
      void happen(this, host, this.random() * 8000);
      await this.pass(this.random() ** 3 * 1500);
    }
    await this.finish();
  }

  async begin() {
    for (const host of this.hosts) this.later(this.random() * 500, () => host.start());
    await this.calm();
  }

  /** Waits for calm, and makes the checks that hold only then. */
  async finish() {
    await this.calm();
    for (const [pem, { id, wasDeleted, hasRival, isGone, isDoomed }] of this.#keys) {
      const isThere = this.hosts[0].keys.accepted(id)?.pem === pem;
      if (isThere && (isGone || isDoomed)) this.fail(CHECKS.deleted, `${pem} is back`);
      if (!isThere && !wasDeleted && !hasRival) this.fail(CHECKS.kept, `${pem} is gone`);
    }
    this.fleet.checkAtRest();
    if (this.#failure) throw this.#failure;
  }

  pass(ms) {
    return this.timeline.pass(ms, this.#check);
  }

  #check = () => {
    for (const each of this.rollbacks) {
      if (this.timeline.now < each.until)
        each.witnesses = each.witnesses.filter((host) => host.isRunning && !host.isCutOff);
    }
    let leaders = 0;
    for (const host of this.hosts) if (host.isRunning && host.leadership.held) leaders += 1;
    if (leaders > 1) this.fail(CHECKS.leader, `${leaders} members lead`);
    if (this.#failure) throw this.#failure;
  };

  async calm() {
    for (const until = this.timeline.now + CALM_MS; ; ) {
      this.fleet.giveUpOverdue();
      await this.pass(250);
      const difference = this.#difference();
      if (!difference) return;
      if (this.timeline.now > until) this.fail(CHECKS.converge, difference);
    }
  }

  #difference() {
    const { hosts } = this;
    if (this.#faultsOpen > 0) return "a fault has not ended";
    const unready = hosts.find((host) => !host.isReady);
    if (unready) return `${unready.name} is not ready: ${unready.joiner?.unreadyReason}`;
    if (hosts.filter(({ leadership }) => leadership.held).length !== 1) return "no member leads";
    const unsettled = this.fleet.unsettled();
    if (unsettled) return unsettled;
    const views = hosts.map(({ keys, jobs, joiner: { session } }) => {
      const { place, cursor } = session.state.stream;
      const isCurrent = this.nats.isIntact(place, cursor) && !this.nats.isIntact(place, cursor + 1);
      const isAtRest =
        isCurrent && !session.holdReason && jobs.waiting === 0 && session.journal.members.all.length === 2;
      return isAtRest && JSON.stringify([session.state.secret.key, IDS.map((id) => keys.read(id).key)]);
    });
    if (new Set(hosts.map(({ joiner }) => joiner.session.number)).size < hosts.length) return "two have one number";
    return views.every((view) => view && view === views[0]) ? undefined : `they differ: ${views.join(" ")}`;
  }
}

/** Rejects with an error whose `check` names what did not hold. `trace` gets a line for all that happens. */
export function play(seed, trace) {
  return new World(seeded(seed), trace).play();
}
