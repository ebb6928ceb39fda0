// Minions behind a balancer, the jobs that they are sent, and what must hold of those.
import { CHECKS } from "./checks.js";
import { EXPIRE_MS } from "./host.js";

const DEADLINE_MS = 600_000;
const RECONNECT_MS = 300;
/** The members' clocks run at slightly different rates. */
const DRIFT_MS = 1000;

/** Like a real one, it drops a job that it has had in this process, and one whose serial does not rise. */
class Minion {
  ran = new Set();
  subscriber;
  #life = { token: "0", jids: new Set(), serials: new Map(), hasSignedIn: false };
  /** Rises with each drop, which ends the attempts to connect that were under way. */
  #attempt = 0;
  #world;

  constructor(world, id) {
    this.#world = world;
    this.id = id;
    this.drop(0);
  }

  drop(ms) {
    const attempt = ++this.#attempt;
    this.subscriber?.port.close(this.subscriber);
    this.subscriber = undefined;
    const { timeline, hosts, pick } = this.#world;
    const anyHost = () => pick(hosts.filter((host) => host.isRunning && host.isReady));
    timeline.at(timeline.now + ms + RECONNECT_MS, async () => {
      const signer = attempt === this.#attempt && !this.#life.hasSignedIn && anyHost();
      if (signer) await this.#signIn(signer);
      if (attempt !== this.#attempt) return;
      const host = this.#life.hasSignedIn && anyHost();
      if (host) this.subscriber = host.port.open(this);
      else this.drop(0);
    });
  }

  restart(ms) {
    this.#world.note(this.id, "restarts");
    this.#life = { token: String(this.#attempt), jids: new Set(), serials: new Map(), hasSignedIn: false };
    this.drop(ms);
  }

  async #signIn({ jobs }) {
    const [life, { timeline }] = [this.#life, this.#world];
    await jobs.commit({ type: "sign-in", id: this.id, at: 0, keyDigest: "digest", token: life.token, key: "" });
    const answered = jobs.signInRecorded(this.id).then(() => Object.assign(life, { hasSignedIn: true }));
    await Promise.race([answered, new Promise((resolve) => timeline.at(timeline.now + 2000, resolve))]);
  }

  receive({ jid, serial, key }) {
    const [world, { jids, serials }] = [this.#world, this.#life];
    if (serial <= (serials.get(key) ?? 0)) {
      if (!world.hasLostData) world.fail(CHECKS.jobs, `the serial of job ${jid} did not rise for ${this.id}`);
      return;
    }
    serials.set(key, serial);
    if (jids.has(jid)) return;
    world.note(this.id, "runs", { jid });
    if (this.ran.has(jid) && !world.hasUnseenRollback) world.fail(CHECKS.jobs, `${this.id} ran job ${jid} twice`);
    jids.add(jid);
    this.ran.add(jid);
    // Some jobs never return, and some members miss a return.
    for (const { jobs, process } of world.random() < 0.5 ? [] : world.hosts.filter(() => world.random() < 0.9)) {
      process.after(world.random() * 20, () => jobs.note({ type: "return", jid, ids: [this.id] }));
    }
  }
}

export class Fleet {
  #jids = [];
  /** By member, the jobs that it broadcast. */
  #broadcasts = new Map();
  #didNotRun = [];
  #acceptedAt = new Map();
  #isRetried = false;
  #world;

  constructor(world) {
    this.#world = world;
    this.minions = ["x", "y"].map((id) => new Minion(world, id));
  }

  async publish(host) {
    if (!host.isRunning || !host.isReady) return;
    const jid = `j${this.#jids.length}`;
    const [acceptedAt, waits] = [host.wall(), this.#world.random() < 0.25];
    const minions = this.minions.map(({ id }) => id);
    const job = { ref: jid, jid, load: "", acceptedAt, deadline: acceptedAt + DEADLINE_MS, waits, minions };
    this.#jids.push(jid);
    this.#acceptedAt.set(jid, this.#world.timeline.now);
    this.#world.note(host.name, "accepts", { jid, waits });
    const failure = await host.jobs.send({ ...job, relays: [], resources: [] });
    if (failure && failure.reason !== "uncertain") this.#didNotRun.push(...minions.map((id) => [jid, id]));
  }

  async retry(host) {
    if (!host.isRunning || !(await host.jobs.claimRetry([["x", "an old job"]]))) return;
    if (this.#isRetried && !this.#world.hasLostData) this.#world.fail(CHECKS.retry, `${host.name} retried it too`);
    this.#isRetried = true;
  }

  giveUp(host) {
    const refs = this.#jids.slice(-2);
    if (host.isRunning) void host.jobs.commit({ type: "give-up", refs, proxied: [], written: "no-return" });
  }

  /** A clock that was set ahead makes them so. */
  giveUpOverdue() {
    for (const host of this.#world.hosts.filter(({ isRunning }) => isRunning)) {
      const refs = [...host.jobs.record.jobs.values()]
        .filter(({ deadline }) => deadline <= host.wall())
        .map(({ ref }) => ref);
      if (refs.length > 0) void host.jobs.commit({ type: "give-up", refs, proxied: [], written: "no-return" });
    }
  }

  noteVerdict(host, { job: { jid }, ids, verdict }) {
    this.#world.note(host.name, "reports", { jid, ids, ...verdict });
    if (verdict.state === "did-not-run") this.#didNotRun.push(...ids.map((id) => [jid, id]));
  }

  noteLeft(host, jid, isBroadcast) {
    if (!isBroadcast) return;
    const waitedMs = this.#world.timeline.now - this.#acceptedAt.get(jid);
    if (waitedMs > EXPIRE_MS + DRIFT_MS && !this.#world.hasSetClock) {
      this.#world.fail(CHECKS.expiry, `${host.name} broadcast job ${jid} after ${Math.round(waitedMs)} ms`);
    }
    const own = this.#broadcasts.get(host) ?? [];
    if (own.includes(jid)) this.#world.fail(CHECKS.jobs, `${host.name} broadcast job ${jid} twice`);
    for (const other of this.#broadcasts.values()) {
      const overtaken = other.includes(jid) && other.slice(other.indexOf(jid)).find((later) => own.includes(later));
      if (overtaken) this.#world.fail(CHECKS.jobs, `members sent jobs ${jid} and ${overtaken} in different orders`);
    }
    this.#broadcasts.set(host, [...own, jid]);
  }

  /** At rest every member's record has each minion's one connection, and owes it nothing. */
  unsettled() {
    for (const { id, subscriber } of this.minions) {
      if (!subscriber) return `${id} is not subscribed`;
      const link = `${subscriber.jobs.owner}/${subscriber.connection}`;
      for (const { name, jobs } of this.#world.hosts) {
        const links = [...(jobs.record.minions.get(id)?.links ?? [])].join();
        if (links !== link) return `${name} has the links "${links}" for ${id}, which has ${link}`;
        const isOwed = ({ job, write }) => job.hasLeft && !write;
        if ([...jobs.record.minions.get(id).recipients].some(isOwed)) return `${name} owes ${id} a job`;
      }
    }
    return undefined;
  }

  checkAtRest() {
    if (this.#world.hasUnseenRollback) return;
    for (const [jid, id] of this.#didNotRun) {
      if (this.minions.find((each) => each.id === id).ran.has(jid))
        this.#world.fail(CHECKS.didNotRun, `${id} ran ${jid}`);
    }
  }
}
