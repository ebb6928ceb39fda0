import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import t from "tap";
import { Vault } from "../../dist/cluster/nats/vault.js";
import { algorithms, CBC, GCM, hasPostQuantum, keyPairOf } from "../../harness/algorithms.js";
import { createCluster } from "../../harness/cluster.js";
import { eventually } from "../support/index.js";
import { withoutNats } from "./helpers.js";

const vaultOf = ({ privateKey }) => new Vault(createPrivateKey(privateKey));

t.test("a vault derives what the first release did", async (t) => {
  const vault = vaultOf(JSON.parse(readFileSync(new URL("../vectors/throwaway-key.json", import.meta.url), "utf8")));
  t.equal(vault.fingerprint, "f82e8dd0a4ada3fcaa4567cc543534fc");
  t.equal(
    vault.derive(CBC, "messages").keyString,
    "wn97gw6n4ckRSyLUNOL4lRZ+DMzp8GlUKPorJTy6Z2ZE/5mBH+SQRLSRQPziTKv70IFJbRyxy2E=",
  );
});

t.test("a vault depends on the secret of any type of key", async (t) => {
  for (const key_type of hasPostQuantum ? ["ed25519", "mldsa65"] : ["ed25519"]) {
    const [one, other] = [await keyPairOf({ key_type }), await keyPairOf({ key_type })];
    t.equal(vaultOf(one).fingerprint, vaultOf(one).fingerprint);
    t.not(vaultOf(one).fingerprint, vaultOf(other).fingerprint);
  }
});

t.test("members change their cipher one by one", { skip: withoutNats }, async (t) => {
  const before = algorithms("X25519-HKDF-SHA256", "Ed25519-NONE", CBC);
  const after = { ...before, symmetric_algorithm: GCM };
  const [masterKey, keys] = [await keyPairOf(before), await keyPairOf(before)];
  const cluster = await createCluster(t, { ...before, auto_accept: true });
  await cluster.startNats(1);
  const [first, second] = [await cluster.addMember({ masterKey }), await cluster.addMember({ masterKey })];
  for (const site of cluster.members) await site.startBrine();
  const staying = await first.startSimulated("staying", { algorithms: before, keys, accept: false });

  second.configure(after);
  await second.restartBrine();
  const changed = await second.startSimulated("changed", { algorithms: after, keys, accept: false });
  await cluster.settled();
  const { jid } = await first.publish();
  await eventually(() => [staying, changed].every(({ returned }) => returned.includes(jid)));
  t.equal(staying.signIns, 1, "the other member's minions notice nothing");

  first.configure(after);
  await first.restartBrine();
  const moved = await first.startSimulated("changed", { algorithms: after, keys, accept: false, subscribe: false });
  t.equal(moved.session.shared.keyString, changed.session.shared.keyString, "both now hand out the same key");
});
