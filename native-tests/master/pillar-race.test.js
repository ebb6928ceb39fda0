import { createPrivateKey } from "node:crypto";
import t from "tap";
import { loadConfig } from "../../dist/config/load.js";
import { AcceptedKey } from "../../dist/keys/accepted-key.js";
import { MinionIdentity } from "../../dist/minion/sign-in.js";
import { Metrics } from "../../dist/observability/metrics.js";
import { Dispatcher } from "../../dist/requests/dispatch.js";
import { DEFAULT_ALGORITHMS } from "../../dist/wire/algorithms.js";
import { pack, unpack } from "../../dist/wire/codec.js";
import { Crypticle, newKeyString } from "../../dist/wire/crypticle.js";
import { createSite, sharedKeyPair } from "../support/index.js";

const nothing = () => {};

/** Asks for a pillar. With `removesKey`, the minion's key goes as the signature is handed to a thread. */
async function pillarReply(t, removesKey) {
  const privateKey = createPrivateKey((await sharedKeyPair()).privateKey);
  const { publicPem, tok } = new MinionIdentity(privateKey);
  const session = new Crypticle(newKeyString());
  const { encryption_algorithm: encryption, signing_algorithm: signing } = DEFAULT_ALGORITHMS;
  let key = new AcceptedKey("web1", publicPem);
  const parts = {
    config: loadConfig((await createSite(t)).configDir),
    log: console,
    metrics: new Metrics(),
    dialect: { minimumAuthVersion: 3 },
    keys: { accepted: () => key },
    secrets: { sessionsOf: () => [session] },
    role: { awaitSync: nothing },
    known: { noteProtocol3: nothing },
    presence: { noteRequest: nothing },
    decryptionFailures: { clear: nothing },
    algorithms: { agreeWith: () => ({ encryption, signing }) },
    masterKey: {
      get privateKey() {
        if (removesKey) key = undefined;
        return privateKey;
      },
    },
  };
  const dispatcher = new Dispatcher(parts, { clear: {}, encrypted: { _pillar: () => ({ secret: 1 }) } });
  const load = { cmd: "_pillar", id: "web1", tok, ts: Math.floor(Date.now() / 1000), nonce: "0".repeat(32) };
  const request = pack({ enc: "aes", load: session.seal(pack(load)), version: 3, id: "web1" });
  return unpack(Buffer.concat(await dispatcher.request(request, { address: "127.0.0.1", prove: nothing })));
}

t.test("no pillar leaves for a key that was removed while the pillar was being signed", async (t) => {
  t.ok((await pillarReply(t, false)).has("pillar"));
  t.equal(await pillarReply(t, true), "bad load");
});
