import assert from "node:assert/strict";
import { Fleet } from "./fleet.js";
import { Pinger } from "./jobs.js";

/** No simulated minion gives up and asks again, so both masters do exactly the same work. */
const PATIENT = { signInTimeoutMs: 600_000, requestTimeoutMs: 600_000, returnTimeoutMs: 600_000 };

/** One master's turn. Each part is set up when a row first needs it, so any row can run alone. */
export class Trial {
  #size;
  #fleet;
  #pinger;
  #signedIn = false;

  constructor(site, contender, size) {
    this.site = site;
    this.contender = contender;
    this.#size = size;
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
    this.#fleet ??= await Fleet.create(this.site, this.#size, PATIENT);
    return this.#fleet;
  }

  async signIn() {
    this.#signedIn = true;
    return (await this.fleet()).call("signIn");
  }

  async signedInFleet() {
    if (!this.#signedIn) await this.signIn();
    return this.#fleet;
  }

  async pinger() {
    this.#pinger ??= await Pinger.connect(this.site);
    return this.#pinger;
  }

  async checkFleet() {
    assert.deepEqual((await this.#fleet?.call("errors")) ?? [], [], "faults on the simulated minions");
  }

  dismissFleet() {
    this.#fleet?.close();
    this.#fleet = undefined;
  }
}
