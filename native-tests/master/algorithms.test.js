// A few sets of algorithms with real minions, and every way to get them wrong. long/algorithms.js tries them all.
import { createPrivateKey, createPublicKey } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import t from "tap";
import { pack } from "../../dist/wire/codec.js";
import { Crypticle, newKeyString } from "../../dist/wire/crypticle.js";
import { algorithms, CBC, GCM, hasPostQuantum, isPostQuantum, keyPairOf } from "../../harness/algorithms.js";
import { brineProgram, configText, createSite, eventually, newKeyPair, withoutSalt } from "../support/index.js";

const SHA224 = algorithms("OAEP-SHA224", "PKCS1v15-SHA224");
const SHA256 = algorithms("OAEP-SHA256", "PKCS1v15-SHA256", GCM);
const EDWARDS = algorithms("X25519-HKDF-SHA256", "Ed25519-NONE");
const POST_QUANTUM = algorithms("MLKEM1024-HKDF-SHA384", "MLDSA87-NONE", GCM);

const check = (site, options) => site.run("brine-master", ["check"], options);
const why = async (site, id) => (await site.run("brine-run", ["manage.why", id, "--out=json"])).json[id];
const decryptionCheck = async (site) => /^.{4}decryption: .*/m.exec((await site.health("/readyz?verbose")).body)[0];

for (const options of [SHA256, EDWARDS, POST_QUANTUM]) {
  const skip = withoutSalt || (isPostQuantum(options) && !hasPostQuantum && "this Node has no ML-KEM");
  t.test(`a real minion works with ${Object.values(options).join(", ")}`, { skip }, async (t) => {
    const signedReturns = { require_minion_sign_messages: true, drop_messages_signature_fail: true };
    const site = await createSite(t, { ...options, ...signedReturns, master_sign_pubkey: true, auto_accept: true });
    site.write("pillar/top.sls", "base:\n  '*': [data]\n");
    site.write("pillar/data.sls", "secret: s3\n");
    site.write("files/large", "x".repeat(100_000));
    await site.startBrine();
    site.write("minions/web1/pki/master_sign.pub", readFileSync(site.path("pki/master_sign.pub")));
    const config = { ...options, minion_sign_messages: true, verify_master_pubkey_sign: true };
    await site.startMinion("web1", { config, keys: await keyPairOf(options), accept: false, wait: true });
    const call = async (...args) => (await site.run("brine", ["-t", "60", "--out=json", "web1", ...args])).json;
    t.same(await call("pillar.get", "secret", "unmask=True"), { web1: "s3" });
    t.equal((await call("cp.get_file_str", "salt://large")).web1.length, 100_000);

    site.write("small/minion", configText({ ...options, id: "small", master_port: site.ports.request }));
    const [node, script] = brineProgram("brine-minion");
    await site.spawn(node, [script, "-c", site.path("small")]).waitForOutput(/small is ready/);
    t.match(await decryptionCheck(site), /^\[\+\]/);
  });
}

t.test("a minion whose algorithms differ is refused and named", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, SHA256);
  await site.startBrine();
  const { code, stderr } = await site.saltCall("old", ["test.ping"], { release: "3006", config: { master_tries: 1 } });
  t.not(code, 0);
  t.match(stderr, /bad sig algo/);
  const difference = /its signing_algorithm is PKCS1v15-SHA1 and the master's is PKCS1v15-SHA256; its encryption_alg/;
  await site.master.waitForLog(difference);
  t.match(await why(site, "old"), { reason: "algorithm", detail: difference });
  t.match(await decryptionCheck(site), /^\[!\].* 1 minion .*algorithms/);

  const half = await site.createSimulated("half", { algorithms: { ...SHA256, encryption_algorithm: "OAEP-SHA512" } });
  await t.rejects(half.session.signIn(), /bad enc algo/);
  const short = await site.createSimulated("short", { algorithms: SHA256, keys: await newKeyPair(768) });
  t.equal((await short.session.signIn()).state, "refused");
  t.match(await why(site, "short"), { detail: /too short for OAEP-SHA256/ });
});

t.test("with a Salt from before 3008.7 installed, each minion chooses its hash", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t);
  await site.startBrine({ salt: "3007" });
  const call = await site.saltCall("fips", ["--out=json", "pillar.items"], { release: "3007", config: SHA224 });
  t.same(call.json, { local: {} });
  await site.startSimulated("usual", { subscribe: false });

  await site.restartBrine({ salt: "3008" });
  await t.rejects((await site.createSimulated("new", { algorithms: SHA224 })).session.signIn(), /bad sig algo/);
});

t.test("a key exchange gives nothing to one who only knows the minion's public key", async (t) => {
  const site = await createSite(t, { ...EDWARDS, minimum_auth_version: 2 });
  await site.startBrine();
  const [own, stolen] = [await keyPairOf(EDWARDS), await keyPairOf(EDWARDS)];
  site.acceptKey("web1", stolen.publicKey);
  const options = { algorithms: EDWARDS, keys: own, accept: false };
  const forger = await site.createSimulated("web1", { ...options, signInFields: { pub: stolen.publicKey } });
  t.equal((await forger.session.signIn()).state, "refused");
  t.notOk(existsSync(site.path("cache/sessions/web1")));

  const old = await site.startSimulated("old", { algorithms: EDWARDS, keys: own, protocol: 2, subscribe: false });
  await t.rejects(old.pillar({ id: "web1", tok: undefined }), /bad load/, "nor is a pillar sent under the shared key");

  const rsa = await site.createSimulated("rsa", { ...options, signInFields: { pub: (await newKeyPair()).publicKey } });
  t.equal((await rsa.session.signIn()).state, "refused");
  t.notOk(existsSync(site.path("pki/minions_pre/rsa")), "a key of another type is not stored");
});

t.test("a change of cipher replaces the stored keys, and a restart keeps them", async (t) => {
  const site = await createSite(t, { brine: { limits: { unproven_request_bytes: 8192 } } });
  await site.startBrine();
  for (const symmetric_algorithm of [CBC, GCM, CBC]) {
    site.configure({ symmetric_algorithm });
    await site.restartBrine();
    const minion = await site.startSimulated("web1", { algorithms: { symmetric_algorithm } });
    await site.restartBrine();
    await minion.request({ cmd: "_minion_event", tag: "large", data: "x".repeat(200_000) });
    const { jid } = await site.publish();
    await eventually(() => minion.returned.includes(jid));
    t.equal(minion.signIns, 1, symmetric_algorithm);
    minion.stop();
  }
});

t.test("options that cannot work are refused by name, at start and in check", async (t) => {
  const site = await createSite(t);
  const refuses = async (options, message, runOptions) => {
    site.configure({ ...algorithms("OAEP-SHA1", "PKCS1v15-SHA1"), publish_signing_algorithm: undefined, ...options });
    t.match(await check(site, runOptions), { code: 1, stdout: message });
    t.match(await site.run("brine-master", [], runOptions), { code: 1, stderr: message });
  };
  await refuses({ key_type: "ed25519" }, /signing_algorithm PKCS1v15-SHA1 does not go with key_type ed25519/);
  await refuses({ ...EDWARDS, encryption_algorithm: "OAEP-SHA256" }, /OAEP-SHA256 does not go with key_type/);
  if (!hasPostQuantum) await refuses(POST_QUANTUM, /key_type mldsa87 needs Node 24\.7/);
  t.notOk(existsSync(site.path("pki/master.pem")), "no key is made for them");
  await refuses({ publish_signing_algorithm: "Ed25519-NONE" }, /publish_signing_algorithm Ed25519-NONE does not go/);
  await refuses(EDWARDS, /key_type is ed25519, but .*master\.pem is rsa/);

  const env = { NODE_OPTIONS: `--import=${new URL("../../harness/without-sha1-signatures.js", import.meta.url)}` };
  await refuses({}, /\bsigning_algorithm PKCS1v15-SHA1 does not work on this host/, { env });
  await refuses(SHA256, /publish_signing_algorithm PKCS1v15-SHA1 does not work on this host/, { env });
  site.configure({ publish_signing_algorithm: "PKCS1v15-SHA256" });
  t.match(await check(site, { env }), {
    code: 0,
    stdout: /ok +algorithms +tried PKCS1v15-SHA256, OAEP-SHA256, aes-256/,
  });
});

t.test("brine-key makes keys of the configured type", async (t) => {
  const site = await createSite(t, EDWARDS);
  await site.run("brine-key", ["--gen-keys", "web1", "--gen-keys-dir", site.dir]);
  t.equal(createPrivateKey(readFileSync(site.path("web1.pem"))).asymmetricKeyType, "ed25519");
  site.acceptKey("other", (await keyPairOf(EDWARDS)).publicKey);
  site.write("pki/minions_pre/web1", readFileSync(site.path("web1.pub")));
  t.match(await site.run("brine-key", ["-y", "-a", "web1"]), { code: 0, stderr: /^$/ });
});

t.test("failures to decrypt that go on are a warning, and those of a rotation are not", async (t) => {
  const site = await createSite(t);
  await site.startBrine();
  const options = {
    cipher: { algorithms: { symmetric_algorithm: GCM } },
    token: { masterKey: createPublicKey((await newKeyPair()).publicKey) },
  };
  const [cipher, token] = [
    await site.createSimulated("cipher", options.cipher),
    await site.createSimulated("token", options.token),
  ];
  // As a real one with another cipher does, this signs in once and then hangs.
  await site.startSimulated("hung", { subscribe: false });
  await site.startSimulated("idle", { subscribe: false });
  await site.publish({ tgt: "hung" });
  const [busy, broken] = await site.startCrowd(2, { subscribe: false });
  const sendUnderOldKey = (minion) => {
    const load = new Crypticle(newKeyString()).seal(pack({ cmd: "_master_opts" }));
    return minion.send({ ...minion.session.envelope({}), load });
  };

  for (let job = 0; job < 10; job++) t.equal(await sendUnderOldKey(busy), "bad load");
  t.match(await decryptionCheck(site), /^\[\+\]/, "a burst of requests under an old key is no fault");

  await eventually(async () => {
    await Promise.allSettled([cipher.session.signIn(), token.session.signIn(), sendUnderOldKey(broken)]);
    await sendUnderOldKey(busy);
    await busy.pillar();
    return (await site.metric("brine_minions_failing_decryption")) >= 4;
  });
  t.equal(await site.metric("brine_minions_failing_decryption"), 4, "not one that is idle, or gets through in between");
  t.match(await decryptionCheck(site), /^\[!\].*another master's key.*do not decrypt.*symmetric_algorithm/);
  t.equal((await site.health("/readyz")).status, 200);
  await site.master.waitForLog(/a minion is kept out/);
  for (const id of ["cipher", "hung"])
    t.match(await why(site, id), { reason: "decryption", detail: /symmetric_algorithm/ });

  await broken.pillar();
  t.equal(await site.metric("brine_minions_failing_decryption"), 3, "one good request ends it");
});
