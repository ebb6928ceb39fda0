import { createPrivateKey } from "node:crypto";
import { Context } from "zeromq";
import { Minion } from "../dist/minion/minion.js";
import { MinionIdentity } from "../dist/minion/sign-in.js";
import { toPlain } from "../dist/python-compat/value.js";
import { pack, unpack } from "../dist/wire/codec.js";
import { sharedKeyPair } from "./key-pairs.js";

const START_TIMEOUT_MS = 120_000;

// The default context holds 1,023 sockets, and a minion takes up to four.
const context = new Context({ maxSockets: 60_000, blocky: false });
const parsedKeys = new WeakMap();

function minionKeys(pair) {
  if (!parsedKeys.has(pair)) parsedKeys.set(pair, new MinionIdentity(createPrivateKey(pair.privateKey)));
  return parsedKeys.get(pair);
}

/** Brine's small minion inside the test's own process, with a record of what happened to it. */
class SimulatedMinion extends Minion {
  constructor({ grains = {}, functions = {}, ...options }) {
    const [jobs, returned, errors] = [[], [], []];
    super({
      context,
      acceptanceWaitMs: 200,
      grains: unpack(pack(grains)),
      functions: new Map(Object.entries(functions)),
      onJob: (job) => jobs.push(toPlain(job)),
      onReturned: (job) => returned.push(job.get("jid")),
      onError: (error) => errors.push(error),
      ...options,
    });
    /** `jobs` are the publications that it ran, as plain objects; `returned` the jids that the master acknowledged. */
    Object.assign(this, { jobs, returned, errors, publicKey: options.keys.publicPem });
  }

  get signIns() {
    return this.session.signIns;
  }

  get subscribed() {
    return this.subscription?.connected ?? false;
  }

  /** Like `request`, with the reply as plain values. */
  async ask(load, timeoutMs) {
    return toPlain(await this.request(load, timeoutMs));
  }

  /** Sends any value as it is, such as a changed `session.envelope(load)`, and resolves with the unopened reply. */
  async send(message, timeoutMs = 60_000) {
    return unpack(await this.session.socket.exchange(pack(message), timeoutMs));
  }
}

/** A minion of the site that has not connected yet. Other options are those of `Minion`. */
export async function createSimulated(site, id, { accept = true, keys, ...options } = {}) {
  const pair = keys ?? (await sharedKeyPair());
  if (accept) site.acceptKey(id, pair.publicKey);
  const minion = new SimulatedMinion({
    id,
    host: site.host,
    port: site.ports.request,
    keys: minionKeys(pair),
    ...options,
  });
  site.onClose(() => minion.stop());
  return minion;
}

/** Starts a minion in full, or with `subscribe: false` only signs it in. */
export async function startSimulated(minion, { subscribe = true } = {}) {
  const timer = setTimeout(() => minion.stop(), START_TIMEOUT_MS);
  try {
    await (subscribe ? minion.start() : minion.signInUntilAccepted());
    return minion;
  } catch (cause) {
    const reason = minion.stopped.aborted ? `not accepted and answered within ${START_TIMEOUT_MS} ms` : cause.message;
    throw new Error(`the simulated minion ${minion.id} did not start: ${reason}`, { cause });
  } finally {
    clearTimeout(timer);
  }
}
