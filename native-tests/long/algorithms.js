// Every key type, signature, padding, key exchange and cipher, with a real minion. ML-KEM and ML-DSA need Node 24.7.
import { existsSync, readFileSync } from "node:fs";
import t from "tap";
import { algorithms, CBC, GCM, hasPostQuantum, isPostQuantum, keyPairOf } from "../../harness/algorithms.js";
import { brineProgram, configText, createSite, eventually, NEWEST, withoutSalt } from "../support/index.js";

const SETS = [
  algorithms("OAEP-SHA1", "PKCS1v15-SHA1", GCM),
  algorithms("OAEP-SHA224", "PKCS1v15-SHA224", CBC),
  algorithms("OAEP-SHA256", "PKCS1v15-SHA256", CBC),
  algorithms("OAEP-SHA384", "PKCS1v15-SHA384", GCM),
  algorithms("OAEP-SHA512", "PSS-SHA512", CBC),
  algorithms("X25519-HKDF-SHA256", "PSS-SHA256", GCM),
  algorithms("X25519-HKDF-SHA256", "PKCS1v15-SHA512", CBC),
  algorithms("X25519-HKDF-SHA256", "Ed25519-NONE", GCM),
  algorithms("MLKEM768-HKDF-SHA256", "PSS-SHA384", CBC),
  algorithms("X25519-MLKEM768-HKDF-SHA256", "MLDSA44-NONE", CBC),
  algorithms("MLKEM768-HKDF-SHA256", "MLDSA65-NONE", GCM),
  algorithms("MLKEM1024-HKDF-SHA384", "MLDSA87-NONE", GCM),
];
const skipFor = (options) => withoutSalt || (isPostQuantum(options) && !hasPostQuantum && "this Node has no ML-KEM");

async function siteWith(t, options, more) {
  const site = await createSite(t, { ...options, publish_signing_algorithm: options.signing_algorithm, ...more });
  site.write("pillar/top.sls", "base:\n  '*': [data]\n");
  site.write("pillar/data.sls", "secret: s3\n");
  return site;
}

const GET_SECRET = ["--out=json", "pillar.get", "secret", "unmask=True"];

for (const options of SETS) {
  t.test(Object.values(options).join(", "), { skip: skipFor(options) }, async (t) => {
    const signedReturns = { require_minion_sign_messages: true, drop_messages_signature_fail: true };
    // A key above 2048 bits takes the master's other path, through the thread pool.
    const site = await siteWith(t, options, { ...signedReturns, keysize: 3072, master_sign_pubkey: true });
    await site.startBrine();
    site.write("minions/web1/pki/master_sign.pub", readFileSync(site.path("pki/master_sign.pub")));
    const config = { ...options, minion_sign_messages: true, verify_master_pubkey_sign: true };
    site.write("minions/web1/pki/minion_master.pub", readFileSync(site.path("pki/master.pub")));
    await site.startMinion("web1", { config, keys: await keyPairOf(options) });
    t.same((await site.run("brine", ["-t", "60", "web1", ...GET_SECRET])).json, { web1: "s3" });
  });
}

for (const [options, order] of [
  [SETS[7], ["brine", "stock", "brine"]],
  [SETS[9], ["stock", "brine"]],
  [SETS[11], ["brine", "stock"]],
]) {
  t.test(`${order.join(", then ")}, on ${options.key_type} keys`, { skip: skipFor(options) }, async (t) => {
    const site = await siteWith(t, options, { key_pass: "open sesame", auto_accept: true });
    const keys = await keyPairOf(options);
    site.write("small/minion", configText({ ...options, id: "small", master_port: site.ports.request }));
    for (const master of order) {
      await (master === "stock" ? site.startStock() : site.startBrine({ salt: NEWEST }));
      t.same((await site.saltCall("web1", GET_SECRET, { config: options, keys })).json, { local: "s3" }, master);
      const [node, script] = brineProgram("brine-minion");
      const small = site.spawn(node, [script, "-c", site.path("small")]);
      await small.waitForOutput(/small is ready/);
      await small.stop();
      await site.master.stop();
    }
  });
}

t.test("real minions with another cipher, or another master's key, are named", { skip: withoutSalt }, async (t) => {
  const site = await createSite(t, { symmetric_algorithm: GCM });
  await site.startBrine();
  site.write("minions/token/pki/minion_master.pub", (await keyPairOf({ key_type: "rsa" })).publicKey);
  await site.startMinion("token", { config: { symmetric_algorithm: GCM }, wait: false });
  await site.startMinion("cipher", { wait: false });
  await site.startMinion("old", { release: "3006", wait: false });
  await eventually(() => ["cipher", "old"].every((id) => existsSync(site.path("cache/sessions", id))), {
    timeoutMs: 120_000,
  });
  await site.publish();
  const allCounted = async () => (await site.metric("brine_minions_failing_decryption")) === 3;
  await eventually(allCounted, { timeoutMs: 60_000 });
  const { json } = await site.run("brine-run", ["manage.why", "*", "--out=json"]);
  const cipher = { reason: "decryption", detail: /symmetric_algorithm/ };
  t.match(json, { cipher, old: cipher, token: { reason: "decryption", detail: /another master's key/ } });
});
