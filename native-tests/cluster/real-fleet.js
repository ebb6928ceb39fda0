// Three NATS servers, three masters, HAProxy and real minions, with a job that appends its number to a file.
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { jetstreamManager } from "@nats-io/jetstream";
import { createCluster } from "../../harness/cluster.js";
import { eventually, newKeyPair, RELEASES } from "../support/index.js";
import { keylessClient } from "./helpers.js";

const JOB_PAUSE_MS = 1500;
/** On a slow host, 3007.17 sends no return for as long as jobs keep arriving. */
const MAX_JOBS_IN_FLIGHT = 2;
/** Enough for a minion to change members on a slow host. */
const DEADLINE_MS = 120_000;

/** Runs jobs with the `brine` of each member in `callers` in turn, until it is stopped. */
class JobStream {
  jobs = [];
  #running = true;

  constructor(fleet) {
    this.fleet = fleet;
    this.callers = fleet.members;
    this.done = this.#publish();
  }

  /** Resolves with the seconds until a job that began after now was answered by all. */
  async allAnswer() {
    const [from, startedAt] = [this.jobs.length, performance.now()];
    const isWhole = ({ answered }) => answered?.length === this.fleet.ids.length;
    const job = await eventually(() => this.jobs.slice(from).find(isWhole), {
      what: "all to answer",
      timeoutMs: 2 * DEADLINE_MS,
    });
    return (job.endedAt - startedAt) / 1000;
  }

  /** Does `act` while no caller uses this member. */
  async without(site, act) {
    this.callers = this.callers.filter((caller) => caller !== site);
    await Promise.all(this.jobs.filter((job) => job.site === site).map(({ ended }) => ended));
    await act();
    this.callers = this.fleet.members;
  }

  async stop() {
    this.#running = false;
    await this.done;
    await Promise.all(this.jobs.map(({ ended }) => ended));
  }

  async #publish() {
    while (this.#running) {
      const [number, site] = [this.fleet.nextNumber(), this.callers[this.jobs.length % this.callers.length]];
      const job = { number, site };
      const args = ["*", "ledger.note", String(number), "--out=json", "--out-indent=-1"];
      job.ended = site.run("brine", args, { timeoutMs: 2 * DEADLINE_MS }).then(({ code, stdout, stderr }) => {
        const returns = (stdout.match(/^\{.*/gm) ?? []).flatMap((line) => Object.entries(JSON.parse(line)));
        const answered = returns.filter(([, value]) => value === true).map(([id]) => id);
        Object.assign(job, { code, stderr, answered, endedAt: performance.now() });
      });
      this.jobs.push(job);
      await sleep(JOB_PAUSE_MS);
      const inFlight = this.jobs.filter(({ endedAt }) => endedAt === undefined);
      if (inFlight.length >= MAX_JOBS_IN_FLIGHT) await Promise.race(inFlight.map(({ ended }) => ended));
    }
  }
}

class RealFleet {
  ids = RELEASES.map((release) => `m${release}`);
  minions = new Map();
  #jobs = 0;

  constructor(cluster, config, configById) {
    Object.assign(this, { cluster, config, configById, front: cluster.front, members: cluster.members });
  }

  async startMinion(id, keys) {
    const config = { module_dirs: [this.front.path("modules")], ...this.config, ...this.configById[id] };
    this.minions.set(id, await this.front.startMinion(id, { release: id.slice(1), keys, config }));
  }

  settled() {
    return this.cluster.settled({ subscribers: this.ids.length });
  }

  /** A minion's first sign-in has no token, so the master can tell its process from a new one only after a second. */
  async rotateKey() {
    const bus = await this.members[0].listen();
    this.members[1].write("cache/.dfn", "", { mode: 0o400 });
    await bus.waitFor("key");
  }

  /** Resolves with the server, for the caller to start again. */
  async killJournalLeader() {
    const manager = await jetstreamManager(await keylessClient(this.cluster));
    const { leader } = (await manager.streams.info("brine-journal")).cluster;
    const server = this.cluster.nats.find(({ number }) => leader === `nats${number}`);
    await server.program.kill();
    return server;
  }

  nextNumber() {
    return this.#jobs++;
  }

  /** Resolves when the job has left, with no caller to wait for its returns. */
  async publish(site, more = {}) {
    const number = this.nextNumber();
    const job = { fun: "ledger.note", arg: [number], deadline_ms: DEADLINE_MS, await_delivery: true, ...more };
    return { number, jid: (await site.publish(job)).jid };
  }

  stream(t) {
    const stream = new JobStream(this);
    t.teardown(() => stream.stop());
    return stream;
  }

  timesRun({ number }, id) {
    const path = this.front.path(`ran-${id}`);
    const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n") : [];
    return lines.filter((line) => line === String(number)).length;
  }

  allRan(job, ids = this.ids) {
    const what = `job ${job.number} to run on ${ids}`;
    return eventually(() => ids.every((id) => this.timesRun(job, id) > 0), { what, timeoutMs: DEADLINE_MS });
  }

  /** Each pair of a job and a minion whose count is not 1. */
  notOnce(jobs) {
    return jobs
      .flatMap((job) => this.ids.map((id) => ({ job: job.number, id, runs: this.timesRun(job, id), told: job.stderr })))
      .filter(({ runs }) => runs !== 1);
  }
}

/** One minion of each release. `config` goes to each minion, and `options` to each member. The third can be cut off. */
export async function startRealFleet(t, { config, configById = {}, ...options } = {}) {
  const cluster = await createCluster(t, { minimum_auth_version: 2, ...options });
  const fleet = new RealFleet(cluster, config, configById);
  const path = `"${cluster.front.path("ran-")}" + __opts__["id"]`;
  const ledger = `def note(n):\n    with open(${path}, "a") as f:\n        print(n, file=f)\n    return True\n`;
  cluster.front.write("modules/modules/ledger.py", ledger);
  await cluster.startNats(3);
  for (const cuttable of [false, false, true]) await cluster.addMember({ cuttable });
  const keys = await Promise.all(fleet.ids.map(() => newKeyPair()));
  for (const [index, id] of fleet.ids.entries()) cluster.members[0].acceptKey(id, keys[index].publicKey);
  await Promise.all(cluster.members.map((site) => site.startBrine()));
  await cluster.startBalancer();
  await Promise.all(fleet.ids.map((id, index) => fleet.startMinion(id, keys[index])));
  await fleet.settled();
  return fleet;
}
