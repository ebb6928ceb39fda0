import assert from "node:assert/strict";
import { Fleet } from "./fleet.js";
import { Pinger } from "./jobs.js";
import { settle } from "./meter.js";

/** No simulated minion gives up and asks again, so both masters do exactly the same work. */
const PATIENT = { signInTimeoutMs: 600_000, requestTimeoutMs: 600_000, returnTimeoutMs: 600_000 };
/** A few minions never keep all workers busy. */
const MAX_WARM_UP_MS = 15_000;

/** One master's turn. Each part is set up when a row first needs it, so any row can run alone. */
export class Trial {
  #size;
  #fleet;
  #pinger;
  hasSignedIn = false;

  /** With a `tree`, the minions are the tree's own. */
  constructor(site, contender, size, tree) {
    this.site = site;
    this.contender = contender;
    this.tree = tree;
    this.#size = tree?.minions.length ?? size;
  }

  /** Starts the master afresh, and gives the milliseconds until it answered a request. */
  async timeStart() {
    await this.site.master?.stop();
    const startedAt = performance.now();
    const master = await this.contender.launch(this.site);
    assert.equal((await this.site.clearRequest({ cmd: "ping" })).cmd, "ping");
    const elapsedMs = performance.now() - startedAt;
    await master.ready();
    return elapsedMs;
  }

  async master() {
    if (!this.site.master) await this.timeStart();
    return this.site.master;
  }

  async fleet() {
    await this.master();
    this.#fleet ??= await Fleet.create(this.site, this.#size, PATIENT, this.tree?.minions);
    return this.#fleet;
  }

  async signIn() {
    this.hasSignedIn = true;
    return (await this.fleet()).call("signIn");
  }

  async signedInFleet() {
    if (!this.hasSignedIn) await this.signIn();
    return this.#fleet;
  }

  /** Resolves once a ping has reached the whole fleet. */
  async pinger() {
    if (this.#pinger) return this.#pinger;
    this.#pinger = await Pinger.connect(this.site);
    await this.#fleet.subscribe();
    await this.#pinger.untilAllAnswer(this.#fleet);
    return this.#pinger;
  }

  /** Brine starts its workers and fills their caches as the load asks for it. A stock master does neither. */
  async warmWorkers(work) {
    const { hasAllWorkers } = this.contender;
    if (!hasAllWorkers) return;
    const giveUpAt = performance.now() + MAX_WARM_UP_MS;
    while (!(await hasAllWorkers(this.site)) && performance.now() < giveUpAt) await work();
    await settle(this.site.master);
    await work();
  }

  async checkFleet() {
    assert.deepEqual((await this.#fleet?.call("errors")) ?? [], [], "faults on the simulated minions");
  }

  dismissFleet() {
    this.#fleet?.close();
    this.#fleet = undefined;
  }
}
