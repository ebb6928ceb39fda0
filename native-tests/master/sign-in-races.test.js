// What may change while a sign-in waits for a thread or for the delivery record.
import { createHash, createPrivateKey, createPublicKey } from "node:crypto";
import { utimesSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import t from "tap";
import { SessionFiles } from "../../dist/auth/session-files.js";
import { SignInService } from "../../dist/auth/sign-in.js";
import { CONCURRENCY, SignInQueue } from "../../dist/auth/sign-in-queue.js";
import { loadConfig } from "../../dist/config/load.js";
import { AcceptedKey } from "../../dist/keys/accepted-key.js";
import { MinionIdentity, newToken, SignIn } from "../../dist/minion/sign-in.js";
import { DEFAULT_ALGORITHMS } from "../../dist/wire/algorithms.js";
import { pack } from "../../dist/wire/codec.js";
import { Crypticle, newKeyString } from "../../dist/wire/crypticle.js";
import { Fields } from "../../dist/wire/fields.js";
import { createSite, eventually, sharedKeyPair } from "../support/index.js";

const pair = await sharedKeyPair();
const privateKey = createPrivateKey(pair.privateKey);
const identity = { id: "web1", keys: new MinionIdentity(privateKey), protocol: 3, algorithms: DEFAULT_ALGORITHMS };
const nothing = () => {};
const newKey = () => new Crypticle(newKeyString());

/** `hooks.granted` runs as the work goes to a thread, and `hooks.recording` as the record is written. */
async function signIn(t, hooks) {
  const state = { key: new AcceptedKey("web1", identity.keys.publicPem), shared: newKey(), recorded: [] };
  const agreement = {
    encryption: DEFAULT_ALGORITHMS.encryption_algorithm,
    signing: DEFAULT_ALGORITHMS.signing_algorithm,
  };
  const service = new SignInService({
    config: loadConfig((await createSite(t)).configDir),
    followConfig: nothing,
    metrics: { counter: () => ({ labels: () => ({ inc: nothing }) }), sampleGauge: nothing },
    masterKey: { privateKey, publicPem: pair.publicKey, publicPemSignature: nothing },
    keys: { on: nothing, accepted: () => state.key, lookUp: () => ({ state: "accepted", pem: state.key.pem }) },
    secrets: {
      get shared() {
        return state.shared;
      },
      grant() {
        queueMicrotask(() => hooks.granted?.(state));
        return newKey();
      },
    },
    deliveries: {
      async noteSignIn(_key, token, shared) {
        state.recorded.push({ token, sharedKey: shared.keyString });
        await hooks.recording?.(state);
      },
    },
    algorithms: { agreeWith: () => agreement },
    decryptionFailures: { noteGrant: nothing },
    bus: { fire: nothing },
    connectionsAccepted: () => 0,
  });
  const token = newToken();
  const minion = new SignIn(identity, createPublicKey(privateKey), token);
  const load = Fields.parse(minion.request({})).fields("load");
  const reply = await service.receive({ load, version: 3, peer: { address: "127.0.0.1", closed: false } });
  return { outcome: minion.outcome(pack(reply)), token, ...state };
}

function once(change) {
  let isDone = false;
  return (state) => {
    if (!isDone) change(state);
    isDone = true;
  };
}

for (const moment of ["granted", "recording"]) {
  t.test(`a minion whose key is deleted meanwhile gets no keys (${moment})`, async (t) => {
    const { outcome, recorded } = await signIn(t, { [moment]: (state) => Object.assign(state, { key: undefined }) });
    t.strictSame(outcome, { state: "pending" });
    t.equal(recorded.length, moment === "granted" ? 0 : 1);
  });

  t.test(`a rotation meanwhile gives the minion the new key, and that is on record (${moment})`, async (t) => {
    const rotate = once((state) => Object.assign(state, { shared: newKey() }));
    const { outcome, recorded, shared, token } = await signIn(t, { [moment]: rotate });
    t.equal(outcome.sharedKey, shared.keyString);
    t.same(recorded.at(-1), { token, sharedKey: shared.keyString });
  });
}

t.test("no reply leaves unless the token is on record", async (t) => {
  const recording = () => nextTurn().then(() => Promise.reject(new Error("not recorded")));
  await t.rejects(signIn(t, { recording }), /not recorded/);
});

t.test("only so many sign-ins are at the threads, and only so many wait", async (t) => {
  const queue = new SignInQueue(CONCURRENCY + 1);
  const finishers = [];
  const work = () => new Promise((finish) => finishers.push(finish));
  const runs = Array.from({ length: 2 * CONCURRENCY + 2 }, () => queue.run(() => false, work));
  t.equal(await runs.pop(), "full");
  t.same([finishers.length, queue.length], [CONCURRENCY, CONCURRENCY + 1]);
  finishers[0]();
  await eventually(() => finishers.length > CONCURRENCY);
  t.same([finishers.length, queue.length], [CONCURRENCY + 1, CONCURRENCY]);
});

t.test("session keys of one storm expire over the second half of publish_session", async (t) => {
  const site = await createSite(t, { publish_session: 1000 });
  const ids = Array.from({ length: 200 }, (_, number) => `m${number}`);
  const keyOf = (id) => createHash("sha512").update(id).digest().toString("base64", 0, 56);
  const paths = ids.map((id) => site.write(`cache/sessions/${id}`, keyOf(id)));
  const aliveAt = (age) => {
    for (const path of paths) utimesSync(path, Date.now() / 1000 - age, Date.now() / 1000 - age);
    const sessions = new SessionFiles({ config: loadConfig(site.configDir), log: console });
    return ids.filter((id) => sessions.current(id)).length;
  };
  const alive = [450, 625, 750, 875, 1001].map(aliveAt);
  t.same([alive[0], alive[4]], [200, 0]);
  for (const [index, count] of alive.entries()) t.ok(Math.abs(count - (200 - 50 * index)) < 25, `${count} are left`);
});
