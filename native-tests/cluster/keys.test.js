import { cpSync, renameSync, rmSync } from "node:fs";
import t from "tap";
import { merge } from "../../dist/cluster/replication/key-record.js";
import { StateFile } from "../../dist/os/state-file.js";
import { eventually, NEWEST, newKeyPair, sharedKeyPair, withoutSalt } from "../support/index.js";
import { enrol, hasKey, notReady, smallCluster, startAll, withoutNats } from "./helpers.js";

const signInAt = async (site, id, options) =>
  (await (await site.createSimulated(id, { accept: false, ...options })).session.signIn()).state;

/** Resolves once the member has a removal on disk that the cluster lacks. */
const noted = (site, id) =>
  eventually(() =>
    new StateFile(site.pkiDir, "cluster-key-history").read().unshared.some((name) => name.startsWith(`${id}/`)),
  );

/** Brine 0.1 kept the revoked keys in its mark. */
function leaveAsBrine01({ pkiDir }) {
  const [mark, history] = ["cluster-keys", "cluster-key-history"].map((name) => new StateFile(pkiDir, name));
  const { streamId, cursor } = mark.read();
  mark.write({ streamId, cursor, savedAt: Date.now(), revoked: history.read().revoked.map((name) => name.split("/")) });
  history.remove();
}

t.test("when two members change one id at once, the safer change stands", async (t) => {
  const record = (state) => ({ key: state && { state, pem: "K" } });
  const outcome = (...states) => merge(...states.map(record)).key?.state;
  t.equal(outcome("pending", "accepted", "pending"), "accepted");
  t.equal(outcome("pending", "pending", "accepted"), "accepted");
  t.equal(outcome(undefined, "accepted", "pending"), "accepted");
  t.equal(outcome(undefined, "pending", "accepted"), "accepted");
  t.equal(outcome("pending", "accepted", "rejected"), "rejected");
  t.equal(outcome("pending", undefined, "accepted"), undefined);
});

t.test("minion keys in a cluster", { skip: withoutNats }, async (t) => {
  const cluster = await smallCluster(t, 3, { member: { cuttable: true } });
  const [first, second, third] = cluster.members;
  const { publicKey } = await sharedKeyPair();
  const onAll = (id, folder) => cluster.members.map((site) => hasKey(site, id, folder));

  await t.test("the first member brings its keys, and a later one's are set aside", async (t) => {
    for (const id of ["old1", "old2", "old3"]) first.acceptKey(id, publicKey);
    first.write("pki/minions_rejected/bad", publicKey);
    for (const id of ["old1", "leftover"]) second.acceptKey(id, publicKey);
    await first.startBrine();
    await Promise.all([second.startBrine(), third.startBrine()]);
    t.same(onAll("old2"), [true, true, true]);
    t.same(onAll("bad", "minions_rejected"), [true, true, true]);
    t.same(onAll("leftover"), [false, false, false]);
    t.ok(hasKey(second, "leftover", "minions_set_aside"));
    t.has(await second.master.waitForLog(/set aside keys/), { ids: ["leftover"], count: 1 });
    await cluster.settled();
  });

  await t.test("an acknowledged accept or delete holds on every member at once", async (t) => {
    for (const [round, site] of cluster.members.entries()) {
      const id = `new${round}`;
      const others = cluster.members.filter((other) => other !== site);
      t.equal(await signInAt(others[0], id), "pending");
      await eventually(() => hasKey(site, id, "minions_pre"));
      t.equal((await site.run("brine-key", ["-y", "-a", id])).code, 0);
      t.same(onAll(id), [true, true, true]);
      const minion = await others[1].startSimulated(id, { accept: false, subscribe: false });
      t.equal((await site.run("brine-key", ["-y", "-d", id])).code, 0);
      t.same(onAll(id), [false, false, false]);
      await t.rejects(minion.ask({ cmd: "_file_envs" }));
    }
  });

  await t.test("another key for an accepted id is denied everywhere", async (t) => {
    t.not(await signInAt(third, "old1", { keys: await newKeyPair() }), "accepted");
    await eventually(() => onAll("old1", "minions_denied").every(Boolean));
    t.same(onAll("old1"), [true, true, true]);
  });

  await t.test("an odd id or a stray file in a key folder stops nothing", async (t) => {
    const odd = `\ufeff.${"a".repeat(220)}`;
    t.equal(await signInAt(first, odd), "pending");
    second.write("pki/minions_pre/backup.tar", "x".repeat(2_000_000));
    await second.master.waitForLog(/too large to be a key/);
    t.equal(await signInAt(second, "after"), "pending");
    await eventually(() => onAll(odd, "minions_pre").every(Boolean) && onAll("after", "minions_pre").every(Boolean));
    rmSync(second.path("pki/minions_pre/backup.tar"));
    await cluster.settled();
  });

  await t.test("a removal rotates the AES key once for all, and jobs go on", async (t) => {
    const minions = await Promise.all(cluster.members.map((site, index) => enrol(site, `web${index}`)));
    const bus = await third.listen();
    await second.run("brine-key", ["-y", "-d", "web0"]);
    const { json } = await first.run("brine", ["web*", "test.ping", "--out=json", "--static"]);
    t.same(json, { web1: true, web2: true });
    t.same(minions[0].jobs, []);
    t.equal(bus.matching("key").length, 1);
    for (const minion of minions) minion.stop();
  });

  await t.test("stock salt-key works on any member", { skip: withoutSalt }, async (t) => {
    await signInAt(first, "bystock");
    await eventually(() => hasKey(third, "bystock", "minions_pre"));
    t.equal((await third.runStock(NEWEST, "salt-key", ["-y", "-a", "bystock"])).code, 0);
    await eventually(() => onAll("bystock").every(Boolean));
    t.equal((await second.runStock(NEWEST, "salt-key", ["-y", "-d", "bystock"])).code, 0);
    await eventually(() => !onAll("bystock").some(Boolean));
  });

  await t.test("a deleted key does not come back from a member that was away, nor from its backup", async (t) => {
    await third.master.kill();
    await first.run("brine-key", ["-y", "-d", "old2"]);
    t.ok(hasKey(third, "old2"));
    await third.startBrine();
    t.same(onAll("old2"), [false, false, false]);

    await third.master.stop();
    cpSync(third.path("pki/minions/old1"), third.path("pki/minions/old2"));
    await third.startBrine();
    t.same(onAll("old2"), [false, false, false]);
  });

  await t.test("changes made while a member was stopped reach the others when it starts", async (t) => {
    await second.master.stop();
    second.acceptKey("offline", publicKey);
    t.match(await second.run("brine-key", ["-y", "-d", "old3"]), { code: 1, stderr: /other members may not know/ });
    await signInAt(first, "old3", { keys: await newKeyPair() });
    await second.startBrine();
    await eventually(() => onAll("offline").every(Boolean) && !onAll("old3").some(Boolean));
    t.same(onAll("old1"), [true, true, true]);
    await cluster.settled();
  });

  await t.test("a member that is cut off is not ready by the time that a deletion is acknowledged", async (t) => {
    third.cutOff(true);
    t.equal((await first.run("brine-key", ["-y", "-d", "old1"])).code, 0);
    t.equal((await third.health("/readyz")).status, 503);
    await notReady(third, /cluster: cut off from NATS/);
    t.equal((await third.health("/livez")).status, 200);
    await t.rejects(third.publish({ tgt: "offline" }), /not in step with its cluster: cut off from NATS/);
    t.match(await third.run("brine-key", ["-y", "-d", "offline"]), { code: 1, stderr: /other members may not know/ });

    third.cutOff(false);
    await third.master.ready();
    t.notOk(hasKey(third, "old1"), "it has caught up when it is ready again");
    await eventually(() => !onAll("offline").some(Boolean), { what: "its own deletion to reach the others" });
  });

  await t.test(
    "a deleted key stays away when NATS loses everything and a stale member is the first back",
    async (t) => {
      for (const id of ["kept", "doomed"]) first.acceptKey(id, publicKey);
      await eventually(() => onAll("kept").every(Boolean) && onAll("doomed").every(Boolean));
      await third.master.stop();
      await first.run("brine-key", ["-y", "-d", "doomed"]);
      await Promise.all([first, second].map((site) => site.master.stop()));
      for (const site of [first, second]) leaveAsBrine01(site);
      const [server] = cluster.nats;
      await server.program.kill();
      rmSync(server.storeDir, { recursive: true });
      await server.start();
      for (const site of [third, first, second]) await site.startBrine();
      await eventually(() => !onAll("doomed").some(Boolean));
      t.same(onAll("kept"), [true, true, true]);
    },
  );

  await t.test("so does one that was deleted while NATS was down", async (t) => {
    first.acceptKey("offline-doomed", publicKey);
    await eventually(() => onAll("offline-doomed").every(Boolean));
    await first.run("brine-key", ["-y", "-d", "kept"]);
    const [server] = cluster.nats;
    await server.program.kill();
    rmSync(server.storeDir, { recursive: true });
    rmSync(first.path("pki/minions/offline-doomed"));
    await noted(first, "offline-doomed");
    await first.master.stop();
    await server.start();
    await second.master.waitForLog(/joining the cluster anew/);
    await cluster.settled({ members: [second, third] });
    await first.startBrine();
    t.ok(await eventually(() => !onAll("offline-doomed").some(Boolean)));
  });

  await t.test("and one that was deleted on a member that was stopped, or had not joined yet", async (t) => {
    const gone = ["while-stopped", "before-joining", "rejected", "from-the-copy"];
    for (const id of [...gone, "not-in-the-copy"]) first.acceptKey(id, publicKey);
    await eventually(() => [...gone, "not-in-the-copy"].every((id) => onAll(id).every(Boolean)));
    await Promise.all(cluster.members.map((site) => site.master.stop()));
    const [server] = cluster.nats;
    await server.program.kill();
    rmSync(server.storeDir, { recursive: true });
    rmSync(first.path("pki/minions/while-stopped"));
    renameSync(second.path("pki/minions"), second.path("away"));
    cpSync(second.path("away"), second.path("pki/minions"), { recursive: true });
    rmSync(second.path("pki/minions/not-in-the-copy"));
    await Promise.all([first, second].map((site) => site.startBrine({ wait: false })));
    await Promise.all([first, second].map((site) => notReady(site, /cannot join through NATS/)));
    rmSync(first.path("pki/minions/before-joining"));
    renameSync(first.path("pki/minions/rejected"), first.path("pki/minions_rejected/rejected"));
    rmSync(second.path("pki/minions/from-the-copy"));
    await noted(second, "from-the-copy");
    await Promise.all([first.master.kill(), second.master.kill()]);

    // As from a backup. Only the members' files still say that it was deleted.
    third.acceptKey("doomed", publicKey);
    await server.start();
    await startAll(cluster);
    await eventually(() => ![...gone, "doomed"].some((id) => onAll(id).some(Boolean)));
    t.same(onAll("rejected", "minions_rejected"), [true, true, true]);
    t.same(onAll("not-in-the-copy"), [true, true, true]);
  });
});
