// Minions that do only what a test tells them, so that it sees every write of the master, repeats included.
import { readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { Subscriber } from "zeromq";
import { loadConfig } from "../../dist/config/load.js";
import { askMaster } from "../../dist/control/client.js";
import { JobCacheReader } from "../../dist/jobs/cache-reader.js";
import { readDelivery } from "../../dist/jobs/delivery/stored.js";
import { publicationReader, Subscription } from "../../dist/minion/subscription.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { createSite, eventually } from "../support/index.js";

const BARRIER = "test.barrier";
/** Far enough that no test meets it by accident. */
export const LONG = { deadline_ms: 300_000 };

class ScriptedMinion {
  /** Every job that it was written, as a plain object. */
  jobs = [];
  probes = [];
  answersProbes = true;
  /** Publications wait for this before they are read. */
  paused;
  #rig;
  #subscription;

  constructor(rig, id) {
    this.#rig = rig;
    this.id = id;
    rig.site.onClose(() => this.#subscription?.close());
  }

  /** A new process, with a new token, which the master sees at the second sign-in. */
  async start({ signIns = 2, ...options } = {}) {
    this.process?.stop();
    this.process = await this.#rig.site.startSimulated(this.id, { subscribe: false, ...options });
    if (signIns > 1) await this.signIn();
    await this.process.refreshPillar();
    return this;
  }

  signIn() {
    return this.process.signInUntilAccepted();
  }

  /** In place of any earlier connection. Resolves when it has been written all that it is owed, unless `sync` is false. */
  async connect({ sync = true } = {}) {
    this.#subscription?.close();
    const read = publicationReader(this.process.session, () => this.signIn());
    this.#subscription = new Subscription(`tcp://${this.#rig.site.host}:${this.#rig.site.ports.publish}`, this.id, {
      ipv6: false,
      reconnectMs: 50,
    });
    void this.#subscription.listen(async (message) => {
      await this.paused;
      const job = await read(message).catch(() => undefined);
      if (job) await this.#receive(toPlain(job));
    });
    await this.#subscription.established;
    return sync ? this.sync() : this;
  }

  async disconnect() {
    this.#subscription.close();
    const present = () => this.#rig.site.publish({ tgt: this.id, fun: BARRIER, deadline_ms: 1000 });
    await eventually(async () => (await present()).dropped?.includes(this.id));
  }

  /** Waits for one more job, which comes after all earlier ones. */
  async sync() {
    const { jid } = await this.#rig.site.publish({ tgt: this.id, fun: BARRIER, ...LONG });
    await eventually(() => this.timesWritten(jid) > 0, { what: `a job to reach ${this.id}`, intervalMs: 20 });
    await this.answer(jid);
    return this;
  }

  answer(jid, value = true) {
    return this.process.request({ cmd: "_return", jid, return: value, retcode: 0, success: true });
  }

  timesWritten(jid) {
    return this.jobs.filter((job) => job.jid === jid).length;
  }

  async #receive(job) {
    if (!job.jid.endsWith("probe")) return void this.jobs.push(job);
    this.probes.push(job.jid);
    if (this.answersProbes) this.answer(job.jid).catch(() => {});
  }
}

export class Rig {
  constructor(site) {
    this.site = site;
    this.config = loadConfig(site.configDir);
    this.cache = new JobCacheReader(this.config);
  }

  async listen() {
    this.bus = await this.site.listen();
  }

  /** It has subscribed once, and is connected unless `isAway`. */
  async minion(id, { isAway = false, ...options } = {}) {
    const minion = await (await new ScriptedMinion(this, id).start(options)).connect();
    if (isAway) await minion.disconnect();
    return minion;
  }

  async publish(tgt, job = {}) {
    const tgt_type = Array.isArray(tgt) ? "list" : "glob";
    return (await this.site.publish({ tgt, tgt_type, await_delivery: true, ...LONG, ...job })).jid;
  }

  wait(tgt, job = {}) {
    return this.publish(tgt, { cmd: "brine_publish", deliver_within_ms: 3_600_000, ...job });
  }

  /** A clear request with the master's own key. */
  ask(load) {
    const user = userInfo().username;
    return this.site.clearRequest({ key: readFileSync(this.site.path(`cache/.${user}_key`), "utf8"), user, ...load });
  }

  control(command, args) {
    return askMaster(this.config, command, args);
  }

  /** Each target's state, as `state` or `state: reason`. */
  async states(jid) {
    const states = readDelivery(this.cache, jid, await this.control("delivery", { jid }));
    const inWords = ({ state, reason }) => (reason ? `${state}: ${reason}` : state);
    return Object.fromEntries([...(states ?? [])].map(([id, state]) => [id, inWords(state)]));
  }

  /** Ends a job as its caller would, and gives the states. */
  async giveUp(jid) {
    await this.ask({ cmd: "brine_delivery", jid, give_up: true });
    return this.states(jid);
  }

  async restart(options) {
    await this.site.restartBrine(options);
    await this.listen();
  }

  async rotate() {
    const before = this.bus.matching("key").length;
    await this.control("sync-keys", { rotate: true });
    await eventually(() => this.bus.matching("key").length > before);
  }

  /** A subscriber that gives no name. Resolves with the function that closes it. */
  async nameless() {
    const socket = new Subscriber({ linger: 0 });
    this.site.onClose(() => socket.close());
    socket.subscribe();
    socket.connect(`tcp://127.0.0.1:${this.site.ports.publish}`);
    let isAdmitted = false;
    void (async () => {
      for await (const [message] of socket) isAdmitted ||= message.includes("aes");
    })();
    this.site.acceptKey("nobody", "");
    await eventually(async () => (await this.publish("nobody", { deadline_ms: 1000 })) && isAdmitted);
    return () => socket.close();
  }
}

/** A master on which `sync-keys` rotates the AES key at once. */
export async function startRig(t, { brine, ...options } = {}, startOptions) {
  const site = await createSite(t, {
    rotate_aes_key: false,
    ...options,
    brine: { keys: { rotation_gap_seconds: 0 }, ...brine },
  });
  await site.startBrine(startOptions);
  const rig = new Rig(site);
  await rig.listen();
  return rig;
}
