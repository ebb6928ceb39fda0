// Records what a real minion asks of its master for a highstate, so that simulated minions can ask the same.
import { readFileSync } from "node:fs";
import { pack, unpack } from "../../dist/wire/codec.js";
import { run } from "../../harness/processes.js";
import { prepareMinion } from "../../harness/real-minion.js";
import { NEWEST, saltProgram } from "../../harness/salt-releases.js";
import { benchSite } from "./masters.js";

const TIMEOUT_MS = 600_000;
/** Each simulated minion sends its own. */
const PERSONAL_FIELDS = ["id", "tok", "nonce", "ts", "grains", "sig"];

const RECORDING_SALT_CALL = `
import sys, salt.channel.client, salt.payload, salt.scripts
record = open(sys.argv.pop(1), "w", buffering=1)
def recorded(send):
    def record_and_send(channel, load, *args, **kwargs):
        print(salt.payload.dumps(load).hex(), file=record)
        return send(channel, load, *args, **kwargs)
    return record_and_send
channel = salt.channel.client.AsyncReqChannel
channel.send = recorded(channel.send)
channel.crypted_transfer_decode_dictentry = recorded(channel.crypted_transfer_decode_dictentry)
salt.scripts.salt_call()
`;

/** Runs `state.apply test=True` twice as the tree's first minion, and gives the second run's requests as msgpack. */
export async function recordHighstate(tree) {
  const site = await benchSite(tree.setups.roots);
  try {
    await site.startBrine({ salt: NEWEST });
    const [id, grains] = tree.minions[0];
    const { dir } = await prepareMinion(site, id, { grains });
    const call = ["-c", dir, "-l", "error", "--out=json", "state.apply", "test=True"];
    for (const _cacheIs of ["cold", "warm"]) {
      const args = ["-c", RECORDING_SALT_CALL, site.path("record"), ...call];
      const { json, stdout, stderr } = await run(saltProgram(NEWEST, "python"), args, { timeoutMs: TIMEOUT_MS });
      if (json?.local?.constructor !== Object) throw new Error(`the highstate of ${id} failed:\n${stdout}${stderr}`);
    }
    const lines = readFileSync(site.path("record"), "utf8").trim().split("\n");
    return lines
      .map((line) => unpack(Buffer.from(line, "hex")))
      .filter((load) => load.get("cmd") !== "_auth")
      .map((load) => pack(new Map([...load].filter(([name]) => !PERSONAL_FIELDS.includes(name)))));
  } finally {
    await site.close();
  }
}

/** Such as "150 requests: 121 `_file_hash`, 20 `_file_list`, ...". */
export function describeRequests(requests) {
  const counts = new Map();
  for (const command of requests.map((request) => unpack(request).get("cmd"))) {
    counts.set(command, (counts.get(command) ?? 0) + 1);
  }
  const parts = [...counts].sort((a, b) => b[1] - a[1]).map(([command, count]) => `${count} \`${command}\``);
  return `${requests.length} requests: ${parts.join(", ")}`;
}
