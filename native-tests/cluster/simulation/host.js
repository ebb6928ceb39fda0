// One master of the simulation: Brine's own cluster classes, on a simulated clock, store and disk.
import { EventEmitter } from "node:events";
import { ClusterLog } from "../../../dist/cluster/delivery/log.js";
import { DrainCoordinator } from "../../../dist/cluster/drain-coordinator.js";
import { Joiner } from "../../../dist/cluster/joiner.js";
import { KeyHistory } from "../../../dist/cluster/replication/key-history.js";
import { SerialMark } from "../../../dist/cluster/replication/serial-mark.js";
import { AcceptedKey } from "../../../dist/keys/accepted-key.js";
import { Leadership } from "../../../dist/util/leadership.js";
import { CHECKS } from "./checks.js";
import { Connection } from "./nats.js";
import { Port } from "./port.js";
import { Process } from "./time.js";

export const EXPIRE_MS = 4000;
/** A running member has this long to note on its disk that it has a key. */
const NOTE_MS = 1100;
const CONFIG = {
  salt: { rotate_aes_key: true, publish_session: 86_400 },
  brine: {
    keys: { rotation_gap_seconds: 2 },
    cluster: { balancer_seconds: 0.5 },
    publish: { queue_length: 100, backlog_bytes: 1e6, expire_seconds: EXPIRE_MS / 1000 },
  },
};

const METRICS = { counter: () => ({ labels: () => ({ inc() {} }) }) };

let sealed = 0;

/** It encrypts nothing, but like the real one it opens a blob only in its place, and ends no two blobs alike. */
const VAULT = {
  seal(plain, place) {
    const number = ++sealed;
    return { plain, place, length: plain.length, subarray: () => ({ toString: () => number }) };
  },
  open: (blob, place) => (blob.place === place ? blob.plain : undefined),
  alias: (name) => name,
};

/** Half of the time would go to msgpack. */
class Unpacked {
  length = 1;

  constructor(message) {
    this.message = message;
  }

  subarray() {
    return this;
  }
}
const CODEC = { toBytes: (message) => new Unpacked(message), fromBytes: ({ message }) => message };

/** The feed takes no part in what is checked here. */
const idleExchange = (_session, place) => ({
  hasData: true,
  feed: { stream: { place, cursor: 0, known: 0, expect() {} }, open() {}, flushed: async () => true },
  start() {},
  review() {},
  presence: { resend() {} },
});

function memoryFile() {
  let content = "missing";
  return {
    read: () => content,
    write(state) {
      content = state;
    },
  };
}

/** Key folders in memory. They stand for both `MinionKeys` and `KeyDisk`. */
class Keys extends EventEmitter {
  records = new Map();
  acceptedIds = new Set();
  /** The keys that a member has had time to notice. A deletion of any other may leave no trace. */
  noticed = new Set();
  unreadable = new Map();
  loaded = true;
  identity = "folders";
  mark = memoryFile();
  history = memoryFile();
  #accepted = new Map();
  #host;

  constructor(host) {
    super();
    this.#host = host;
  }

  allIds = () => new Set(this.records.keys());
  read = (id) => this.records.get(id) ?? {};
  accepted = (id) => (this.acceptedIds.has(id) ? this.#accepted.get(id) : undefined);
  isVanishing = () => false;
  setAside = (_id, pem) => this.#host.world.noteSetAside(pem);

  write(id, _from, record) {
    const before = this.read(id).key;
    if (before?.state === record.key?.state && before?.pem === record.key?.pem) return;
    this.#host.world.note(this.#host.name, "has", { id, ...record.key });
    this.records.set(id, record);
    this.#accepted.set(id, new AcceptedKey(id, record.key?.pem));
    if (record.key?.state === "accepted") this.acceptedIds.add(id);
    else this.acceptedIds.delete(id);
    this.emit("touched", id);
    this.awaitNotice(id);
  }

  awaitNotice(id) {
    const key = this.accepted(id);
    if (key) this.#host.process?.after(NOTE_MS, () => this.accepted(id) === key && this.noticed.add(key));
  }
}

export class Host {
  wallOffset = 0;
  isCutOff = false;
  keys = new Keys(this);
  #serialFile = memoryFile();
  #connection;

  constructor(world, name) {
    Object.assign(this, { world, name, rate: 0.99 + world.random() * 0.02 });
  }

  get isUp() {
    return this.process?.killed === false;
  }

  get isRunning() {
    return this.process?.running === true;
  }

  get isReady() {
    return this.isUp && this.joiner.unreadyReason === undefined && !this.drain.out;
  }

  wall() {
    return 1e12 + this.world.timeline.now * this.rate + this.wallOffset;
  }

  start() {
    const { world, name, keys } = this;
    const clock = new Process(world.timeline, this);
    const note = (facts, message) => (message ? world.note(name, message, facts) : world.note(name, facts));
    const log = { info: note, warn: note, error: note };
    const connect = async () => {
      if (this.isCutOff) throw new Error("no server answers");
      this.#connection = new Connection(world.nats, clock);
      return this.#connection;
    };
    const joiner = new Joiner(connect, clock);
    const leadership = new Leadership(false);
    const secrets = { shared: "", adopt: ({ key }) => Object.assign(secrets, { shared: key }) };
    const port = new Port(this, clock);
    const jobs = new ClusterLog({
      ...{
        clock,
        log,
        keys: { acceptedIds: new Set(), accepted() {} },
        secrets,
        publisher: port,
        config: CONFIG,
        metrics: METRICS,
      },
      publicationOf: ({ jid }, nextSerial) => ({ seal: () => ({ jid, serial: nextSerial(), key: secrets.shared }) }),
      whyWaiting: () => joiner.unreadyReason,
      prepareJob() {},
    });
    jobs.on("applied", (_change, { verdicts, toReview }, own) => {
      if (own) for (const verdict of verdicts) world.fleet.noteVerdict(this, verdict);
      const here = toReview.filter((id) => port.has(id));
      if (here.length > 0) clock.after(20, () => this.#catchUp(here));
    });
    const parts = {
      ...{
        name,
        clock,
        log,
        keys,
        keyDisk: keys,
        joiner,
        leadership,
        jobs,
        secrets,
        publisher: port,
        config: CONFIG,
        vault: VAULT,
        codec: CODEC,
      },
      newBoot: () => world.random().toString(36).slice(2, 8),
      checks: { readiness: () => ({ ok: this.isReady }) },
      serials: new SerialMark(this.#serialFile, { log, clock }),
      keyHistory: new KeyHistory({ keys, keyDisk: keys, log, clock }),
      openExchange: idleExchange,
      onRotation() {},
    };
    const drain = new DrainCoordinator(parts);
    Object.assign(this, { process: clock, joiner, leadership, drain, jobs, port, secrets });
    for (const id of keys.acceptedIds) keys.awaitNotice(id);
    drain.start({ async closeWhenIdle() {} });
    joiner.run({ ...parts, drain }, () => {}).catch((error) => world.fail(CHECKS.noError, error.stack));
  }

  /** As `Deliveries` does it. A minion needs no probe here, since its connection cannot outlive it. */
  async #catchUp(ids) {
    const unproven = ids.filter((id) => this.jobs.record.needsProbe(id) && this.port.has(id));
    this.jobs.catchUp(ids);
    if (unproven.length > 0 && !(await this.jobs.commit({ type: "prove", ids: unproven })))
      await this.#catchUp(unproven);
  }

  kill() {
    this.process.kill();
    this.keys.removeAllListeners();
    void this.port.dropSubscribers();
    void this.#connection?.close();
  }

  /** The steps of `Member.leave` and `Member.close`. */
  async stop() {
    await this.drain.leave();
    this.jobs.refuseWaiting();
    await this.joiner.session?.leave();
    this.kill();
  }

  cutOff(isCutOff) {
    this.isCutOff = isCutOff;
    if (isCutOff) this.#connection?.cut();
    else this.#connection?.heal();
  }
}
