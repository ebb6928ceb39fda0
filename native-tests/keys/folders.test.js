import {
  chmodSync,
  cpSync,
  existsSync,
  linkSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { pino } from "pino";
import t from "tap";
import { MinionKeys } from "../../dist/keys/minion-keys.js";
import { checks, failedStart, withoutNamespaces, withoutOtherUser } from "../health/helpers.js";
import { createSite, eventually, newKeyPair, sharedKeyPair } from "../support/index.js";
import { answeredBy, inMountsOf, rotations, unready } from "./helpers.js";

t.jobs = 2;

const signInAt = async (site, id, options) =>
  (await (await site.createSimulated(id, { accept: false, ...options })).session.signIn()).state;

t.test("a lone master whose key folders go", async (t) => {
  const site = await createSite(t, { auto_accept: true, brine: { keys: { rotation_gap_seconds: 0 } } });
  site.configure({ autoreject_file: site.write("rules/reject", "banned*\n") });
  await site.startBrine();
  const fleet = await site.startCrowd(3, { reconnectMs: 50 });
  const [m1] = fleet;
  const thief = await newKeyPair();
  for (const minion of fleet) await minion.ask({ cmd: "_mine", data: { name: minion.id } });
  const mine = () => m1.ask({ cmd: "_mine_get", tgt: "*", tgt_type: "glob", fun: "name" });
  const nothingIsLost = async (t) => {
    await site.master.ready();
    t.same(readdirSync(site.path("pki/minions")), ["m1", "m2", "m3"]);
    t.same(await mine(), { m1: "m1", m2: "m2", m3: "m3" });
  };
  const recorded = /minions":[^}]*"hasKeys":true/;
  await eventually(() => recorded.test(readFileSync(site.path("cache/brine/key-folders"), "utf8")));

  for (const name of ["pki", "pki/minions", "pki/minions_rejected"]) {
    await t.test(`${name} is moved away and put back`, async (t) => {
      renameSync(site.path(name), site.path("away"));
      t.equal(await signInAt(site, "m2", { keys: thief }), "full", "nobody takes over an id");
      t.equal(await signInAt(site, "m2"), "accepted", "a known minion signs in");
      await unready(site, site.path(name));
      await answeredBy(site, fleet);
      t.match(await site.run("brine-key", ["-L"]), { code: 1, stdout: /^$/, stderr: site.path(name) });
      t.notOk(existsSync(site.path(name)), "its place stays free");
      renameSync(site.path("away"), site.path(name));
      await nothingIsLost(t);
      t.equal(rotations(site), 0);
    });
  }

  await t.test("a move to another disk, which deletes file after file", async (t) => {
    cpSync(site.pkiDir, site.path("away"), { recursive: true });
    rmSync(site.path("pki/minions/m3"));
    await eventually(async () => (await site.metric("brine_minions_accepted")) === 2, { intervalMs: 1 });
    rmSync(site.pkiDir, { recursive: true });
    await unready(site, site.pkiDir);
    renameSync(site.path("away"), site.pkiDir);
    await nothingIsLost(t);
  });

  await t.test("an older copy takes the folder's place", async (t) => {
    renameSync(site.path("pki/minions"), site.path("away"));
    cpSync(site.path("away/m1"), site.path("pki/minions/m1"));
    await unready(site, "lacks 2 of its 3 keys");
    cpSync(site.path("away"), site.path("pki/minions"), { recursive: true });
    await nothingIsLost(t);
    rmSync(site.path("away"), { recursive: true });
  });

  await t.test("a start on an empty mount point", async (t) => {
    // A key that vanished for a moment in an earlier step has lost its session.
    for (const minion of fleet) await minion.ask({ cmd: "_file_envs" });
    await site.master.stop();
    renameSync(site.path("pki/minions"), site.path("away"));
    mkdirSync(site.path("pki/minions"));
    t.match(await site.run("brine-master", ["check"]), { code: 1, stdout: /FAIL +minion keys .*minions is empty/ });
    t.match(await site.run("brine-key", ["-y", "-d", "m1"]), { code: 1, stderr: /minions is empty/ });
    await site.startBrine({ wait: false });
    await unready(site, site.path("pki/minions"));
    await t.rejects(site.publish(), /does not know its minions/);
    t.equal(await signInAt(site, "m2", { keys: thief }), "full");
    t.same(readdirSync(site.path("cache/sessions")).slice(0, 2), ["m1", "m2"]);
    renameSync(site.path("away"), site.path("pki/minions"));
    await nothingIsLost(t);
  });

  await t.test("a start without pki_dir makes none", async (t) => {
    await site.master.stop();
    renameSync(site.pkiDir, site.path("away"));
    t.match(await failedStart(site), { code: "MASTER_KEY_MISSING" });
    t.notOk(existsSync(site.pkiDir));
    renameSync(site.path("away"), site.pkiDir);
    await site.startBrine();
  });

  await t.test("an autoreject_file that has gone lets nobody in unasked", async (t) => {
    renameSync(site.path("rules"), site.path("away"));
    t.equal(await signInAt(site, "banned1"), "pending");
    renameSync(site.path("away"), site.path("rules"));
    t.equal(await signInAt(site, "banned1"), "refused");
  });

  await t.test("the folders of pending and denied keys are expendable", async (t) => {
    site.write("pki/minions_pre/flood", thief.publicKey);
    await eventually(async () => (await site.metric("brine_minions_pending")) === 1);
    renameSync(site.path("pki/minions_pre"), site.path("old"));
    mkdirSync(site.path("pki/minions_pre"), { recursive: true });
    rmSync(site.path("pki/minions_denied"), { recursive: true });
    t.match(await site.run("brine-key", ["-L"]), { code: 0, stdout: /m1/ });
    await eventually(async () => (await site.metric("brine_minions_pending")) === 0);
    await eventually(() => existsSync(site.path("pki/minions_denied")));
    t.equal((await site.health("/readyz")).status, 200);
    t.equal(await signInAt(site, "m2", { keys: thief }), "refused");
    t.same(readdirSync(site.path("pki/minions_denied")), ["m2"]);
  });

  await t.test("as in Salt, a key folder may be a symbolic link, and a key may not", async (t) => {
    renameSync(site.path("pki/minions"), site.path("elsewhere"));
    symlinkSync(site.path("elsewhere"), site.path("pki/minions"));
    symlinkSync(site.path("elsewhere/m1"), site.path("elsewhere/link"));
    t.match(await site.run("brine-key", ["-l", "acc"]), { code: 0, stdout: /Keys:\nm1\nm2\nm3\n$/ });
    rmSync(site.path("elsewhere/link"));
    await nothingIsLost(t);
  });

  await t.test("a key that is deleted while another folder is away loses its access", async (t) => {
    const leaving = await site.startSimulated("leaving", { subscribe: false });
    await leaving.ask({ cmd: "_mine", data: { name: "leaving" } });
    renameSync(site.path("pki/minions_rejected"), site.path("away"));
    await unready(site, site.path("pki/minions_rejected"));
    rmSync(site.path("pki/minions/leaving"));
    await answeredBy(site, [m1]);
    await t.rejects(leaving.ask({ cmd: "_file_envs" }));
    t.not(leaving.session.shared.keyString, m1.session.shared.keyString);
    renameSync(site.path("away"), site.path("pki/minions_rejected"));
    await eventually(() => !existsSync(site.path("cache/mine/leaving.p")));
  });

  await t.test("deleting every key is no fault", async (t) => {
    for (const { id } of fleet) rmSync(site.path("pki/minions", id));
    await eventually(() => readdirSync(site.path("cache/mine")).length === 0);
    t.equal(await site.metric("brine_minions_accepted"), 0);
    t.equal((await site.health("/readyz")).status, 200);
    await site.restartBrine();
  });
});

t.test("a key file that is written in place keeps its key, and one that stays empty does not", async (t) => {
  const site = await createSite(t);
  const { publicKey } = await sharedKeyPair();
  site.acceptKey("web1", publicKey);
  const keys = new MinionKeys({ pki_dir: site.pkiDir, cachedir: site.cacheDir }, pino({ enabled: false }));
  keys.folders.create();
  const revoked = [];
  keys.on("revoked", ({ id }) => revoked.push(id));
  keys.start(600);
  t.teardown(() => keys.stop());
  const accepted = keys.accepted("web1");
  for (const text of ["", publicKey]) {
    site.acceptKey("web1", text);
    t.equal(keys.lookUp("web1").pem, accepted.pem);
  }
  t.strictSame(revoked, []);
  site.acceptKey("web1", "");
  t.strictSame(await eventually(() => revoked.length > 0 && revoked), ["web1"]);
});

t.test("a rescan reads only the keys that changed, also where no notification says so", async (t) => {
  const site = await createSite(t);
  const [{ publicKey }, other] = await Promise.all([sharedKeyPair(), newKeyPair()]);
  site.acceptKey("web1", publicKey);
  // A write through another name is not reported to the folder's watcher.
  linkSync(site.path("pki/minions/web1"), site.path("alias"));
  const keys = new MinionKeys({ pki_dir: site.pkiDir, cachedir: site.cacheDir }, pino({ enabled: false }));
  keys.folders.create();
  keys.folders.write("pending", "last", publicKey);
  const touched = [];
  keys.on("touched", (id) => touched.push(id));
  keys.start(1);
  t.teardown(() => keys.stop());
  await eventually(() => touched.slice(-2).join() === "last,last", { what: "a rescan that passes over web1" });
  writeFileSync(site.path("alias"), other.publicKey);
  t.ok(await eventually(() => keys.accepted("web1").pem === other.publicKey.trim()));
});

t.test("a site on which no master has run", async (t) => {
  const site = await createSite(t, { master_sign_pubkey: true });
  site.write("pki/minions_pre/web1", (await newKeyPair()).publicKey);
  rmSync(site.path("pki/minions"), { recursive: true, force: true });
  t.equal((await site.run("brine-key", ["-y", "-a", "web1"])).code, 0, "accepting makes the missing folder");
  t.same(readdirSync(site.path("pki/minions")), ["web1"]);

  const complains = ({ log }) => log.some(({ msg }) => /stored signature .* does not verify/.test(msg));
  await (await site.startBrine()).stop();
  await site.run("brine-key", ["--gen-signature"]);
  site.configure({ master_use_pubkey_signature: true });
  t.notOk(complains(await site.startBrine()));
  site.configure({ signing_algorithm: "PKCS1v15-SHA224" });
  await site.restartBrine();
  t.ok(complains(site.master), "a signature that was made with another algorithm is reported");
});

t.test("key folders that the master's user may not read", { skip: withoutOtherUser() }, async (t) => {
  const site = await createSite(t, { user: "nobody", auto_accept: true });
  await site.startBrine();
  const [m1] = await site.startCrowd(2, { accept: false, subscribe: false });
  chmodSync(site.path("pki/minions"), 0);
  await unready(site, `${site.path("pki/minions")} cannot be read (EACCES)`);
  t.same(await m1.ask({ cmd: "_file_envs" }), ["base"]);
  chmodSync(site.path("pki/minions"), 0o755);
  await site.master.ready();

  chmodSync(site.path("pki/minions/m2"), 0);
  await site.restartBrine();
  t.match((await checks(site)).key_files, { ok: false, detail: `1 key files in ${site.pkiDir} cannot be read` });
  t.equal(await site.metric("brine_minions_accepted"), 2, "its minion is still a target");
  chmodSync(site.path("pki/minions/m2"), 0o644);
  await eventually(async () => (await checks(site)).key_files.ok);
});

t.test("key folders and a cache on mounts of their own", { skip: withoutNamespaces }, async (t) => {
  const site = await createSite(t, { brine: { keys: { rotation_gap_seconds: 0 } } });
  for (const name of ["disk", "pki/minions", "pki/minions_denied"]) mkdirSync(site.path(name), { recursive: true });
  const mounts = `cd ${site.dir}; mount --bind disk pki/minions; mount -t tmpfs none pki/minions_denied; exec "$@"`;
  await site.startBrine({ wrapper: ["unshare", "-m", "sh", "-ec", mounts, "sh"] });
  const inside = inMountsOf(site);
  const key = async (...args) => (await inside.run("brine-key", ["-y", ...args])).code;

  await t.test("keys move in both directions", async (t) => {
    for (const id of ["web1", "web2"]) t.equal(await signInAt(site, id), "pending");
    t.equal(await key("-A"), 0);
    t.equal(await signInAt(site, "web1", { keys: await newKeyPair() }), "refused");
    t.equal(await key("-r", "web2", "--include-accepted"), 0);
    t.same([readdirSync(site.path("disk")), readdirSync(site.path("pki/minions_rejected"))], [["web1"], ["web2"]]);
    t.match((await inside.run("brine-key", ["-l", "denied"])).stdout, /web1/);
    t.equal(await signInAt(site, "web1"), "accepted");
  });

  await t.test("an unmount is not taken for a deletion", async (t) => {
    await inside.sh("umount pki/minions");
    await unready(site, site.path("pki/minions"));
    await inside.sh("mount --bind disk pki/minions");
    await site.master.ready();
    t.equal(await signInAt(site, "web1"), "accepted");
  });

  await t.test("brine-key -d needs no writable cache", async (t) => {
    const [bus, before] = [await site.listen(), rotations(site)];
    await inside.sh("mount --bind cache cache; mount -o remount,bind,ro cache");
    t.equal(await key("-d", "web1"), 0);
    t.match((await bus.waitFor("salt/key")).data, { act: "delete", id: "web1" });
    await eventually(() => rotations(site) === before + 1);
  });
});
