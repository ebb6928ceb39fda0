// Records the JSON files of this folder from the pinned Salt releases: node native-tests/vectors/record.js
import { readFileSync, writeFileSync } from "node:fs";
import { Reply } from "zeromq";
import { runPython } from "../../harness/python.js";
import { NEWEST, RELEASES } from "../../harness/salt-releases.js";
import { createSite } from "../../harness/site.js";

const recorder = readFileSync(new URL("recorder.py", import.meta.url), "utf8");

function save(name, content) {
  writeFileSync(new URL(`${name}.json`, import.meta.url), `${JSON.stringify(content, null, 1)}\n`);
}

/** The first request of a real minion, taken where a master would be. */
async function signInRequest(site, release, keys) {
  const socket = new Reply({ linger: 0, receiveTimeout: 120_000 });
  await socket.bind(`tcp://127.0.0.1:${site.ports.request}`);
  await site.startMinion("web1", { release, keys, accept: false });
  const [request] = await socket.receive();
  socket.close();
  return request.toString("hex");
}

const keys = JSON.parse(readFileSync(new URL("throwaway-key.json", import.meta.url), "utf8"));
const [values] = await runPython(NEWEST, recorder, [{ kind: "values" }]);
save("values", { release: NEWEST, ...values });
for (const release of RELEASES) {
  const site = await createSite(undefined);
  const files = { private: site.write("key.pem", keys.privateKey), public: site.write("key.pub", keys.publicKey) };
  const [vectors] = await runPython(release, recorder, [{ kind: "release", ...files }]);
  save(release, { ...vectors, signInRequest: await signInRequest(site, release, keys) });
  await site.close();
}
