// One process of simulated minions. fleet.js starts it and calls the functions in `commands`. Every reply is checked.
import assert from "node:assert/strict";
import { createHash, createPublicKey } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Context } from "zeromq";
import { Minion } from "../../dist/minion/minion.js";
import { MinionIdentity } from "../../dist/minion/sign-in.js";
import { toPlain } from "../../dist/python-compat/value.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { Fields } from "../../dist/wire/fields.js";
import { expectedPillar, grainsOf, ID_PREFIX, largeResult, REPORT_FUNCTION, reportOf } from "./content.js";
import { minions, onError, onJob, onReturned, serve, timeEach } from "./generator-process.js";
import { privateKeyAt } from "./key-supply.js";
import { replay } from "./replay.js";

const context = new Context({ maxSockets: 60_000, blocky: false });
/** What the master has answered to replayed requests, as digests. */
const answers = new Map();
const functions = new Map([[REPORT_FUNCTION, ({ minion }) => reportOf(minion.id)]]);

async function fetchFile(minion, { path, sha256 }) {
  const where = { path, saltenv: "base" };
  assert.equal(toPlain(await minion.request({ cmd: "_file_hash", ...where })).hsum, sha256, `the hash of ${path}`);
  const hash = createHash("sha256");
  for (let loc = 0; ; ) {
    const data = Fields.parse(await minion.session.request({ cmd: "_serve_file", ...where, loc })).bytes("data");
    if (data.length === 0) break;
    hash.update(data);
    loc += data.length;
  }
  assert.equal(hash.digest("hex"), sha256, `the content of ${path}`);
}

const commands = {
  create({ first, count, primes, pkiDir, masterPem, options, identities }) {
    const masterKey = createPublicKey(masterPem);
    for (let number = first; number < first + count; number++) {
      const [id, grains] = identities?.[number] ?? [ID_PREFIX + number, grainsOf(number)];
      const keys = new MinionIdentity(privateKeyAt(primes, number));
      writeFileSync(join(pkiDir, "minions", id), keys.publicPem);
      minions.push(
        new Minion({
          ...{ id, keys, masterKey, context, host: "127.0.0.1", watchConnection: false, ...options },
          grains: unpack(pack(grains)),
          functions,
          onSignIn: ({ state }) => assert.match(state, /accepted|unanswered/, `${id} is ${state}`),
          onJob: (job) => onJob(id, job.get("jid")),
          onReturned: (job) => onReturned(id, job.get("jid")),
          onError: (error) => onError(id, error),
        }),
      );
    }
  },

  signIn: () => timeEach((minion) => minion.signInUntilAccepted()),

  signInAnew: () =>
    timeEach((minion) => {
      minion.session.socket.disconnect();
      return minion.signInUntilAccepted();
    }),

  subscribe: () => timeEach((minion) => minion.subscribe()),

  /** As after a restart of the minions: new connections and a new sign-in. */
  reconnect: (options) =>
    timeEach(async (minion) => {
      minion.session.socket.disconnect();
      await minion.signInUntilAccepted();
      await minion.subscribe();
      await minion.request({ cmd: "_minion_event", tag: `salt/minion/${minion.id}/start`, data: "started" });
    }, options),

  pillar({ form, ...options }) {
    const expected = expectedPillar(form);
    return timeEach(async (minion) => assert.deepEqual(toPlain(await minion.pillar()), expected), options);
  },

  fetch: ({ files, ...options }) =>
    timeEach((minion, index) => fetchFile(minion, files[index % files.length]), options),

  returnLarge({ jid, form, bytes }) {
    const load = { cmd: "_return", jid, ...largeResult(form, bytes), retcode: 0 };
    return timeEach((minion) => minion.request(load));
  },

  replay({ requests, ...options }) {
    const loads = requests.map((request) => unpack(Buffer.from(request)));
    return timeEach((minion) => replay(minion, loads, answers), options);
  },

  takeAnswers() {
    const taken = [...answers];
    answers.clear();
    return taken;
  },

  signIns: () => minions.map((minion) => minion.session.signIns),
};

serve(commands);
