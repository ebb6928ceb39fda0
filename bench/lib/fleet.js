import { fork } from "node:child_process";
import { createPublicKey } from "node:crypto";
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { socketsOnPort } from "../../dist/os/socket-table.js";
import { eventually } from "../../harness/eventually.js";
import { primesFor } from "./key-supply.js";

/** A full minion takes four descriptors and a lean one two, and this keeps a process under the common limit of 16,384. */
const FULL = { program: "generator.js", minionsPerProcess: 2500 };
const LEAN = { program: "lean-generator.js", minionsPerProcess: 8000 };
/** Lean minions share these. Brine keeps nothing by key, only by id, so that saves it no work. */
const LEAN_KEYS = 45;
const COMMAND_TIMEOUT_MS = 900_000;

class Generator {
  #calls = new Map();
  #lastCall = 0;

  constructor(program) {
    this.child = fork(new URL(program, import.meta.url), { serialization: "advanced", execArgv: [] });
    this.child.on("message", ({ call, result, error }) => this.#calls.get(call)?.(error, result));
    this.child.on("exit", (code, signal) => {
      for (const settle of this.#calls.values()) settle(new Error(`a generator ended with ${signal ?? code}`));
    });
  }

  call(command, args) {
    const call = ++this.#lastCall;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => settle(new Error(`${command} did not finish`)), COMMAND_TIMEOUT_MS);
      const settle = (error, result) => {
        clearTimeout(timer);
        this.#calls.delete(call);
        return error ? reject(error) : resolve(result);
      };
      this.#calls.set(call, settle);
      this.child.send({ call, command, args }, (error) => error && settle(error));
    });
  }
}

/** Simulated minions, each with its own two connections, spread over processes. */
export class Fleet {
  #site;
  #generators;

  /**
   * The minions' keys are accepted, and they know the master's.
   * `options` are those of `Minion`. `identities` holds `[id, grains]` for each, in place of made-up ones.
   */
  static async create(site, size, options = {}, identities = undefined) {
    const common = { primes: await primesFor(size), pkiDir: site.pkiDir, identities };
    return new Fleet(site, size, FULL).#populate([site], {
      ...common,
      options: { port: site.ports.request, ...options },
    });
  }

  /** As `create`, with the minions of lean-minion.js. They are spread over `sites`, the members of one cluster. */
  static async createLean(sites, size, options = {}) {
    return new Fleet(sites[0], size, LEAN).#populate(sites, {
      primes: await primesFor(LEAN_KEYS),
      keyCount: LEAN_KEYS,
      pkiDirs: sites.map(({ pkiDir }) => pkiDir),
      hosts: sites.map(({ host }) => host),
      options: { ports: sites[0].ports, ...options },
    });
  }

  constructor(site, size, { program, minionsPerProcess }) {
    this.size = size;
    this.#site = site;
    this.#generators = Array.from({ length: Math.ceil(size / minionsPerProcess) }, () => new Generator(program));
    site.onClose(() => this.close());
  }

  async #populate(sites, common) {
    const masterKey = createPublicKey(readFileSync(join(this.#site.pkiDir, "master.pem")));
    const masterPem = masterKey.export({ type: "spki", format: "pem" });
    for (const { pkiDir } of sites) mkdirSync(join(pkiDir, "minions"), { recursive: true });
    const firstOf = (index) => Math.floor((this.size * index) / this.#generators.length);
    const shareOf = (index) => ({ first: firstOf(index), count: firstOf(index + 1) - firstOf(index) });
    await Promise.all(
      this.#generators.map((one, index) => one.call("create", { ...common, masterPem, ...shareOf(index) })),
    );
    return this;
  }

  get pids() {
    return this.#generators.map(({ child }) => child.pid);
  }

  /** Calls one of the generator's commands in every process, and joins the results. */
  async call(command, args = {}) {
    return (await Promise.all(this.#generators.map((generator) => generator.call(command, args)))).flat();
  }

  async subscribe() {
    await this.call("subscribe");
    await this.untilConnected();
  }

  /** Waits until the master has accepted a connection to its publish port from every minion. */
  async untilConnected() {
    const allConnected = async () => {
      const sockets = await socketsOnPort(this.#site.ports.publish);
      const acceptQueueIsEmpty = sockets.every(({ state, receiveQueue }) => state !== "LISTEN" || receiveQueue === 0);
      return acceptQueueIsEmpty && sockets.filter(({ state }) => state === "ESTABLISHED").length >= this.size;
    };
    await eventually(allConnected, { what: "all minions to subscribe", timeoutMs: 180_000, intervalMs: 500 });
  }

  async totalSignIns() {
    return (await this.call("signIns")).reduce((sum, count) => sum + count, 0);
  }

  close() {
    for (const { child } of this.#generators) child.kill("SIGKILL");
  }
}
