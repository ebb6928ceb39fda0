import { createPublicKey, verify } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, utimesSync } from "node:fs";
import t from "tap";
import { writeKeyPair } from "../../dist/keys/key-pair.js";
import { newPrivateKey } from "../../dist/wire/algorithms.js";
import { unpack } from "../../dist/wire/codec.js";
import { createSite, eventually, newKeyPair, sharedKeyPair } from "../support/index.js";

const [usual, other] = await Promise.all([sharedKeyPair(), newKeyPair()]);

async function signIn(site, id, options) {
  const minion = await site.createSimulated(id, { accept: false, ...options });
  return (await minion.session.signIn()).state;
}

const folderOf = (site, id) =>
  ["minions", "minions_pre", "minions_rejected", "minions_denied"].filter((name) =>
    existsSync(site.path("pki", name, id)),
  );

t.test("key states and automatic rules", async (t) => {
  const site = await createSite(t, {
    minimum_auth_version: 2,
    autosign_file: "/autosign",
    autoreject_file: "/autoreject",
    autosign_grains_dir: "/autosign-grains",
    auth_events_autosign_grains: ["accept"],
  });
  site.write("autosign", "\ufeffweb*\r\n# db9\r\n\r\ndb\\d\r\nbad1", { mode: 0o644 });
  site.write("autoreject", "bad*\n", { mode: 0o644 });
  site.write("autosign-grains/uuid", "\n1.0\n", { mode: 0o644 });
  await site.startBrine();
  const bus = await site.listen();
  const acts = (id) =>
    bus
      .matching("salt/auth")
      .map(({ data }) => data)
      .filter((data) => data.id === id);

  await t.test("a new key waits, and is in once it is moved on disk", async (t) => {
    t.equal(await signIn(site, "new"), "pending");
    t.equal(await signIn(site, "new", { keys: other }), "refused");
    t.same(folderOf(site, "new"), ["minions_pre", "minions_denied"]);
    renameSync(site.path("pki/minions_pre/new"), site.path("pki/minions/new"));
    t.equal(await signIn(site, "new"), "accepted");
    t.equal(await signIn(site, "new", { keys: other }), "refused");
    renameSync(site.path("pki/minions/new"), site.path("pki/minions_rejected/new"));
    t.equal(await signIn(site, "new"), "refused");
    await eventually(() => acts("new").length === 5);
    t.same(
      acts("new").map(({ act, result }) => `${act} ${result}`),
      ["pend true", "denied false", "accept true", "denied false", "reject false"],
    );
  });

  await t.test("both protocols work, also on the second sign-in", async (t) => {
    for (const protocol of [2, 3]) {
      const minion = await site.startSimulated(`p${protocol}`, { protocol, subscribe: false });
      t.equal((await minion.session.signIn()).state, "accepted");
      t.same(await minion.pillar(), new Map());
    }
  });

  await t.test("an unknown algorithm is named", async (t) => {
    const request = { cmd: "_auth", id: "algo", nonce: "0".repeat(32), pub: usual.publicKey };
    t.same((await site.clearRequest({ ...request, enc_algo: "ROT13" })).load, { ret: "bad enc algo" });
    t.same((await site.clearRequest({ ...request, sig_algo: "ROT13" })).load, { ret: "bad sig algo" });
  });

  await t.test("an accepted key file may have CRLF and a byte-order mark", async (t) => {
    site.write("pki/minions/saved", `\ufeff${usual.publicKey.replaceAll("\n", "\r\n")}\r\n`);
    t.equal(await signIn(site, "saved"), "accepted");
  });

  await t.test("autosign_file takes globs and regular expressions, and autoreject_file wins", async (t) => {
    const states = [];
    for (const id of ["web1", "db9", "db10", "bad1"]) states.push(await signIn(site, id));
    t.same(states, ["accepted", "accepted", "pending", "refused"]);
    t.same(folderOf(site, "bad1"), ["minions_rejected"]);
    chmodSync(site.path("autosign"), 0o666);
    t.equal(await signIn(site, "web2"), "pending", "a file that anyone can write is ignored");
    await site.master.waitForLog(/other users can write/);
  });

  await t.test("a stub in minions_autosign is used up, and expires", async (t) => {
    const stub = site.write("pki/minions_autosign/stub", "");
    t.equal(await signIn(site, "stub"), "accepted");
    t.notOk(existsSync(stub));
    utimesSync(site.write("pki/minions_autosign/old", ""), 1, 1);
    t.equal(await signIn(site, "old"), "pending");
  });

  await t.test("autosign grains are compared in Python's spelling", async (t) => {
    const withUuid = (uuid) => ({ signInFields: { autosign_grains: { uuid } } });
    t.equal(await signIn(site, "g1", withUuid(1)), "pending");
    t.equal(await signIn(site, "g1", withUuid("")), "pending", "a blank line admits nobody");
    t.equal(await signIn(site, "g1", withUuid(unpack(Buffer.from("cb3ff0000000000000", "hex")))), "accepted");
    await eventually(() => acts("g1").length === 3);
    t.same(
      acts("g1").map((data) => data.autosign_grains),
      [undefined, undefined, { uuid: 1 }],
    );
  });
});

t.test("open_mode replaces a key, and max_minions turns the next one away for now", async (t) => {
  const site = await createSite(t, { open_mode: true, max_minions: 1 });
  await site.startBrine();
  t.equal(await signIn(site, "a"), "accepted");
  t.equal(await signIn(site, "a", { keys: other }), "accepted");
  t.equal(readFileSync(site.path("pki/minions/a"), "utf8"), other.publicKey.trim());
  const [first] = [await site.startSimulated("b"), await site.startSimulated("c")];
  t.equal(await signIn(site, "d"), "full");
  t.equal((await first.session.signIn()).state, "accepted", "a connected minion still gets in");
});

t.test("auto_accept, an encrypted key behind 3008's links, and a signed public key", async (t) => {
  const site = await createSite(t, { auto_accept: true, key_pass: "open sesame", master_sign_pubkey: true });
  const key = writeKeyPair(site.pkiDir, "somehost", newPrivateKey("rsa", 2048), "open sesame");
  for (const end of ["pem", "pub"]) symlinkSync(site.path(`pki/somehost.${end}`), site.path(`pki/master.${end}`));
  await site.startBrine();
  const minion = await site.createSimulated("a", { accept: false, masterKey: createPublicKey(key) });
  t.equal((await minion.session.signIn()).state, "accepted");

  const load = { cmd: "_auth", id: "a", nonce: "0".repeat(32), pub: usual.publicKey };
  const body = unpack((await minion.send({ enc: "clear", load, version: 3 })).get("load"));
  const signer = readFileSync(site.path("pki/master_sign.pub"));
  t.ok(verify("sha1", Buffer.from(body.get("pub_key")), signer, Buffer.from(body.get("pub_sig"), "base64")));
  t.notMatch(body.get("pub_key"), /\n$/);

  await site.master.stop();
  const failure = async () => (await site.run("brine-master")).stderr;
  site.configure({ key_pass: "wrong" });
  t.match(await failure(), /key_pass does not open it/);
  rmSync(site.path("pki/somehost.pem"));
  t.match(await failure(), /MASTER_KEY_UNREADABLE/, "a broken link is no reason for a new key");
});

t.test("no new master key is made where pki_dir looks mistyped", async (t) => {
  const site = await createSite(t);
  writeKeyPair(site.path("pki/master"), "master", newPrivateKey("rsa", 2048));
  for (const pki_dir of ["pki", "pki/mastre"].map((name) => site.path(name))) {
    mkdirSync(pki_dir, { recursive: true });
    site.configure({ pki_dir });
    const { code, stderr } = await site.run("brine-master");
    t.equal(code, 1);
    t.match(stderr, /has no master\.pem, yet .*pki\/master\/master\.pem exists/);
    t.notOk(existsSync(`${pki_dir}/master.pem`));
  }
});
