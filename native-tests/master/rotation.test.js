import { existsSync, readFileSync, rmSync, statSync, utimesSync } from "node:fs";
import t from "tap";
import { createSite, eventually, newKeyPair } from "../support/index.js";

async function pingReaches(site, minions) {
  const { jid } = await site.publish();
  await eventually(() => minions.every((minion) => minion.returned.includes(jid)), { what: "every return" });
}

const sharedKey = (minion) => minion.session.shared.keyString;

t.test("the AES key and session keys", async (t) => {
  const site = await createSite(t, { brine: { keys: { rotation_gap_seconds: 0 }, publish: { hold_seconds: 60 } } });
  await site.startBrine();
  const [stays] = await site.startCrowd(1, { reconnectMs: 50 });
  const signedIn = (id) => site.startSimulated(id, { subscribe: false });
  const rotates = async (change) => {
    const before = sharedKey(stays);
    await change();
    await pingReaches(site, [stays]);
    return sharedKey(stays) !== before;
  };
  const whileDown = (change) => async () => {
    await site.master.stop();
    change();
    await site.startBrine();
  };
  await eventually(async () => (await site.metric("brine_subscribers")) === 1);

  await t.test("outlive a restart, in files that only the master can read", async (t) => {
    const signIns = stays.signIns;
    t.notOk(await rotates(whileDown(() => {})));
    t.notOk(await rotates(() => site.restartBrine({ signal: "SIGKILL" })));
    t.equal(stays.signIns, signIns);
    for (const name of ["brine/shared-key", "sessions/m1", ".root_key"].filter((n) =>
      existsSync(site.path("cache", n)),
    )) {
      t.equal(statSync(site.path("cache", name)).mode & 0o777, 0o600, name);
    }
  });

  await t.test("rotate when a key is removed or replaced, and the session key goes", async (t) => {
    const [removed] = [await signedIn("removed"), await signedIn("replaced")];
    t.ok(await rotates(() => rmSync(site.path("pki/minions/removed"))));
    t.notOk(existsSync(site.path("cache/sessions/removed")));
    await t.rejects(removed.ask({ cmd: "_file_envs" }));
    await signedIn("replaced");
    const { publicKey } = await newKeyPair();
    t.ok(await rotates(() => site.acceptKey("replaced", publicKey)));
  });

  await t.test("rotate when a key was removed while the master was down", async (t) => {
    await signedIn("gone");
    t.ok(await rotates(whileDown(() => rmSync(site.path("pki/minions/gone")))));
    t.notOk(existsSync(site.path("cache/sessions/gone")));
  });

  await t.test("rotate when a state file is damaged", async (t) => {
    const flipDigit = (text) => text.replace(/"serialCeiling":\d/, '"serialCeiling":9');
    const stored = () => readFileSync(site.path("cache/brine/shared-key"), "utf8");
    t.ok(await rotates(whileDown(() => site.write("cache/brine/shared-key", flipDigit(stored())))));
    await site.master.waitForLog((record) => record.reason === "the file is damaged");
    t.ok(await rotates(whileDown(() => site.write("cache/brine/known-minions", "\0\0\0"))));
  });

  await t.test("an old session key is replaced at the next request", async (t) => {
    const path = site.path("cache/sessions/m1");
    const before = readFileSync(path, "utf8");
    t.notOk(await rotates(whileDown(() => utimesSync(path, 1, 1))));
    t.not(readFileSync(path, "utf8"), before);
  });

  await t.test("a file from a newer Brine is refused by name", async (t) => {
    await site.master.stop();
    site.write("cache/brine/shared-key", '{"format":2}');
    t.match((await site.run("brine-master")).stderr, /shared-key has format 2/);
  });
});

t.test("publish_session rotates the key, and ping_on_rotate brings the minions in", async (t) => {
  const site = await createSite(t, { publish_session: 3, ping_on_rotate: true });
  await site.startBrine();
  const minion = await site.startSimulated("m1");
  const first = sharedKey(minion);
  await eventually(() => minion.jobs.length > 0 && sharedKey(minion) !== first);
  t.equal(minion.jobs[0].fun, "test.ping");
});
